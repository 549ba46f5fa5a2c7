import numpy as np
import pytest
import torch
from torch import nn

from cdrop_cli import Horizon
from cdrop_cli.engine.fused import FusedUpdate
from cdrop_cli.engine.internals import cpu_has_bf16, fused_kernels
from cdrop_cli.engine.optimizers import learning_rates, rates_at, update
from cdrop_cli.recipe.schema import RmsProp, Sgd
from tests.engine.packs import (
    ADAM,
    NETWORKS,
    OPTIMIZERS,
    STEPS,
    assert_same,
    beside_plain_loop,
    member,
    pack_of,
    weights,
)


def linear():
    return nn.Sequential(nn.Flatten(), nn.Linear(768, 4, bias=False))


def apply(pack, gradient, step, fused):
    (lane,) = pack.lanes
    rates = rates_at(lane.optimizers.table, torch.tensor([step]))
    if fused:
        kernel = FusedUpdate(lane.optimizers, lane.stacked, fused_kernels())
        kernel(kernel.slots, [gradient], rates)
    else:
        update(lane.state.slots, [gradient], rates)


@pytest.mark.parametrize("renamed", [False, True], ids=["fused", "after torch renames its kernels"])
def test_optimizers_that_share_a_pack_each_match_torchs(monkeypatch, renamed):
    with monkeypatch.context() as patch:
        if renamed:
            patch.delattr(torch, "_fused_adam_")
        assert (fused_kernels() is None) == renamed
        pack = pack_of([member(NETWORKS["mlp-batch-norm"], optimizer=each) for each in OPTIMIZERS], stacked=True)
    for run, model in enumerate(beside_plain_loop(pack, range(len(OPTIMIZERS)))):
        assert_same(weights(pack, run), model.state_dict())


def test_a_torch_that_cannot_say_whether_bf16_is_native_means_fp32(monkeypatch):
    for name in ("get_capabilities", "_is_avx512_bf16_supported"):
        monkeypatch.delattr(torch.cpu, name, raising=False)
    assert not cpu_has_bf16()


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(
    "settings", [Sgd(name="sgd", lr=0.1), RmsProp(name="rmsprop", decay=0.9), ADAM], ids=lambda s: s.name
)
def test_updates_follow_their_formulas(settings, fused):
    pack = pack_of([member(linear, optimizer=settings)])
    expected, mean, square = weights(pack)["1.weight"].double(), 0, 0
    for t in range(1, 4):
        apply(pack, gradient := torch.randn(4, 768), t - 1, fused)
        if settings.name == "sgd":
            expected -= 0.1 * gradient
        elif settings.name == "rmsprop":
            square = 0.9 * square + 0.1 * gradient**2
            expected -= 1e-3 * gradient / (square.sqrt() + 1e-8)
        else:
            mean, square = 0.95 * mean + 0.05 * gradient, 0.999 * square + 0.001 * gradient**2
            expected -= 1e-3 * mean / (1 - 0.95**t) / ((square / (1 - 0.999**t)).sqrt() + 1e-8)
    torch.testing.assert_close(weights(pack)["1.weight"], expected.float(), rtol=0, atol=1e-6)


@pytest.mark.parametrize("fused", [False, True])
def test_the_learning_rate_warms_up_then_follows_a_cosine(fused):
    settings = Sgd(name="sgd", lr=2, lr_schedule="cosine", warmup="20%")
    rates = learning_rates(settings, Horizon(STEPS), np.arange(STEPS))
    np.testing.assert_allclose(rates, [0.5, 1, 1.5, 2, *(1 + np.cos(np.pi * np.arange(16) / 16))], rtol=1e-6)
    pack = pack_of([member(linear, optimizer=settings)])
    before = weights(pack)["1.weight"]
    apply(pack, torch.ones(4, 768), 12, fused)
    torch.testing.assert_close(weights(pack)["1.weight"], before - 1)


def test_a_cosine_ends_at_final_lr():
    settings = Sgd(name="sgd", lr=2, lr_schedule="cosine", warmup=4, final_lr=0.5)
    expected = [0.5, 1, 1.5, 2, *(0.5 + 0.75 * (1 + np.cos(np.pi * np.arange(16) / 16)))]
    np.testing.assert_allclose(learning_rates(settings, Horizon(STEPS), np.arange(STEPS)), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_clipped_step_has_the_length_asked_for(dtype):
    pack = pack_of([member(NETWORKS["cnn"], optimizer=Sgd(name="sgd", lr=1, clip=0.01))], dtype=dtype)
    before = weights(pack)
    pack.step()
    moved = torch.cat([(tensor - before[name]).flatten() for name, tensor in weights(pack).items()])
    assert moved.norm() == pytest.approx(0.01, rel=0.005)


def test_label_smoothing_matches_torchs():
    pack = pack_of([member(NETWORKS["mlp"], seed) for seed in range(2)], stacked=True, label_smoothing=0.2)
    (model,) = beside_plain_loop(pack, [1], loss=nn.CrossEntropyLoss(label_smoothing=0.2))
    assert_same(weights(pack, 1), model.state_dict())
