import copy
from collections import defaultdict

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from cdrop_cli import Dropout, Horizon, Task
from cdrop_cli.data.dataset import Examples
from cdrop_cli.data.prepare import Splits
from cdrop_cli.dropout.sites import find_sites
from cdrop_cli.engine import graph
from cdrop_cli.engine.history import History
from cdrop_cli.engine.optimizers import learning_rates
from cdrop_cli.engine.pack import Pack
from cdrop_cli.engine.randomness import Bits, key
from cdrop_cli.engine.spec import Member, Training
from cdrop_cli.models.networks import MODELS
from cdrop_cli.recipe.schema import Adam, AdamW, RmsProp, Sgd
from cdrop_cli.schedules import SCHEDULES, tabulate
from tests.made_up import noise

STEPS = 20
TASK = Task((3, 16, 16), 4, {"input": 0.9, "conv": 0.75, "fc": 0.6})
ADAM = Adam(name="adam", lr=1e-3)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def examples(count, seed):
    return Examples(np.maximum(noise(count, 16, 16, 3, seed=seed), 1), np.arange(count) % 4)


class Centre(nn.Module):
    """Ahead of batch norm, the bias of a unit that is always on has a gradient of pure rounding error, which Adam
    scales up to whole steps. With centred inputs there is no such unit."""

    def forward(self, x):
        return x - 0.5


DATA = Splits(examples(150, 0), examples(21, 1), examples(37, 2), list("abcd"), (16, 16, 3), "")
NETWORKS = {
    "mlp": lambda: MODELS["mlp"](TASK, 2, 200),
    "mlp-batch-norm": lambda: nn.Sequential(Centre(), *MODELS["mlp"](TASK, 2, 24, "elu", batch_norm="after")),
    "cnn": lambda: MODELS["small-cnn"](TASK, [6, 5], "selu"),
}


def member(make, seed=0, schedule="curriculum", optimizer=ADAM):
    torch.manual_seed(seed)
    model = make()
    strength = tabulate(SCHEDULES[schedule](), schedule, Horizon(STEPS), STEPS).astype(np.float32)
    return Member(model, seed, strength, {site.name: site.retain for site in find_sites(model)}, optimizer)


def pack_of(members, stacked=False, device="cpu", **options):
    return Pack(members, DATA, Training(Horizon(STEPS), 32, torch.device(device), **options), stacked)


def trained(pack, steps=STEPS):
    for _ in range(steps):
        pack.step()
    return pack


def weights(pack, run=0):
    return pack.weights.state_dict(pack.weights.of_run(run))


def assert_same(ours, theirs):
    """Within 1e-4 of each tensor's own scale."""
    assert ours.keys() == theirs.keys()
    for name, tensor in theirs.items():
        assert (ours[name] - tensor).double().norm() <= 1e-4 * tensor.double().norm(), name


