import gc
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from cdrop_cli import load_results, run_sweep
from cdrop_cli.api import plan_sweep
from cdrop_cli.engine.machine import Machine
from cdrop_cli.engine.pack import Pack
from cdrop_cli.engine.weights import Weights
from cdrop_cli.study.packing import plan_packs, width
from tests.made_up import noise


def ids(recipe, *overrides):
    return {run.id for run in plan_sweep([recipe], overrides).runs}


def test_repeating_a_sweep_trains_only_what_is_missing(cdrop, tiny):
    first = cdrop("sweep", tiny())
    again = cdrop("sweep", tiny())
    assert "Nothing to train" in again.stderr and again.stdout == first.stdout
    assert "4 runs to train (8 more already stored)" in cdrop("sweep", tiny(), "--set=sweep.seeds=3").stderr
    assert len(load_results()) == 12


@pytest.mark.parametrize(
    "change",
    [
        "model.width=17",
        "model.init=glorot-normal",
        "optimizer.lr=0.02",
        "optimizer.warmup=2",
        "optimizer.clip=1",
        "train.label_smoothing=0.1",
        "train.steps=21",
        "train.batch_size=16",
        "train.eval_every=5",
        "train.precision=auto",
        "dataset.split_seed=1",
        "dataset.label_noise=0.1",
        "augment=flip",
        "normalize=true",
    ],
)
def test_what_decides_a_result_decides_its_identity(tiny, change):
    assert ids(tiny()).isdisjoint(ids(tiny(), change))


def test_nothing_else_does(tiny):
    same = ["train.checkpoint_seconds=5", "report.metric=top10", "train.eval_every=50%", "retain.fc=0.5"]
    assert ids(tiny()) == ids(tiny("renamed"), *same)
    np.savez("a.npz", x_train=noise(80, 4, 4), y_train=np.arange(80) % 2)
    shutil.copy("a.npz", "moved.npz")
    assert ids(tiny(dataset={"name": "npz", "path": "a.npz"})) == ids(
        tiny(dataset={"name": "npz", "path": "moved.npz"})
    )


def test_rows_that_differ_in_retain_or_size_rule_share_the_runs_without_dropout(cdrop, tiny):
    recipe = tiny(sweep={"seeds": 2, "grid": {"retain.fc": [0.5, 0.8], "model.size_rule": ["n", "n-theta"]}})
    report = json.loads(cdrop("sweep", recipe, "--format=json").stdout)
    assert len(report["runs"]) == 2 + 4 * 3 * 2
    assert len({tuple(row["arms"][0]["runs"]) for row in report["rows"]}) == 1


def test_a_changed_recipe_gets_a_row_of_its_own(cdrop, tiny):
    for steps in (20, 30):
        cdrop("sweep", tiny(), f"--set=train.steps={steps}")
    shown = cdrop("report").stdout
    assert "steps=20" in shown and "steps=30" in shown and "; 2 seeds" in shown


def test_asking_for_weights_trains_again_and_changes_no_result(cdrop, tiny):
    results = run_sweep(tiny())
    assert not list(Path().rglob("weights.safetensors"))
    assert "1 run to train" in cdrop("train", tiny()).stderr
    assert "Nothing to train" in cdrop("train", tiny()).stderr
    assert "7 runs to train" in cdrop("sweep", tiny(), "--keep-weights").stderr
    assert len(list(Path().rglob("weights.safetensors"))) == 8 and load_results() == results


def packs_on(machine, recipe, *overrides):
    runs = plan_sweep([recipe], overrides).runs
    return plan_packs(runs, {run.id for run in runs}, {}, machine)


def test_the_engine_chooses_how_to_pack(tiny):
    cpu, gpus = Machine("cpu", ("cpu",) * 4, 64 << 30, True), Machine("cuda", ("cuda:0", "cuda:1"), 64 << 30, True)
    mixed = tiny(sweep={"seeds": 2, "grid": {"model.init": ["he-normal", "glorot-normal"], "optimizer.lr": [0.1, 0.2]}})
    assert [(len(pack.runs), pack.stacked, pack.threads) for pack in packs_on(cpu, mixed)] == [(8, True, 1)] * 4
    assert [len(pack.runs) for pack in packs_on(gpus, mixed)] == [16, 16]
    convolutional = tiny(model={"name": "small-cnn", "maps": [2]})
    assert [len(pack.runs) for pack in packs_on(cpu, convolutional)] == [1] * 8
    assert [(len(pack.runs), pack.stacked) for pack in packs_on(gpus, convolutional)] == [(4, False)] * 2
    assert [pack.threads for pack in packs_on(cpu, convolutional, "sweep.schedules=none")] == [2, 2]
    assert width(packs_on(cpu, convolutional), Machine("cpu", cpu.slots, 1 << 30, True)) == 1


def test_without_native_bf16_auto_means_fp32(tiny):
    for native, precision in ((False, "fp32"), (True, "bf16")):
        (pack,) = packs_on(Machine("cpu", ("cpu",), 1 << 34, native), tiny(), "train.precision=auto")
        assert pack.precision == precision


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model={depth: 50, width: 1000000}", "needs about"),
        ("retain.fcc=0.5", "did you mean 'fc'"),
        ("retain.conv=0.5", "choose from input, fc"),
        ("train.batch_size=301", "more than the 300 training images"),
        ("model=small-cnn", "too small"),
    ],
)
def test_an_impossible_sweep_is_refused_before_anything_is_written(cdrop, tiny, override, message):
    assert message in cdrop("sweep", tiny(), "--set", override, status=2).stderr
    assert not Path("runs").exists()


def test_a_dry_run_lists_runs_memory_and_time_and_writes_nothing(cdrop, tiny):
    shown = cdrop("sweep", tiny(), "--dry-run").stdout
    assert "8 runs" in shown and "1,210" in shown and "iB. Time: about 00:0" in shown
    assert not Path("runs").exists()


def test_a_notebook_may_pass_numpy_values_and_ranges(tiny):
    overrides = {"sweep.grid.model.width": np.arange(4, 6), "sweep.seeds": range(3, 4), "sweep.schedules": ("none",)}
    assert [(run["model.width"], run["seed"]) for run in run_sweep(tiny(), overrides)] == [(4, 3), (5, 3)]


def test_a_finished_pack_is_freed_at_once(tiny):
    gc.collect()
    gc.disable()
    try:
        run_sweep(tiny())
        assert not any(type(thing) in (Pack, Weights) for thing in gc.get_objects())
    finally:
        gc.enable()
