import copy
import json
from math import cos, pi
from pathlib import Path

import numpy as np
import pytest
import torch

from cdrop_cli import load_model, run_sweep
from cdrop_cli.api import finish_sweep, plan_sweep
from cdrop_cli.data.splits import split
from cdrop_cli.recipe.schema import Sampling
from tests.made_up import RESNET_PLUGIN, SCHEDULES_PLUGIN, install
from tests.store.scoring import DIGITS

HOOK = "from cdrop_cli import hookimpl\n@hookimpl\ndef cdrop_{}():\n    return {}\n"
MODEL = """
import torch
from torch import nn
from torch.nn import functional as F

class Net(nn.Module):
    def __init__(self, task):
        super().__init__()
        self.first, self.drop, self.last = nn.Linear(64, 16), nn.Dropout(0.25), nn.Linear(16, task.classes)
        self.idle = nn.Dropout(0.5)
    def forward(self, inputs):
        x = self.drop(self.first(inputs.flatten(1)).relu())
        {}
        return self.last(x)
""" + HOOK.format("models", "dict(net=Net)")


def model_plugin(line="pass"):
    (path := Path("net.py")).write_text(MODEL.replace("{}", line))
    return path


def test_the_example_schedules_plot_and_train(cdrop, tiny, tmp_path, monkeypatch):
    install(tmp_path / "site", "cdrop-schedules", "cdrop_schedules", monkeypatch, SCHEDULES_PLUGIN)
    kinds = ["--kind=cosine", "--kind=early", "--kind=knots", "--set=points=0,0@0.20,1@0.50,0"]
    table = np.loadtxt(
        cdrop("plot-schedule", *kinds, "--steps=100", "--format=csv").stdout.splitlines()[1:], delimiter=","
    )
    strengths = 2 * (1 - table[:, 1:])
    np.testing.assert_allclose(strengths[10], [(1 - cos(pi / 10)) / 2, 0.5, 0], atol=1e-9)
    np.testing.assert_allclose(strengths[[35, 50, 75], 2], [0.5, 1, 0.5], atol=1e-9)
    shown = cdrop("sweep", tiny(), "--set=sweep.schedules=constant,cosine,early,knots").stdout
    assert all(name in shown for name in ("cosine", "early", "knots"))
    assert "until=20%" in cdrop("list", "schedules").stdout


def test_the_example_model_trains_by_name_patterns_and_loads(cdrop, tiny, tmp_path, monkeypatch):
    install(tmp_path / "site", "cdrop-resnet", "cdrop_resnet", monkeypatch, RESNET_PLUGIN)
    recipe = tiny(model={"name": "resnet", "width": 4}, retain={"blocks.*": 0.7}, sweep={"seeds": 1})
    result = cdrop("sweep", recipe, "--keep-weights", "--format=json")
    assert "blocks.* keeps 70%, drops 30%; head.2 keeps 80%, drops 20%" in result.stderr
    runs = json.loads(result.stdout)["runs"]
    assert [run["status"] for run in runs] == ["done"] * 4
    assert load_model(runs[0]["folder"]).stem[0][1].num_batches_tracked == 20


@pytest.mark.parametrize(
    "source", ["raise ImportError('no such thing')", HOOK.format("schedules", "1 / 0"), HOOK.format("scheduls", "{}")]
)
def test_a_broken_plugin_is_named_and_stops_nothing(cdrop, tmp_path, monkeypatch, source):
    module = f"broken_{tmp_path.name}"
    install(tmp_path / "site", "cdrop-broken", module, monkeypatch)
    (tmp_path / "site" / f"{module}.py").write_text(source)
    result = cdrop("plot-schedule", "--format=csv", "--steps=2")
    assert "cdrop-broken is broken" in result.stderr and result.stdout.startswith("step,none")


def test_a_name_clash_is_an_error_only_when_the_name_is_used(cdrop):
    Path("mine.py").write_text(HOOK.format("schedules", "dict(anti=lambda: lambda step, horizon: 0)"))
    cdrop("plot-schedule", "--plugin=mine.py", "--kind=curriculum")
    assert "both built-in and mine.py" in cdrop("plot-schedule", "--plugin=mine.py", "--kind=anti", status=2).stderr


def test_editing_a_plugin_retrains_and_never_mixes(cdrop, tiny):
    recipe = tiny(sweep={"seeds": 2, "schedules": ["constant", "mine"]})
    for strength, trained in (("0.5", 4), ("0.7", 2)):
        Path("mine.py").write_text(HOOK.format("schedules", f"dict(mine=lambda: lambda step, horizon: {strength})"))
        assert f"{trained} runs to train" in cdrop("sweep", recipe, "--plugin=mine.py").stderr
    (row,) = json.loads(cdrop("report", "--format=json").stdout)["rows"]
    assert [(arm["schedule"][:6], arm["done"]) for arm in row["arms"]] == [("consta", 2), ("mine", 2), ("mine [", 2)]
    for line in ("pass", "x = 2 * x"):
        assert "8 runs to train" in cdrop("sweep", tiny(model="net"), "--plugin", model_plugin(line)).stderr


def test_a_model_that_vmap_cannot_take_runs_unstacked(cdrop, tiny):
    plain = run_sweep(tiny(model="net"), plugins=[model_plugin()], out="plain")
    result = cdrop("sweep", tiny(model="net"), "--plugin", model_plugin("assert x.sum().item() >= 0"), "--format=json")
    assert result.stderr.count("cannot be stacked") == 1
    assert [run["metrics"]["final"] for run in json.loads(result.stdout)["runs"]] == [run["final"] for run in plain]


