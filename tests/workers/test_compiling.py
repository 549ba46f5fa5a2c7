import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from cdrop_cli import load_results, run_sweep
from cdrop_cli.api import plan_sweep
from cdrop_cli.engine.fast.programs import programs_of
from cdrop_cli.engine.machine import Machine
from cdrop_cli.engine.pack import Pack
from cdrop_cli.study.packing import company, plan_packs
from cdrop_cli.workers import compiler, compiling, dispatch, job
from tests.engine.packs import DEVICES
from tests.workers.processes import results

GPU = Machine("cuda", ("cuda:0",), 64 << 30, True)
LINEAR = {"model": {"name": "mlp", "depth": 0}, "sweep": {"seeds": 2, "schedules": "curriculum"}}


def executions(out):
    return [json.loads(path.read_text())["result"]["execution"] for path in Path(out).glob("*/run.json")]


def packs_on(machine, recipe, *overrides):
    runs = plan_sweep([recipe], overrides, device="cpu").runs
    return plan_packs(runs, {run.id for run in runs}, {}, machine)


@pytest.mark.parametrize("device", DEVICES)
def test_a_compilation_serves_later_commands_with_other_seeds_rates_and_lengths(cdrop, tiny, monkeypatch, device):
    recipe, options = tiny(**LINEAR | {"sweep": {"seeds": 1, "schedules": "curriculum"}}), [f"--device={device}"]
    other = ["--set=sweep.seeds=[7]", "--set=optimizer.lr=0.02", "--set=train.steps=30", "--set=retain.input=0.7"]
    cdrop("sweep", recipe, *options, *other, "--out=plain")
    monkeypatch.setenv("CDROP_COMPILE", "always")
    cdrop("sweep", recipe, *options)
    monkeypatch.setattr(compiling, "Compiler", None)
    cdrop("sweep", recipe, *options, *other, "--out=later")
    captured = device == "cuda"
    assert executions("runs") == executions("later") == [{"stacked": False, "captured": captured, "compiled": True}]
    assert executions("plain") == [{"stacked": False, "captured": captured, "compiled": False}]
    ((_, ours, _),), ((_, plain, _),) = results("later").values(), results("plain").values()
    assert ours.loss == pytest.approx(plain.loss, rel=1e-4) and ours.test == pytest.approx(plain.test, abs=0.51)


@pytest.mark.skipif(not shutil.which("sh"), reason="needs a shell")
def test_without_a_compiler_one_line_says_so_and_the_runs_train_as_ever(cdrop, tiny, monkeypatch, tmp_path):
    plain = run_sweep(tiny(**LINEAR), device="cpu", out="plain")
    (failing := tmp_path / "python").write_text("#!/bin/sh\necho noise; echo 'no C++ compiler' >&2; exit 1\n")
    failing.chmod(0o755)
    monkeypatch.setenv("CDROP_COMPILE", "always")
    monkeypatch.setattr(compiler.sys, "executable", str(failing))
    notes = cdrop("sweep", tiny(**LINEAR), "--device=cpu").stderr
    assert notes.count("The step cannot be compiled, so it runs as it is (no C++ compiler).") == 1
    assert [run["final"] for run in load_results()] == [run["final"] for run in plain]
    assert not any(each["compiled"] for each in executions("runs"))


def test_a_misspelt_policy_is_refused(cdrop, tiny, monkeypatch):
    monkeypatch.setenv("CDROP_COMPILE", "alwys")
    assert "did you mean 'always'" in cdrop("sweep", tiny(), status=2).stderr


def test_a_cpu_compiles_only_long_packs_of_small_dense_networks(tiny):
    def compiles(*overrides):
        cpu = Machine("cpu", ("cpu",), 64 << 30, True)
        return compiling._repays_on_a_cpu(packs_on(cpu, tiny(), "train.eval_every=10%", *overrides)[0])

    assert compiles("train.steps=300000") and not compiles("train.steps=10000")
    assert not compiles("train.steps=300000", "model={width: 2000, depth: 2}")
    assert not compiles("train.steps=300000", "model={name: small-cnn, maps: 2}")
    full_pack = ["train.steps=80000", "train.batch_size=128", "model={width: 100, depth: 6}", "sweep.seeds=8"]
    assert compiles(*full_pack, "train.precision=bf16") and not compiles(*full_pack, "train.precision=fp32")


