import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from cdrop_cli import Task
from cdrop_cli.dropout import attention as explicit
from cdrop_cli.dropout.attention import Attention
from cdrop_cli.engine import deferred
from cdrop_cli.engine.deferred import Deferred, attend_in_blocks
from cdrop_cli.engine.fast.programs import bound, programs_of
from cdrop_cli.engine.internals import tree_leaves
from cdrop_cli.models.networks import MODELS
from cdrop_cli.recipe.schema import Sgd
from tests.engine.packs import (
    DEVICES,
    TASK,
    VIT_RETAIN,
    assert_same,
    batch_of,
    masks_of,
    member,
    pack_of,
    torchs,
    trained,
    vit,
    weights,
)

# Attention's key bias has a gradient of pure rounding error, which Adam would scale up to whole steps.
SGD = Sgd(name="sgd", lr=0.05, momentum=0.9)


def runs(make=vit, which=((0, "none"), (1, "anti"), (1, "curriculum")), steps=6):
    return [member(make, *run, SGD, steps) for run in which]


def plain_vit(model, images, drop):
    """The same network, with attention written out. `drop(x, group)` is called in the order of the sites."""
    patches = F.unfold(images, 4, stride=4).unflatten(1, (3, 16)).permute(0, 3, 2, 1).flatten(2)
    x = drop(model.embed(patches) + model.positions, "input")
    for block in model.blocks:
        norm, heads = block.attention[:2]
        q, k, v = (part.unflatten(2, (2, 8)).transpose(1, 2) for part in heads.qkv(norm(x)).chunk(3, -1))
        mixed = drop((q @ k.mT / 8**0.5).softmax(-1), "attention") @ v
        x = x + drop(drop(heads.out(mixed.transpose(1, 2).flatten(2)), "fc"), "path")
        x = x + drop(drop(block.feed_forward[:4](x), "fc"), "path")
    return model.head(model.norm(x).mean(1))


@pytest.mark.parametrize("stacked", [False, True])
def test_a_packed_vit_matches_a_plain_loop_given_the_same_masks(stacked):
    pack = pack_of(runs(), stacked)
    assert not pack.notes and not pack.survey.needs_host and not pack.survey.convolutional
    (lane, row), model = pack.place_of(2), copy.deepcopy(pack.members[2].model)
    optimizer = torchs(SGD, model.parameters())
    for strength in pack.members[2].strength:
        kept = iter([mask[row] != 0 for mask in masks_of(lane)])

        def drop(x, group, kept=kept, strength=strength):
            return x * next(kept) / (1 - (1 - VIT_RETAIN[group]) * float(strength))

        images, labels = (tensor[row] for tensor in batch_of(lane))
        optimizer.zero_grad()
        F.cross_entropy(plain_vit(model, images, drop), labels).backward()
        optimizer.step()
        pack.step()
    assert_same(weights(pack, 2), model.state_dict())


@pytest.fixture(params=["short", "long"])
def length(request, monkeypatch):
    """With the limits lowered, 16 tokens are a long sequence of three blocks."""
    if request.param == "long":
        monkeypatch.setattr(explicit, "SHORT_KEYS", 8)
        for module in (explicit, deferred):
            monkeypatch.setattr(module, "BLOCK_ELEMENTS", 7000)
    return request.param


@pytest.mark.parametrize("device", DEVICES)
def test_a_seed_of_a_vit_is_the_same_alone_and_in_a_pack(device, length):
    members = runs(steps=12)
    together = trained(pack_of(members, True, device))
    assert not together.notes and together.lanes[0].routine.captured == (device == "cuda")
    assert any(call.deferred for call in together.survey.calls) == (length == "long")
    for index in (0, 2):
        assert_same(weights(together, index), weights(trained(pack_of([members[index]], device=device))))


def test_a_resumed_vit_ends_as_an_unbroken_one(length):
    unbroken, resumed = trained(pack_of(runs(), True), 3), pack_of(runs(), True)
    for run in range(3):
        for name, tensor in resumed.of_run(run).items():
            tensor.copy_(unbroken.of_run(run)[name])
    resumed.seek(3)
    assert_same(weights(trained(resumed), 2), weights(trained(unbroken), 2), tolerance=0)


@pytest.mark.parametrize("stacked", [False, True])
def test_a_vit_step_traced_on_one_pack_gives_another_the_eager_weights(stacked, length):
    def shallow():
        return MODELS["vit"](Task(TASK.shape, TASK.classes, VIT_RETAIN), depth=1, width=8, heads=2)

    model = pack_of(runs(shallow, [(5, "anti"), (6, "anti")]), stacked).lanes[0]
    graphs = {name: program.trace() for name, program in programs_of(model).items()}
    eager, traced = (pack_of(runs(shallow, [(0, "constant"), (1, "curriculum")]), stacked) for _ in range(2))
    for lane in traced.lanes:
        lane.routine = bound(lane, graphs)
    assert_same(weights(trained(traced), 1), weights(trained(eager), 1))


