from collections import defaultdict
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from cdrop_cli import Dropout
from cdrop_cli.engine.randomness import Bits, key
from cdrop_cli.engine.spec import WINDOW
from cdrop_cli.engine.step import measure
from cdrop_cli.recipe.schema import Sgd
from tests.engine.packs import (
    DATA,
    DEVICES,
    NETWORKS,
    STEPS,
    TASK,
    assert_same,
    batch_of,
    beside_plain_loop,
    masks_of,
    measured,
    member,
    pack_of,
    trained,
    weights,
)


@pytest.mark.parametrize(
    ("network", "stacked"), [("mlp", True), ("mlp", False), ("mlp-batch-norm", True), ("cnn", False)]
)
def test_a_packed_run_matches_a_plain_loop(network, stacked):
    runs = [(0, "none"), (1, "anti"), (1, "curriculum")]
    pack = pack_of([member(NETWORKS[network], *run) for run in runs], stacked)
    (model,) = beside_plain_loop(pack, [2])
    assert not pack.notes
    assert_same(weights(pack, 2), model.state_dict())
    logits = model.eval()(torch.from_numpy(DATA.test.inputs).permute(0, 3, 1, 2) / 255).detach()
    (scores, losses), labels = measured(pack, "test", 2), torch.from_numpy(DATA.test.labels)
    assert torch.equal(scores, 100.0 * (logits.argmax(1) == labels))
    torch.testing.assert_close(losses, F.cross_entropy(logits, labels, reduction="none"), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("network", "stacked"), [("mlp", True), ("mlp", False), ("cnn", False)])
def test_bf16_stays_close_to_a_plain_fp32_loop(network, stacked):
    """Held to the distance travelled, so that weights which barely move cannot pass."""
    runs = [member(NETWORKS[network], seed, optimizer=Sgd(name="sgd", lr=0.02)) for seed in range(2)]
    pack = pack_of(runs, stacked, dtype=torch.bfloat16)
    (model,) = beside_plain_loop(pack, [1])
    ours, theirs, start = (
        torch.cat([tensor.flatten() for tensor in state.values()])
        for state in (weights(pack, 1), model.state_dict(), runs[1].model.state_dict())
    )
    assert (ours - theirs).norm() < 0.25 * (theirs - start).norm()
    lane, _ = pack.place_of(1)
    assert lane.weights.narrow
    assert all(each.equal(lane.weights.masters[name].bfloat16()) for name, each in lane.weights.narrow.items())


def test_tables_are_refilled_past_their_window():
    steps = WINDOW + 30
    tiny = lambda: nn.Sequential(nn.Flatten(), Dropout("fc", 0.75), nn.Linear(768, 4))  # noqa: E731
    pack = pack_of([member(tiny, schedule="annealed", steps=steps)])
    (model,) = beside_plain_loop(pack, [0])
    assert_same(weights(pack), model.state_dict())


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
    assert not pack.notes and pack.lanes[0].routine.captured == (device == "cuda")
    for step in range(STEPS - 1):  # an evaluation follows the last
        pack.step()
        for run, strength in enumerate(formulas.values()) if step in (0, 1, 3, STEPS - 2) else ():
            seen = [value.tolist() for name, value in weights(pack, run).items() if name.endswith("seen")]
            for target, before, after in zip(TASK.retain.values(), seen[::2], seen[1::2], strict=True):
                assert after[0] == pytest.approx((1 - target) * strength(step), abs=0.012 * bool(strength(step)))
                assert after[1] == pytest.approx(before[1], rel=0.025)  # what is kept is scaled by 1/θ
    measured(pack, "test")
    assert all(value[0] == 0 for name, value in weights(pack, 0).items() if name.endswith("seen"))