def test_small_packs_share_a_gpu_and_large_ones_do_not(tiny):
    grid = {"seeds": 1, "grid": {"model.width": list(range(8, 48))}}
    small = packs_on(GPU, tiny(sweep=grid))
    assert (len(small), company(small, GPU)) == (40, 32)
    assert company(small, replace(GPU, slots=("cuda:0", "cuda:1"))) == 20
    assert company(small, replace(GPU, memory=4 << 30)) == 3
    assert company([*small[:5], replace(small[5], alone=True)], GPU) == 5
    assert company(small, Machine("cpu", ("cpu",), 64 << 30, True)) == 1
    large = packs_on(GPU, tiny(model={"name": "mlp", "depth": 2}, sweep={"grid": {"model.width": [2000, 2001]}}))
    assert (len(large), company(large, GPU)) == (2, 1)


@pytest.fixture
def three_shapes(tiny, monkeypatch):
    """A CPU is made to train them in one job, as a GPU would."""
    recipe = tiny(sweep={"seeds": 1, "schedules": "constant", "grid": {"model.width": [8, 9, 10]}})
    run_sweep(recipe, out="apart", device="cpu")
    monkeypatch.setattr(dispatch, "company", lambda queue, _: 1 if queue[0].alone else len(queue))
    return recipe


def test_packs_in_one_job_end_as_they_would_apart(three_shapes, monkeypatch):
    step, order = Pack.step, []
    monkeypatch.setattr(Pack, "step", lambda pack, count: (order.append(pack.steps_done), step(pack, count)))
    run_sweep(three_shapes, device="cpu")
    assert order[:6] == [0, 0, 0, 1, 1, 1] and results("runs") == results("apart")


def test_a_fault_in_a_shared_job_fails_only_the_pack_that_has_it(three_shapes, monkeypatch):
    step = Pack.step

    def faulty(pack, count):
        if pack.survey.parameters == 65 * 9 + 10 * 10:
            raise torch.OutOfMemoryError("out of memory")
        step(pack, count)

    monkeypatch.setattr(Pack, "step", faulty)
    assert [run["status"] for run in run_sweep(three_shapes, device="cpu")] == ["done", "failed", "done"]


@pytest.mark.parametrize("repays", [False, True])
def test_beside_the_training_a_pack_moves_to_its_programs_if_they_will_repay(tiny, monkeypatch, tmp_path, repays):
    """As on a GPU. Tracing stands in for the compiler, which is done once step 7 is."""
    run_sweep(tiny(**LINEAR), device="cpu", out="plain")
    graphs, moved_at, adopt = {}, [], compiling.adopt

    class Tracer:
        fault, paths, close = None, (), staticmethod(lambda: None)

        def __init__(self, orders, *_):
            self.orders = orders

        @property
        def is_running(self):
            if packs[-1].steps_done < 7:
                return True
            for order in self.orders:
                with (lane := packs[-1].lanes[order.lane]).leaving_no_trace():
                    graphs[order.path] = programs_of(lane)[order.program].trace()
                order.path.parent.mkdir(exist_ok=True), order.path.touch()
            return False

    packs = []
    monkeypatch.setenv("CDROP_CACHE", str(tmp_path))
    monkeypatch.setattr(job, "PROGRESS_SECONDS", 0)
    monkeypatch.setattr(compiling.Compilation, "_may_compile", lambda _, pack: not packs.append(pack))
    monkeypatch.setattr(compiling.Compilation, "_seconds_left", lambda _: 1000 if repays else 5)
    replacements = {"Compiler": Tracer, "load_program": graphs.get, "_TIMING_SECONDS": 0, "_programs": {}}
    replacements["adopt"] = lambda pack, programs: (moved_at.append(pack.steps_done), adopt(pack, programs))
    for name, value in replacements.items():
        monkeypatch.setattr(compiling, name, value)
    run_sweep(tiny(**LINEAR), device="cpu")
    assert moved_at[:1] == ([7] if repays else []) and {each["compiled"] for each in executions("runs")} == {repays}
    for (_, ours, _), (_, plain, _) in zip(results("runs").values(), results("plain").values(), strict=True):
        assert ours.loss == pytest.approx(plain.loss, rel=1e-4)
