"""The routines that a GPU runs. On a CPU the same programs run traced, and a few of them compiled."""

from dataclasses import replace
from functools import cache

import pytest
import torch

from cdrop_cli import Task
from cdrop_cli.engine.fast import graph, speeding
from cdrop_cli.engine.fast.checking import require_agreement
from cdrop_cli.engine.fast.programs import compile_program, load_program, programs_of, signatures
from cdrop_cli.engine.fast.speeding import adopt, spread
from cdrop_cli.models.networks import MODELS
from cdrop_cli.recipe.schema import Sgd
from tests.engine.packs import (
    DATA,
    DEVICES,
    NETWORKS,
    OPTIMIZERS,
    STEPS,
    TASK,
    VIT_RETAIN,
    assert_same,
    beside_plain_loop,
    examples,
    member,
    pack_of,
    trained,
    weights,
)

MOMENTUM = Sgd(name="sgd", lr=0.01, momentum=0.5)
cuda = pytest.mark.cuda


@pytest.fixture(autouse=True)
def exact_convolutions(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def traced(pack):
    def program(lane, name):
        with pack.lanes[lane].leaving_no_trace():
            return programs_of(pack.lanes[lane])[name].trace()

    return program


def compiled(pack, folder):
    """Inductor takes seconds for each program, so only the step goes through it."""

    @cache
    def step(signature):
        lane = next(lane for lane in pack.lanes if signatures(lane)["step"] == signature)
        compile_program(lane, "step", folder / signature)
        return load_program(folder / signature)

    return lambda lane, name: step(signatures(pack.lanes[lane])[name]) if name == "step" else traced(pack)(lane, name)


def adopted(pack, programs):
    adopt(pack, programs)
    assert not pack.notes
    assert all(lane.routine.compiled and lane.routine.captured == lane.state.clock.is_cuda for lane in pack.lanes)
    return pack


@pytest.mark.parametrize("device", DEVICES)
def test_a_compiled_step_matches_the_plain_loop_for_each_optimizer_with_batch_norm_and_augmentation(device, tmp_path):
    runs = [member(NETWORKS["mlp-batch-norm"], seed % 2, optimizer=each) for seed, each in enumerate(OPTIMIZERS)]
    pack = pack_of(runs, True, device, augment=["crop", "flip"])
    adopted(pack, compiled(pack, tmp_path))
    for run, model in enumerate(beside_plain_loop(pack, range(len(runs)))):
        assert_same(weights(pack, run), model.state_dict(), 1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_convolutional_lanes_share_a_compiled_step_that_matches_the_plain_loop(device, tmp_path):
    pack = pack_of([member(NETWORKS["cnn"], seed, optimizer=MOMENTUM) for seed in range(3)], False, device)
    adopted(pack, compiled(pack, tmp_path))
    assert len(list(tmp_path.glob("*.constants"))) == 1
    for run, model in enumerate(beside_plain_loop(pack, range(3))):
        assert_same(weights(pack, run), model.state_dict())


@pytest.mark.parametrize("device", DEVICES)
def test_a_compiled_vit_matches_the_eager_one(device, tmp_path):
    """`test_transformers` holds the eager one to a plain loop."""

    def vit():
        return MODELS["vit"](Task(TASK.shape, TASK.classes, VIT_RETAIN), depth=1, width=8, heads=2)

    runs = [member(vit, seed, optimizer=MOMENTUM) for seed in range(2)]
    pack = pack_of(runs, True, device)
    trained(adopted(pack, compiled(pack, tmp_path)))
    assert_same(weights(pack, 1), weights(trained(pack_of(runs, True)), 1))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_run_resumed_on_a_fast_step_matches_an_unbroken_one(device, dtype):
    def fast():
        runs = [member(NETWORKS["mlp-batch-norm"], seed) for seed in range(2)]
        return pack_of(runs, True, device, dtype=dtype, eval_every=5, keep_weights=True)

    unbroken, stopped, resumed = fast(), fast(), fast()
    trained(adopted(unbroken, traced(unbroken))), trained(adopted(stopped, traced(stopped)), 7)
    for run in range(2):
        for name, tensor in resumed.of_run(run).items():
            tensor.copy_(stopped.of_run(run)[name])
    resumed.seek(7)
    trained(adopted(resumed, traced(resumed)))
    torch.testing.assert_close(resumed.of_run(1), unbroken.of_run(1), rtol=0, atol=0)


def after(lane, harm):
    def sabotage(step):
        def sabotaged(*tensors):
            before = [tensor.clone() for tensor in harm.watches(lane)]
            step(*tensors)
            for tensor, old in zip(harm.watches(lane), before, strict=True):
                tensor.copy_(harm.outcome(old, tensor))

        return sabotaged

    return sabotage


class Harm:
    def __init__(self, watches, outcome=lambda old, new: old):
        self.watches, self.outcome = watches, outcome


HARMS = {
    "stale working weights": Harm(lambda lane: list(lane.weights.narrow.values())),
    "running averages that stand still": Harm(lambda lane: list(lane.learnt()["buffers"].values())),
    "a clock that stands still": Harm(lambda lane: [lane.state.clock]),
    "one layer's gradient doubled": Harm(
        lambda lane: [*lane.optimizers.means.values()][:1], lambda old, new: 2 * new - old
    ),
    "one run's moments lost": Harm(lambda lane: [each[1] for each in lane.optimizers.squares.values()]),
    "a step that is half as long": Harm(
        lambda lane: [*lane.weights.masters.values()][2:4], lambda old, new: (old + new) / 2
    ),
    "a loss that is not a number": Harm(lambda lane: [lane.state.loss_sum], lambda old, new: new * torch.nan),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("harm", [*HARMS, "no masks", "a wrong evaluation"])
def test_a_sabotaged_step_is_caught_and_the_pack_trains_as_before(device, harm):
    def make():
        return pack_of(
            [member(NETWORKS["mlp-batch-norm"], seed) for seed in range(2)], True, device, dtype=torch.bfloat16
        )

    pack = make()
    (lane,) = pack.lanes
    programs = {name: traced(pack)(0, name) for name in programs_of(lane)}
    if harm == "no masks":
        keep_all = Harm(lambda lane: [lane.sources.masks.doses.threshold])
        step = programs["step"]
        programs["step"] = after(lane, keep_all)(lambda *each: (keep_all.watches(lane)[0].fill_(32767), step(*each)))
    elif harm == "a wrong evaluation":
        answer = programs["test"]
        programs["test"] = lambda *tensors: [answer(*tensors)[0].roll(1, 1)]
    else:
        programs["step"] = after(lane, HARMS[harm])(programs["step"])
    adopt(pack, lambda _, name: programs[name])
    (note,) = pack.notes
    assert "stays uncompiled" in note and "they differ in the" in note and not lane.routine.compiled
    torch.testing.assert_close(trained(pack).of_run(1), trained(make()).of_run(1), rtol=0, atol=0)


def test_optimizers_with_other_moments_have_other_programs():
    lanes = pack_of([member(NETWORKS["cnn"], optimizer=each) for each in (*OPTIMIZERS, MOMENTUM)]).lanes
    names = [signatures(lane)["step"] for lane in lanes]
    assert [names.index(name) for name in names] == [0, 1, 2, 3, 3, 5, 1]


def test_checking_a_finished_pack_leaves_its_scores():
    pack = trained(pack_of([member(NETWORKS["mlp"])], data=replace(DATA, val=examples(0, 0))))
    before = pack.lanes[0].history.scores(0)
    require_agreement(pack.lanes, [pack.lanes[0].routine], concurrent=False)
    assert (pack.lanes[0].history.scores(0) == before).all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("stacked", [False, True])
def test_a_diverging_run_does_not_hold_back_the_check(device, stacked):
    runs = [member(NETWORKS["mlp"], optimizer=each) for each in (Sgd(name="sgd", lr=1e20), MOMENTUM)]
    pack = pack_of(runs, stacked, device)
    assert trained(adopted(pack, traced(pack))).diverged_at() == [STEPS, 0]


@cuda
def test_graph_replays_match_the_cpu():
    run = member(NETWORKS["mlp-batch-norm"], optimizer=MOMENTUM)
    ours, theirs = (trained(pack_of([run], device=device, eval_every=5)) for device in ("cuda", "cpu"))
    assert ours.lanes[0].routine.captured and not ours.notes
    assert_same(weights(ours), weights(theirs))
    curves = [pack.lanes[0].history.curves(0) for pack in (ours, theirs)]
    assert curves[0].val_loss == pytest.approx(curves[1].val_loss, rel=1e-4) and len(curves[0].val_loss) == 4


@cuda
def test_a_step_that_cannot_be_captured_runs_eagerly_and_says_so():
    class Peeking(torch.nn.Module):
        def forward(self, x):
            return x + 0 * x.sum().item()

    run = member(lambda: torch.nn.Sequential(Peeking(), *NETWORKS["mlp"]()), optimizer=MOMENTUM)
    pack = pack_of([run], device="cuda")
    assert "cannot be captured" in pack.notes[0] and not pack.lanes[0].routine.captured
    assert_same(weights(trained(pack)), weights(trained(pack_of([run]))))


def packs_of_three_shapes():
    runs = {name: [member(make, seed, optimizer=MOMENTUM) for seed in range(3)] for name, make in NETWORKS.items()}
    return [pack_of(own, name != "cnn", "cuda", eval_every=5) for name, own in runs.items()]


@cuda
def test_packs_that_share_the_gpu_end_as_they_would_alone(monkeypatch):
    monkeypatch.setattr(speeding, "_WORTH_STREAMS_STEPS", 0)
    spread(together := packs_of_three_shapes())
    assert all(lane.concurrent for pack in together for lane in pack.lanes) and not together[0].notes
    for _ in range(STEPS):
        for pack in together:
            pack.step()
    for ours, alone in zip(together, map(trained, packs_of_three_shapes()), strict=True):
        assert_same(weights(ours, 2), weights(alone, 2))


@cuda
def test_lanes_that_go_wrong_on_their_own_streams_take_turns(monkeypatch):
    monkeypatch.setattr(speeding, "_WORTH_STREAMS_STEPS", 0)
    packs = packs_of_three_shapes()
    lane, step = packs[0].lanes[0], packs[0].lanes[0].routine.step
    lane.routine = replace(lane.routine, step=lambda: None if lane.concurrent else step())
    spread(packs)
    assert "take turns" in packs[0].notes[0] and not any(lane.concurrent for pack in packs for lane in pack.lanes)


def test_a_failed_capture_leaves_no_trace(monkeypatch):
    def failing(lane, routine):
        with lane.leaving_no_trace():
            routine.step(), routine.evaluate()
            raise RuntimeError("not capturable")

    monkeypatch.setattr(graph, "captured", failing)
    eager, pack = (pack_of([member(NETWORKS["mlp-batch-norm"])]) for _ in range(2))
    monkeypatch.setattr(speeding, "_can_be_captured", lambda lane: True)
    speeding.capture(pack)
    assert pack.notes == [
        "The step cannot be captured as a CUDA graph, so it runs eagerly (RuntimeError: not capturable)."
    ]
    torch.testing.assert_close(trained(pack).of_run(0), trained(eager).of_run(0), rtol=0, atol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("network", NETWORKS)
def test_a_step_agrees_with_itself_and_checking_leaves_no_trace(device, network):
    checked, untouched = (pack_of([member(NETWORKS[network], optimizer=MOMENTUM)], device=device) for _ in range(2))
    trained(checked, 3)
    assert require_agreement(checked.lanes, [checked.lanes[0].routine], concurrent=False) < 0.01
    assert_same(weights(trained(checked)), weights(trained(untouched)), 1e-5)
