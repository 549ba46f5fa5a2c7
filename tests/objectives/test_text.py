"""Next-character prediction, from the file to the report."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch.nn import functional as F

from cdrop_cli import Horizon, InputError, Task, load_model
from cdrop_cli.data.sources import text as source
from cdrop_cli.data.sources.text import Text
from cdrop_cli.dropout.schedules import SCHEDULES, tabulate
from cdrop_cli.dropout.sites import find_sites
from cdrop_cli.engine.fast.programs import bound, programs_of
from cdrop_cli.engine.pack import Pack
from cdrop_cli.engine.spec import Member, Training
from cdrop_cli.models.networks import MODELS
from cdrop_cli.recipe.schema import Sampling, Sgd
from tests.engine import packs
from tests.engine.packs import DEVICES, VIT_RETAIN, assert_same, batch_of, masks_of, measured, pack_of, trained, weights
from tests.made_up import folds_of

CONTEXT = 8
SGD = Sgd(name="sgd", lr=0.3, momentum=0.9, clip=0.5)
SMALL = {"model": {"name": "gpt", "depth": 1, "width": 16, "heads": 2}}


def prose(length):
    words = np.random.default_rng(0).choice(["the ", "cat ", "sat ", "on ", "a ", "mat.\n"], length)
    return "".join(words)[:length]


def splits_of(content, context=CONTEXT, fold=0, **sampling):
    return Text(np.array(list(map(ord, content)), np.uint32), context).cut(Sampling(**sampling), fold)


def numbered(length):
    """Every character is another, and they rise."""
    return "".join(map(chr, range(0x4E00, 0x4E00 + length)))


def saved(content, name="book.txt", **dataset):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return {"name": "text", "path": name, "context": CONTEXT} | dataset


DATA = splits_of(prose(1500), val_size="10%")


def runs(which=((0, "none"), (1, "anti"), (1, "curriculum")), depth=2, data=DATA):
    task = Task((CONTEXT,), data.objective.vocabulary, VIT_RETAIN, data.objective.vocabulary)
    members = []
    for seed, schedule in which:
        torch.manual_seed(seed)
        model, strength = MODELS["gpt"](task, depth, 16, 2), tabulate(SCHEDULES[schedule](), schedule, Horizon(6), 6)
        targets = {site.name: site.retain for site in find_sites(model)}
        members.append(Member(model, seed, strength.astype(np.float32), targets, SGD))
    return members


def plain_gpt(model, tokens, drop=lambda x, group: x):
    """The same network, with attention written out. `drop(x, group)` is called in the order of the sites."""
    x = drop(model.tokens.weight[tokens] + model.positions.weight, "input")
    future = torch.full((CONTEXT, CONTEXT), -torch.inf).triu(1)
    for block in model.blocks:
        norm, heads = block.attention[:2]
        q, k, v = (part.unflatten(2, (2, 8)).transpose(1, 2) for part in heads.qkv(norm(x)).chunk(3, -1))
        mixed = drop((q @ k.mT / 8**0.5 + future).softmax(-1), "attention") @ v
        x = x + drop(drop(heads.out(mixed.transpose(1, 2).flatten(2)), "fc"), "path")
        x = x + drop(drop(block.feed_forward[:4](x), "fc"), "path")
    return model.norm(x) @ model.tokens.weight.T


@pytest.mark.parametrize(("stacked", "smoothing"), [(False, 0.0), (True, 0.1)])
def test_a_packed_gpt_matches_a_plain_loop_given_the_same_masks(stacked, smoothing):
    pack = pack_of(runs(), stacked, data=DATA, label_smoothing=smoothing)
    assert not pack.notes and not pack.survey.needs_host
    (lane, row), model = pack.place_of(2), copy.deepcopy(pack.members[2].model)
    optimizer = packs.torchs(SGD, model.parameters())
    for strength in pack.members[2].strength:
        kept = iter([mask[row] != 0 for mask in masks_of(lane)])

        def drop(x, group, kept=kept, strength=strength):
            return x * next(kept) / (1 - (1 - VIT_RETAIN[group]) * float(strength))

        tokens, following = (tensor[row].long() for tensor in batch_of(lane))
        optimizer.zero_grad()
        F.cross_entropy(plain_gpt(model, tokens, drop).mT, following, label_smoothing=smoothing).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), SGD.clip)
        optimizer.step()
        pack.step()
    assert_same(weights(pack, 2), model.state_dict())

    last_tenth = torch.tensor([DATA.objective.classes.index(each) for each in prose(1500)[1350:]])[: 18 * CONTEXT + 1]
    logits = plain_gpt(model, last_tenth[:-1].view(18, CONTEXT)).flatten(0, 1)
    assert lane.history.curves(row).test == pytest.approx([F.cross_entropy(logits, last_tenth[1:]).item()], abs=1e-4)


@pytest.mark.parametrize("device", DEVICES)
def test_a_seed_is_the_same_alone_in_a_pack_and_resumed(device):
    unbroken, resumed = (pack_of(runs(depth=1), True, device, DATA) for _ in range(2))
    assert unbroken.lanes[0].routine.captured == (device == "cuda")
    trained(unbroken, 3)
    for run in range(3):
        for name, tensor in resumed.of_run(run).items():
            tensor.copy_(unbroken.of_run(run)[name])
    resumed.seek(3)
    assert_same(weights(trained(resumed), 2), weights(trained(unbroken), 2), tolerance=0)
    assert_same(weights(unbroken, 2), weights(trained(pack_of(runs(depth=1)[2:], False, device, DATA))))


def test_a_step_traced_on_one_pack_gives_another_the_eager_weights():
    model = pack_of(runs([(5, "anti"), (6, "anti")], depth=1), True, data=DATA).lanes[0]
    graphs = {name: program.trace() for name, program in programs_of(model).items()}
    eager, traced = (pack_of(runs([(0, "constant"), (1, "curriculum")], depth=1), True, data=DATA) for _ in range(2))
    traced.lanes[0].routine = bound(traced.lanes[0], graphs)
    assert_same(weights(trained(traced), 1), weights(trained(eager), 1))


def test_bf16_stays_near_fp32():
    exact, narrow = (
        trained(pack_of(runs(depth=1), True, data=DATA, dtype=each)) for each in (torch.float32, torch.bfloat16)
    )
    assert not narrow.notes
    torch.testing.assert_close(measured(narrow, "test"), measured(exact, "test"), atol=0.05, rtol=0)


def test_training_meets_every_window_of_its_own_stretch_and_no_other():
    data = splits_of(numbered(100), val_size="20%")  # 72 characters for training
    (member,) = runs([(0, "none")], depth=1, data=data)
    (lane,) = Pack([member], data, Training(Horizon(6), len(data.train), torch.device("cpu"))).lanes
    starts = set()
    for step in range(100):
        tokens, following = lane.step.batches.at(lane.sources.batches, torch.tensor([step]))
        assert (tokens.diff() == 1).all() and following.equal(tokens + 1)
        starts |= set(tokens[0, :, 0].tolist())
    assert starts == set(range(1, 72 - CONTEXT + 1)) and data.train.inputs.size <= 2 * 72


@settings(max_examples=60)
@given(st.integers(30, 400), st.integers(1, 9), st.sampled_from([None, 2, "15%"]), st.sampled_from([None, 2, 5]))
def test_no_character_is_in_two_splits_and_folds_test_different_windows(length, context, val_size, folds):
    try:
        cuts = [
            splits_of(numbered(length), context, fold, val_size=val_size, folds=folds) for fold in range(folds or 1)
        ]
    except InputError as error:
        assume("too few" not in str(error))
        raise
    for data in cuts:
        places = np.array(list(map(ord, data.objective.classes)))[data.train.inputs]
        assert data.train.inputs.all() and (np.diff(places) == 1).all()
        assert not any(part.inputs.any() or part.labels.any() for part in (data.val, data.test))  # all unseen
        assert bool(len(data.val)) == bool(val_size)
    ids = np.concatenate([data.test_ids for data in cuts])
    assert len(set(ids)) == len(ids) and len({data.fingerprint for data in cuts}) == len(cuts)


@pytest.mark.parametrize("place", [0, 301, 1000])
def test_a_copy_of_a_held_out_passage_leaves_training(place):
    original = numbered(3000)
    data = splits_of(original[:place] + original[-280:-25] + original[place:])
    met = {data.objective.classes[token] for token in data.train.inputs.ravel()}
    assert not met & set(original[-280:-25]) and set(original[1400:2600]) <= met
    assert data.copies == len(splits_of(numbered(3255)).train) - len(data.train)


@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8-sig", "\n"), ("utf-8", "\r\n"), ("utf-8", "\r"), ("utf-16", "\r\n")]
)
def test_a_file_as_editors_save_it_is_the_clean_one(encoding, line_end):
    content = prose(600).replace("cat", "chat é😀")
    (clean,) = folds_of(**saved(content))
    (other,) = folds_of(**saved(content.replace("\n", line_end).encode(encoding), "other.txt"))
    assert other.fingerprint == clean.fingerprint and other.objective.classes == [source.UNSEEN, *sorted(set(content))]


def test_the_test_text_changes_nothing_that_is_fitted_or_chosen(cdrop, tiny):
    found = []
    for name, ending in (("same", prose(2000)[1800:]), ("other", "Ωmega UNSEEN " * 20)):
        recipe = tiny(name, dataset=saved(prose(2000)[:1800] + ending[:200], f"{name}.txt", val_size="10%"), **SMALL)
        shown = cdrop("train", recipe).stdout
        folder = Path(shown.partition("Run folder: ")[2].strip())
        found.append((load_model(folder), json.loads((folder / "run.json").read_text())["result"]["curves"]))
    (ours, our_curves), (theirs, their_curves) = found
    assert_same(ours.state_dict(), theirs.state_dict(), tolerance=0)
    assert ours.classes == theirs.classes and our_curves["val"] == their_curves["val"]
    assert our_curves["test"][-1] < their_curves["test"][-1] < 20 and "training lacks" in shown
    assert ours(torch.tensor([[1, 2, 3]])).shape == (1, 3, len(ours.classes))


def test_a_sweep_speaks_of_nats_and_windows(cdrop, tiny):
    recipe = tiny(dataset=saved(prose(2000), folds=2), sweep={"seeds": 2, "schedules": ["none", "constant"]}, **SMALL)
    shown = " ".join(cdrop("sweep", recipe).stdout.split())
    assert all(words in shown for words in ("book.txt", "in nats (lower is better)", "248 test windows"))
    assert "accuracy" not in shown and "image" not in shown


@pytest.mark.parametrize(
    ("content", "sections", "message"),
    [
        (prose(900), {"model": "mlp"}, "cannot read text; use model gpt"),
        (prose(900), {"model": "vit"}, "cannot read text; use model gpt"),
        (prose(900), {"dataset": "digits"}, "model gpt reads text"),
        (prose(900), {"normalize": True}, "normalize needs"),
        (prose(900), {"augment": "flip"}, "augment needs images"),
        (prose(900), {"dataset": "shakespeare"}, "or set dataset.path to your copy"),
        (prose(900), {"dataset": {"name": "text", "path": "lost.txt"}}, "lost.txt cannot be read"),
        (prose(900), {"dataset": {"name": "text", "path": "book.txt", "val_size": "2/class"}}, "has no classes"),
        (prose(40), {}, "too few for a test split"),
        ("", {}, "too few for a training split"),
        (
            "ab" * 450,
            {"dataset": {"name": "text", "path": "book.txt", "context": 8, "test_size": "20%"}},
            "only repeats",
        ),
        ("a" * 900, {}, "one character"),
        ("café".encode("latin-1") * 200, {}, "not UTF-8"),
        (prose(400).encode("utf-16-le"), {}, "not UTF-8"),
        (prose(1001), {}, "the limit for a text is 1,000"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_refused_in_one_line_before_training(content, sections, message, cdrop, tiny, monkeypatch):
    monkeypatch.setattr(source, "MAX_BYTES", 1000)
    lines = cdrop("train", tiny(**SMALL | {"dataset": saved(content)} | sections), status=2).stderr.splitlines()
    assert message in lines[-1] and not list(Path().glob("runs/*/run.json"))