def torchs(settings, parameters):
    shared = {"lr": settings.lr, "weight_decay": settings.weight_decay}
    if settings.name == "sgd":
        return torch.optim.SGD(parameters, momentum=settings.momentum, **shared)
    if settings.name == "rmsprop":
        return torch.optim.RMSprop(parameters, alpha=settings.decay, **shared)
    return {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[settings.name](
        parameters, betas=settings.betas, **shared
    )


def beside_plain_loop(pack, run):
    """Train the pack, and one of its runs in ordinary PyTorch on the same batches and masks."""
    ours = pack.members[run]
    model = copy.deepcopy(ours.model)
    optimizer = torchs(ours.optimizer, model.parameters())
    for step in range(STEPS):
        pack.batches.shuffle_for(step)
        x, labels = (tensor[run] for tensor in pack.batches.at(pack.clock))
        kept = iter([mask[run] != 0 for mask, _ in pack.masks.at(pack.clock)])
        for layer in model:
            x = x * next(kept) / (1 - layer.p * float(ours.strength[step])) if isinstance(layer, Dropout) else layer(x)
        optimizer.zero_grad()
        F.cross_entropy(x, labels).backward()
        optimizer.step()
        pack.step()
    return model


@pytest.mark.parametrize(
    ("network", "stacked"), [("mlp", True), ("mlp", False), ("mlp-batch-norm", True), ("cnn", False)]
)
def test_a_packed_run_matches_a_plain_loop(network, stacked):
    runs = [(0, "none"), (1, "anti"), (1, "curriculum")]
    pack = pack_of([member(NETWORKS[network], *run) for run in runs], stacked)
    model = beside_plain_loop(pack, 2)
    assert not pack.notes
    assert_same(weights(pack, 2), model.state_dict())
    logits = model.eval()(torch.from_numpy(DATA.test.inputs).permute(0, 3, 1, 2) / 255).detach()
    hits, loss = pack.evaluate("test")
    assert hits[2].sum() == (logits.argmax(1).numpy() == DATA.test.labels).sum()
    assert loss[2] == pytest.approx(
        F.cross_entropy(logits, torch.from_numpy(DATA.test.labels), reduction="sum").item(), rel=1e-4
    )


OPTIMIZERS = [
    Sgd(name="sgd", lr=0.01),
    Sgd(name="sgd", lr=0.01, momentum=0.9, weight_decay=0.1),
    RmsProp(name="rmsprop", lr=1e-4, decay=0.9),
    Adam(name="adam", lr=1e-3, betas=(0.8, 0.9), weight_decay=0.1),
    AdamW(name="adamw", weight_decay=0.5),
]


@pytest.mark.parametrize("run", range(len(OPTIMIZERS)))
def test_optimizers_that_share_a_pack_each_match_torchs(run):
    pack = pack_of([member(NETWORKS["mlp-batch-norm"], optimizer=each) for each in OPTIMIZERS], stacked=True)
    model = beside_plain_loop(pack, run)
    assert_same(weights(pack, run), model.state_dict())


@pytest.mark.parametrize(
    "settings", [Sgd(name="sgd", lr=0.1), RmsProp(name="rmsprop", decay=0.9), ADAM], ids=lambda s: s.name
)
def test_updates_follow_their_formulas(settings):
    pack = pack_of([member(lambda: nn.Sequential(nn.Flatten(), nn.Linear(768, 4, bias=False)), optimizer=settings)])
    expected, mean, square = weights(pack)["1.weight"].double(), 0, 0
    for t in range(1, 4):
        gradient = torch.randn(4, 768)
        pack.optimizers.step(0, [gradient], torch.tensor([t - 1]))
        if settings.name == "sgd":
            expected -= 0.1 * gradient
        elif settings.name == "rmsprop":
            square = 0.9 * square + 0.1 * gradient**2
            expected -= 1e-3 * gradient / (square.sqrt() + 1e-8)
        else:
            mean, square = 0.95 * mean + 0.05 * gradient, 0.999 * square + 0.001 * gradient**2
            expected -= 1e-3 * mean / (1 - 0.95**t) / ((square / (1 - 0.999**t)).sqrt() + 1e-8)
    torch.testing.assert_close(weights(pack)["1.weight"], expected.float(), rtol=0, atol=1e-6)


def test_the_learning_rate_warms_up_then_follows_a_cosine():
    settings = Sgd(name="sgd", lr=2, lr_schedule="cosine", warmup="20%")
    rates = learning_rates(settings, Horizon(STEPS))
    np.testing.assert_allclose(rates, [0.5, 1, 1.5, 2, *(1 + np.cos(np.pi * np.arange(16) / 16))], rtol=1e-6)
    pack = pack_of([member(lambda: nn.Sequential(nn.Flatten(), nn.Linear(768, 4, bias=False)), optimizer=settings)])
    before = weights(pack)["1.weight"]
    pack.optimizers.step(0, [torch.ones(4, 768)], torch.tensor([12]))
    torch.testing.assert_close(weights(pack)["1.weight"], before - 1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("network", NETWORKS)
def test_a_seed_gives_the_same_result_alone_and_in_a_pack(network, device):
    runs = [member(NETWORKS[network], *run) for run in [(5, "constant"), (3, "anti"), (3, "curriculum"), (7, "none")]]
    options = {"device": device, "augment": ["crop", "flip"]}
    together = trained(pack_of(runs, stacked=network != "cnn", **options))
    assert not together.notes
    for index in (2, 3):
        assert_same(weights(together, index), weights(trained(pack_of([runs[index]], **options))))


class Counting(nn.Module):
    """Counts into a buffer, on the device, so that it works under vmap and in a graph's replays."""

    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(2))

    def forward(self, x):
        self.seen.copy_(torch.stack([(x == 0).float().mean(), x.detach().float().mean()]))
        return x


def counting_network():
    def site(group):
        return [nn.Sigmoid(), Counting(), Dropout(group, TASK.retain[group]), Counting()]

    layers = [*site("input"), nn.Conv2d(3, 4, 1), *site("conv"), nn.Flatten(), nn.Linear(1024, 900), *site("fc")]
    return nn.Sequential(*layers, nn.Linear(900, 4))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("stacked", "dtype"), [(True, torch.float32), (False, torch.float32), (False, torch.bfloat16)])