def test_a_model_with_randomness_of_its_own_is_named_and_still_decided_by_its_seed(cdrop, tiny):
    plugin = model_plugin("x = x * (torch.rand_like(x) > 0.5) if self.training else x")
    recipe = tiny(model="net", sweep={"seeds": 1})
    said = " ".join(cdrop("sweep", recipe, "--plugin", plugin).stderr.split())
    assert said.count("No schedule reaches this randomness of model net: Net") == 1
    assert said.count("trains one run at a time, without a graph, because it draws random numbers") == 1
    first, second = (
        [run["final"] for run in run_sweep(recipe, plugins=[plugin], out=out)] for out in ("runs", "again")
    )
    assert first == second


def test_a_data_set_plugin_gets_sizes_and_splits(tiny):
    source = "import torch\nfrom cdrop_cli import Dataset\ndef stripes(folder, count: int = 10):\n"
    source += "    labels = torch.arange(count) % 2\n"
    source += "    images = (255 * labels).byte()[:, None, None, None].expand(-1, 3, 6, 6)\n"
    source += "    return Dataset(images, labels, ['dark', 'light'])\n"
    Path("stripes.py").write_text(source + HOOK.format("datasets", "dict(stripes=stripes)"))
    recipe = tiny(dataset={"name": "stripes", "count": 200, "val_size": "10%"}, normalize=True)
    assert {run["final"] for run in run_sweep(recipe, plugins=["stripes.py"])} == {100}


ORDINARY = """
import timm, torch
from torch import nn

class Classic(nn.Module):
    def __init__(self, task):
        super().__init__()
        self.conv, self.drop, self.head = nn.Conv2d(1, 4, 3), nn.Dropout2d(0.25), nn.LazyLinear(task.classes)
        self.register_buffer("calls", torch.zeros(()))
    def forward(self, x):
        self.calls = self.calls + self.training
        x = self.drop(self.conv(x))
        return self.head(x.view(x.size(0), -1))

def vit(task):
    sizes = dict(img_size=8, patch_size=4, in_chans=1, embed_dim=8, depth=1, num_heads=1, num_classes=task.classes)
    return timm.models.VisionTransformer(attn_drop_rate=0.5, **sizes)
""" + HOOK.format("models", "dict(classic=Classic, borrowed=vit)")


def test_view_lazy_layers_and_reassigned_buffers(tiny):
    Path("ordinary.py").write_text(ORDINARY)
    runs = run_sweep(tiny(model="classic", sweep={"seeds": 1}), plugins=["ordinary.py"], keep_weights=True)
    assert runs[0]["final"] > 50 and load_model(runs[0]["folder"], ["ordinary.py"]).calls == 20


def test_a_borrowed_transformer_is_stacked_and_its_attention_follows_the_schedule(tiny):
    Path("ordinary.py").write_text(ORDINARY)
    plan = plan_sweep([tiny(model="borrowed")], plugins=["ordinary.py"], device="cpu")
    assert not any(run.network.survey.convolutional or run.network.survey.needs_host for run in plan.runs)
    assert {run.network.groups["blocks.0.attn.attn_drop"] for run in plan.runs} == {0.5}
    assert len({run.record.result.curves.loss[-1] for run in finish_sweep(plan)}) == 8


@pytest.mark.parametrize(
    ("line", "retain", "message"),
    [
        ("x = self.first(inputs.flatten(1))", {}, "does not use what its dropout returns"),
        ("pass", {"idle": 0.5}, "never calls the dropout that 'idle' names"),
    ],
)
def test_dropout_that_cannot_matter_is_refused(cdrop, tiny, line, retain, message):
    said = cdrop("sweep", tiny(model="net", retain=retain), "--plugin", model_plugin(line), status=2).stderr
    assert message in " ".join(said.split())


def test_a_model_whose_dropout_is_never_called_is_refused_unless_nothing_is_scheduled(cdrop, tiny):
    (plugin := model_plugin()).write_text(plugin.read_text().replace("self.drop(", "("))
    said = cdrop("sweep", tiny(model="net"), "--plugin", plugin, status=2).stderr
    assert "never calls its dropout (drop, idle)" in " ".join(said.split())
    cdrop("train", tiny(model="net", schedule="none"), "--plugin", plugin)


@pytest.mark.parametrize(
    "line",
    [
        "x = nn.Dropout(0.5)(x)",
        "x = F.dropout(x, 0.5)",
        "x = F.scaled_dot_product_attention(*[x.view(-1, 1, 4, 4)] * 3, dropout_p=0.5).flatten(1)",
    ],
)
def test_a_loaded_model_is_the_one_that_was_scored_even_if_its_dropout_ignores_eval_mode(tiny, line):
    plugins = [model_plugin(line)]
    (run,) = run_sweep(tiny(model="net", sweep={"seeds": 1, "schedules": ["none"]}), plugins=plugins, keep_weights=True)
    _, _, test = split(DIGITS.labels, None, Sampling(train_size=300, test_size=200))
    model, images = load_model(run["folder"], plugins), torch.tensor(DIGITS.images[test])[:, None] / 255
    assert 100 * (model(images).argmax(1).numpy() == DIGITS.labels[test]).mean() == pytest.approx(run["final"])
    assert torch.equal(copy.deepcopy(model)(images), model(images))
    assert not torch.equal(model.train()(images), model(images))


def test_an_ordinary_model_is_loaded_as_a_plain_module(tiny):
    plugins = [model_plugin("x = F.dropout(x, 0.5, self.training)")]
    (run,) = run_sweep(tiny(model="net", sweep={"seeds": 1, "schedules": ["none"]}), plugins=plugins, keep_weights=True)
    assert not any("forward" in vars(module) for module in load_model(run["folder"], plugins).modules())