def test_the_bits_are_splitmix64():
    def reference(state):
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        return state ^ state >> 31

    purposes = Bits({"other": 5, "site": 12})
    _, bits = purposes.at(purposes.counters([4, 9], torch.device("cpu")), torch.tensor([3]))
    counters = [(key(9, "site") + (3 * 2**32 + word + 1) * 0x9E3779B97F4A7C15) % 2**64 for word in range(3)]
    assert bits[1].numpy().view(np.uint64).tolist() == list(map(reference, counters))


def test_masks_are_shared_by_a_seed_and_independent_across_seeds_and_steps():
    pack = pack_of(
        [member(NETWORKS["mlp"], *run) for run in [(0, "constant"), (0, "curriculum"), (1, "constant")]], True
    )
    now, later = ((masks_of(trained(pack, steps).lanes[0])[0] != 0).flatten(1).float() for steps in (2, 1))
    assert (now[0] <= now[1]).all()  # the weaker schedule drops a subset
    correlations = torch.corrcoef(torch.stack([now[0], now[2], later[0], now[0].roll(1)]))
    assert (correlations - torch.eye(4)).abs().max() < 0.03


def test_an_epoch_sees_no_image_twice_and_the_next_is_in_another_order():
    pack, epochs = pack_of([member(NETWORKS["mlp"])]), defaultdict(list)
    for step in range(8):
        epochs[step // 4] += [image.numpy().tobytes() for image in batch_of(pack.lanes[0])[0][0]]
        pack.step()
    assert len(set(epochs[0])) == len(set(epochs[1])) == 128 and epochs[0] != epochs[1]


def test_augmentation_is_paired_is_a_shift_or_a_mirror_and_never_reaches_evaluation():
    runs = [member(NETWORKS["mlp"], *run) for run in [(0, "none"), (0, "curriculum")]]
    plain, augmented = pack_of(runs, True), pack_of(runs, True, augment=["crop", "flip"])
    originals, images = (batch_of(pack.lanes[0])[0] for pack in (plain, augmented))
    assert torch.equal(images[0], images[1])
    found = []
    for original, image in zip(F.pad(originals[0], [2] * 4), images[0], strict=True):
        crops = {(top, left): original[:, top : top + 16, left : left + 16] for top in range(5) for left in range(5)}
        found += [
            (*at, flip) for at, crop in crops.items() for flip in (0, 1) if image.equal(crop.flip(2) if flip else crop)
        ]
    assert len(found) == 32 and [set(column) for column in zip(*found, strict=True)] == [set(range(5))] * 2 + [{0, 1}]
    for split in ("train", "val", "test"):
        assert torch.equal(measured(plain, split), measured(augmented, split))


def test_normalized_training_images_have_mean_0_and_spread_1_in_each_channel():
    images = (
        pack_of([member(NETWORKS["mlp"])], normalize=True)
        .lanes[0]
        .step.batches.read(torch.from_numpy(DATA.train.inputs))
    )
    torch.testing.assert_close(
        torch.stack(torch.std_mean(images, (0, 2, 3))), torch.tensor([[1.0] * 3, [0.0] * 3]), atol=1e-4, rtol=0
    )


def test_a_diverging_run_leaves_the_others_untouched():
    healthy, doomed = member(NETWORKS["mlp"]), member(NETWORKS["mlp"], optimizer=Sgd(name="sgd", lr=1e20))
    pack = pack_of([doomed, healthy], stacked=True)
    assert trained(pack).diverged_at() == [STEPS, 0]
    assert_same(weights(pack, 1), weights(trained(pack_of([healthy]))))


def test_chunks_of_one_size_cover_every_example_once():
    (lane,) = pack_of([member(NETWORKS["mlp"])]).lanes
    chunks, whole = lane.step.batches.chunks("train", 40), lane.measure("train")
    assert len({len(chunk.targets) for chunk in chunks}) == 1 < len(chunks)
    measure(partial(lane.step.answer, lane.state.weights), DATA.objective, chunks, pieced := torch.full_like(whole, -1))
    torch.testing.assert_close(pieced, whole)