def test_activations_have_one_minus_theta_zeros_early_and_late(device, stacked, dtype):
    formulas = {"curriculum": lambda t: 1 - np.exp(-t / 2), "anti": lambda t: np.exp(-t / 2), "none": lambda t: 0}
    runs = [member(counting_network, 0, name, Sgd(name="sgd", lr=1e-4)) for name in formulas]
    pack = pack_of(runs, stacked, device, dtype=dtype)
    assert not pack.notes  # so on CUDA these steps are replays
    for step in range(STEPS):
        pack.step()
        for run, strength in enumerate(formulas.values()) if step in (0, 1, 3, STEPS - 1) else ():
            seen = [value.tolist() for name, value in weights(pack, run).items() if name.endswith("seen")]
            for target, before, after in zip(TASK.retain.values(), seen[::2], seen[1::2], strict=True):
                assert after[0] == pytest.approx((1 - target) * strength(step), abs=0.012 * bool(strength(step)))
                assert after[1] == pytest.approx(before[1], rel=0.025)  # what is kept is scaled by 1/θ
    pack.evaluate("test")
    assert all(value[0] == 0 for name, value in weights(pack, 0).items() if name.endswith("seen"))


def test_the_bits_are_splitmix64():
    def reference(state):
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        return state ^ state >> 31

    _, bits = Bits([4, 9], {"other": 5, "site": 12}, torch.device("cpu")).at(torch.tensor([3]))
    counters = [(key(9, "site") + (3 * 2**32 + word + 1) * 0x9E3779B97F4A7C15) % 2**64 for word in range(3)]
    assert bits[1].numpy().view(np.uint64).tolist() == list(map(reference, counters))


def test_masks_are_shared_by_a_seed_and_independent_across_seeds_and_steps():
    pack = pack_of(
        [member(NETWORKS["mlp"], *run) for run in [(0, "constant"), (0, "curriculum"), (1, "constant")]], True
    )
    now, later = ((pack.masks.at(torch.tensor([step]))[0][0] != 0).flatten(1).float() for step in (2, 3))
    assert (now[0] <= now[1]).all()  # the weaker schedule drops a subset
    correlations = torch.corrcoef(torch.stack([now[0], now[2], later[0], now[0].roll(1)]))
    assert (correlations - torch.eye(4)).abs().max() < 0.03