def test_zeros_in_attention_weights_and_residual_branches_follow_theta():
    pack = pack_of(runs(which=[(0, "annealed"), (0, "none")], steps=4), stacked=True)
    sites = [call.site for call in pack.lanes[0].masks.calls]
    for strength in (1, 0.75, 0.5):
        masks = dict(zip(sites, masks_of(pack.lanes[0]), strict=True))
        for ending, retain, shape, within in (("1.dropout", 0.75, (2, 16, 16), 0.01), (("3", "5"), 0.7, (1, 1), 0.1)):
            found = torch.cat([mask for site, mask in masks.items() if site.endswith(ending)], 1)
            assert found.shape[2:] == shape and (found[1] == 1).all()
            assert (found[0] == 0).float().mean() == pytest.approx((1 - retain) * strength, abs=within)
        pack.step()


def operands(case):
    torch.manual_seed(0)
    query, key, value = (torch.randn(2, 4, size, 6, dtype=torch.float64, requires_grad=True) for size in (11, 13, 13))
    bias = torch.randn(4, 11, 13, dtype=torch.float64, requires_grad=True)
    padding = torch.arange(13) < torch.tensor([9, 0]).view(2, 1, 1, 1)
    options = {
        "plain": {"scale": 0.3},
        "causal": {"is_causal": True},
        "learned bias": {"attn_mask": bias},
        "padding": {"attn_mask": padding},
        "grouped": {"enable_gqa": True, "key": key[:, :2], "value": value[:, :2]},
    }[case]
    return {"query": query, "key": key, "value": value} | options, [query, key, value, bias]


@pytest.mark.parametrize("case", ["plain", "causal", "learned bias", "padding", "grouped"])
def test_attention_in_the_open_and_in_blocks_is_torchs(case, monkeypatch):
    monkeypatch.setattr(deferred, "BLOCK_ELEMENTS", 4 * 2 * 4 * 13)
    arguments, leaves = operands(case)
    attention = Attention(**arguments)

    def with_gradients(output):
        return output, *torch.autograd.grad(output.sin().sum(), leaves, materialize_grads=True, retain_graph=True)

    theirs = with_gradients(F.scaled_dot_product_attention(**arguments))
    torch.testing.assert_close(with_gradients(attention.explicit(lambda weights: weights)), theirs)
    torch.testing.assert_close(with_gradients(attend_in_blocks(attention, None)), theirs)

    source = Deferred(torch.tensor(7), torch.tensor([2**14], dtype=torch.int16), torch.tensor([4 / 3]).double())
    blocks = source.mask((3, 2, 4, 4, 13))
    mask = torch.cat([blocks[0], blocks[1], blocks[2].flatten()[: 2 * 4 * 3 * 13].view(2, 4, 3, 13)], 2)
    assert (mask == 0).float().mean() == pytest.approx(0.25, abs=0.04)
    torch.testing.assert_close(
        with_gradients(attend_in_blocks(attention, source)), with_gradients(attention.explicit(mask.mul))
    )


class Attending(nn.Module):
    """One token a pixel: 32 × 3 × 256 × 256 weights in each of two layers."""

    def __init__(self, by_hand):
        super().__init__()
        self.by_hand, self.dropout = by_hand, nn.Dropout(0.25)
        self.embed, self.head = nn.Linear(1, 2), nn.Linear(2, 4)

    def forward(self, images):
        x = self.embed(images.flatten(2)[..., None])
        for _ in range(2):
            if self.by_hand:
                x = x + self.dropout(x @ x.mT).mean(-1, keepdim=True)
            else:
                x = x + F.scaled_dot_product_attention(x, x, x, dropout_p=self.dropout.p if self.training else 0)
        return self.head(x.mean((1, 2)))


@pytest.mark.parametrize("by_hand", [False, True])
def test_masks_of_long_sequences_are_neither_drawn_ahead_nor_kept_for_the_backward_pass(by_hand):
    (lane,) = pack_of(runs(lambda: Attending(by_hand), [(0, "constant")])).lanes
    assert [np.prod(call.shape) for call in lane.masks.calls] == [32 * 3 * 256 * 256] * 2
    held = tree_leaves([lane.sources.masks, lane.masks.at(lane.sources.masks, lane.state.clock)])
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: held.append(tensor) or tensor, lambda tensor: tensor):
        lane.take_step()
    assert max(tensor.numel() for tensor in held if tensor is not None) <= 32 * 3 * 256 * 2


def test_a_deferred_mask_is_the_same_on_the_way_back():
    source = Deferred(torch.tensor(7), torch.tensor([2**14], dtype=torch.int16), torch.tensor([4 / 3]))
    x = torch.ones(50, 199, requires_grad=True)
    y = source.drop(x)
    assert (y == 0).float().mean() == pytest.approx(0.25, abs=0.02) and torch.autograd.grad(y.sum(), x)[0].equal(y)
