import json

import pytest
import torch

from cdrop_cli import InputError, Task, load_model
from cdrop_cli.api import plan_sweep
from cdrop_cli.models.networks import MODELS

TINY_VIT = {"name": "timm", "architecture": "test_vit", "options": {"patch_size": 4, "depth": 1, "embed_dim": 8}}


def test_the_size_of_a_vit():
    block = 2 * 256 + 4 * 128 * 129 + 256 * 129 + 128 * 257
    expected = 128 * 49 + 64 * 128 + 4 * block + 256 + 10 * 129
    assert sum(parameter.numel() for parameter in MODELS["vit"](Task((3, 32, 32), 10)).parameters()) == expected


def test_a_vit_sees_every_pixel_of_an_image_that_its_patches_do_not_divide():
    model, images = MODELS["vit"](Task((1, 9, 14), 3), 1, 8, 2), torch.rand(2, 1, 9, 14, requires_grad=True)
    assert torch.autograd.grad(model.eval()(images)[:, 0].sum(), images)[0].all()


def test_outside_a_sweep_a_vit_drops_whole_branches():
    torch.manual_seed(0)
    model = MODELS["vit"](Task((1, 8, 8), 3, {"path": 0.75, "fc": 1}), 1, 8, 2)
    dropped = model.blocks[0].feed_forward(torch.randn(4000, 4, 8)).flatten(1) == 0
    assert dropped.all(1).equal(dropped.any(1)) and dropped.float().mean() == pytest.approx(0.25, abs=0.02)


def test_a_timm_vit_whose_only_regularizer_is_stochastic_depth_gets_a_verdict_and_loads(cdrop, tiny):
    recipe = tiny(model=TINY_VIT, retain={"path": 0.75}, sweep={"seeds": 2, "schedules": ["none", "constant"]})
    result = cdrop("sweep", recipe, "--keep-weights", "--format=json")
    assert "path keeps 75%, drops 25%" in result.stderr and "one run at a time" not in result.stderr
    runs = json.loads(result.stdout)["runs"]
    heads = [load_model(run["folder"]).head.weight for run in runs]
    assert len({head.sum().item() for head in heads}) == 4


@pytest.mark.parametrize(
    ("model", "retain", "targets"),
    [
        (TINY_VIT, {"attention": 0.9, "input": 0.8}, {"blocks.0.attn.attn_drop": 0.9, "pos_drop": 0.8}),
        (TINY_VIT, {"head_drop": 0.5}, {"head_drop": 0.5}),
        ({"name": "timm", "architecture": "test_resnet"}, {"fc": 0.5}, {"drop_rate": 0.5}),
        (
            {"name": "timm", "architecture": "test_resnet"},
            {"path": 0.9},
            {f"layer{stage}.0.drop_path": 0.9 for stage in range(1, 5)},
        ),
    ],
)
def test_retain_gives_a_timm_model_dropout_that_it_was_built_without(tiny, model, retain, targets):
    (run,) = plan_sweep([tiny(model=model, retain=retain)], device="cpu", single=True).runs
    assert {site: kept for site, kept in run.network.targets.items() if kept < 1} == targets


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"name": "vit", "width": 10}, "width 10 is not a multiple of 4 heads"),
        ({"name": "vit", "patch": 9}, "patch 9 is larger than the 8×8 inputs"),
        ({"name": "timm", "architecture": "resnett18"}, "did you mean 'resnet18'"),
        ({"name": "timm", "architecture": "test_resnet", "options": {"num_classes": 3}}, "num_classes is set by cdrop"),
        ({"name": "timm", "architecture": "test_resnet"}, "drops nothing until the recipe sets `retain`"),
    ],
)
def test_impossible_settings_are_named(tiny, model, message):
    with pytest.raises(InputError, match=message):
        plan_sweep([tiny(model=model)], device="cpu")