def test_an_epoch_sees_no_image_twice_and_the_next_is_in_another_order():
    pack, epochs = pack_of([member(NETWORKS["mlp"])]), defaultdict(list)
    for step in range(8):
        pack.batches.shuffle_for(step)
        epochs[step // 4] += [image.numpy().tobytes() for image in pack.batches.at(torch.tensor([step]))[0][0]]
    assert len(set(epochs[0])) == len(set(epochs[1])) == 128 and epochs[0] != epochs[1]


def test_augmentation_is_paired_is_a_shift_or_a_mirror_and_never_reaches_evaluation():
    runs = [member(NETWORKS["mlp"], *run) for run in [(0, "none"), (0, "curriculum")]]
    plain, augmented = pack_of(runs, True), pack_of(runs, True, augment=["crop", "flip"])
    originals, images = (pack.batches.at(pack.clock)[0] for pack in (plain, augmented))
    assert torch.equal(images[0], images[1])
    found = []
    for original, image in zip(F.pad(originals[0], [2] * 4), images[0], strict=True):
        crops = {(top, left): original[:, top : top + 16, left : left + 16] for top in range(5) for left in range(5)}
        found += [
            (*at, flip) for at, crop in crops.items() for flip in (0, 1) if image.equal(crop.flip(2) if flip else crop)
        ]
    assert len(found) == 32 and [set(column) for column in zip(*found, strict=True)] == [set(range(5))] * 2 + [{0, 1}]
    for split in ("train", "val", "test"):
        assert torch.equal(plain.evaluate(split)[1], augmented.evaluate(split)[1])


def test_normalized_training_images_have_mean_0_and_spread_1_in_each_channel():
    ((images, _),) = pack_of([member(NETWORKS["mlp"])], normalize=True).batches.chunks("train", 999)
    torch.testing.assert_close(
        torch.stack(torch.std_mean(images, (0, 2, 3))), torch.tensor([[1.0] * 3, [0.0] * 3]), atol=1e-4, rtol=0
    )


def test_a_diverging_run_leaves_the_others_untouched():
    healthy, doomed = member(NETWORKS["mlp"]), member(NETWORKS["mlp"], optimizer=Sgd(name="sgd", lr=1e20))
    pack = pack_of([doomed, healthy], stacked=True)
    history = History(pack, DATA, STEPS, keep_weights=False)
    trained(pack), history.evaluate()
    assert history.diverged_at.tolist() == [STEPS, 0]
    assert_same(weights(pack, 1), weights(trained(pack_of([healthy]))))


def test_rates_held_as_floats_follow_the_schedule():
    class Attending(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention, self.head = nn.MultiheadAttention(16, 1, 0.25, batch_first=True), nn.Linear(16, 4)
            self.counter = Counting()

        def forward(self, x):
            mixed, attention = self.attention(*[x.flatten(1, 2)] * 3)
            self.counter(attention)
            return self.head(mixed.mean(1))

    pack = pack_of([member(Attending)])
    assert weights(trained(pack, 1))["counter.seen"][0] == 0
    assert weights(trained(pack, STEPS - 1))["counter.seen"][0] == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize("fails", [False, True])
def test_capturing_leaves_no_trace_and_falls_back_to_eager(monkeypatch, fails):
    def capture(step):
        step(), step()
        if fails:
            raise RuntimeError("not capturable")
        return step

    monkeypatch.setattr(graph, "capture", capture)
    eager, captured = (pack_of([member(NETWORKS["mlp-batch-norm"])]) for _ in range(2))
    captured._works(captured._capture, "Eager")
    assert captured.notes == ["Eager (RuntimeError: not capturable)."] * fails
    torch.testing.assert_close(weights(trained(captured)), weights(trained(eager)), rtol=0, atol=0)


@pytest.mark.cuda
def test_graph_replays_match_the_cpu():
    run = member(NETWORKS["mlp-batch-norm"], optimizer=Sgd(name="sgd", lr=0.01, momentum=0.5))
    assert_same(weights(trained(pack_of([run], device="cuda"))), weights(trained(pack_of([run]))))
