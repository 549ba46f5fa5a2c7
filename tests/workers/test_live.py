"""Live curves: the hook, and TensorBoard as its user."""

import json
import signal
import sys
from pathlib import Path, PurePosixPath, PureWindowsPath

import pytest
from distributed import LocalCluster
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from cdrop_cli import load_results, run_sweep, run_tune
from cdrop_cli.store.folder import RunFolder
from cdrop_cli.workers import dispatch, job
from cdrop_cli.workers.live.names import as_folder_name
from tests.made_up import ROOT
from tests.workers.test_cluster import HERE_ONLY

TWO = {"sweep.schedules": ["none", "curriculum"], "sweep.seeds": 1, "dataset.val_size": 50}
HOOK = """
import json, os, signal, sys
from contextlib import contextmanager
from pathlib import Path
from cdrop_cli import hookimpl

def tell(*what):
    with open("heard", "a") as file:
        print(json.dumps(what), file=file)

@hookimpl
@contextmanager
def cdrop_curves(run):
    def write(step, values):
        {on_write}
    {on_open}
    yield write
    {on_close}
"""


def hook(on_open="pass", on_write="pass", on_close="pass"):
    Path("hook.py").write_text(HOOK.format(on_open=on_open, on_write=on_write, on_close=on_close))
    return ["hook.py"]


def written(folder="curves"):
    """By run and tag, every point in the files, with nothing purged."""
    runs = {}
    for file in sorted(Path(folder).rglob("*tfevents*")):
        tags = runs.setdefault(file.parent.relative_to(folder).as_posix(), {})
        for event in LegacyEventFileLoader(str(file)).Load():
            for value in event.summary.value:
                tags.setdefault(value.tag, []).append((event.step, value.simple_value))
    return runs


def stored(out="runs"):
    runs = {}
    for run in load_results(out):
        folder = Path(run["folder"])
        curves = RunFolder(folder).record().result.curves
        tags = {"loss/train": "loss", "loss/val": "val_loss", "accuracy/val": "val", "accuracy/test": "test"}
        runs[f"{run['recipe']}/{run['schedule']}/seed{run['seed']}-{folder.name[:8]}"] = {
            tag: [(step, pytest.approx(value)) for step, value in zip(curves.step, getattr(curves, name), strict=True)]
            for tag, name in tags.items()
        }
    return runs


def test_tensorboard_has_the_stored_curves_once_whether_or_not_they_were_trained_now(cdrop, tiny):
    cdrop("train", tiny(), "--set=dataset.val_size=50", "--tensorboard=curves")
    assert len(written()) == 1 and written() == stored()
    run_sweep(tiny(), TWO, tensorboard="curves")
    run_sweep(tiny(), TWO, tensorboard="later")
    assert len(written()) == 2 and written() == written("later") == stored()


def test_curves_are_live_and_a_resumed_run_has_one(cdrop, tiny, monkeypatch):
    monkeypatch.setattr(job, "PROGRESS_SECONDS", 0)
    plugins = hook(on_write="step == 20 and os.kill(os.getpid(), signal.SIGINT)")
    command = ["train", tiny(), "--set=dataset.val_size=50", "--set=train.steps=50", "--tensorboard=curves"]
    cdrop(*command, "--plugin", *plugins, status=128 + signal.SIGINT)
    assert [[step for step, _ in tags["loss/train"]] for tags in written().values()] == [[10, 20]]
    assert "Resuming from step" in cdrop(*command).stderr and written() == stored()


def test_evaluations_that_come_twice_or_never_are_passed_on_once(tiny, monkeypatch):
    send = dispatch.Dispatcher.send

    def unreliably(dispatcher, event):
        first = [point for point in event.evaluations if point[1] == 10]
        send(dispatcher, event._replace(evaluations=first + first))

    monkeypatch.setattr(dispatch.Dispatcher, "send", unreliably)
    plugins = hook("tell(run.schedule, 'open')", "tell(run.schedule, step)", "tell(run.schedule, 'close')")
    for _ in range(2):  # the second finds its runs finished
        run_sweep(tiny(), TWO, plugins=plugins)
    heard = [json.loads(line) for line in Path("heard").read_text().splitlines()]
    for schedule in TWO["sweep.schedules"]:
        assert [what for name, what in heard if name == schedule] == ["open", 10, 20, "close"]


@pytest.mark.parametrize("fault", [{"on_open": "1 / 0"}, {"on_write": "sys.exit(3)"}, {"on_close": "1 / 0"}])
def test_a_hook_that_raises_costs_neither_training_nor_other_curves(tiny, caplog, fault):
    runs = run_sweep(tiny(), TWO, plugins=hook(**fault), tensorboard="curves")
    assert [run["status"] for run in runs] == ["done", "done"] and written() == stored()
    assert caplog.text.count("The curves of hook.py") == 1


def test_a_cluster_gives_the_same_curves(tiny):
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, protocol="tcp://", **HERE_ONLY) as cluster:
        run_sweep(tiny(), TWO, cluster=cluster.scheduler_address, tensorboard="curves")
    assert len(written()) == 2 and written() == stored()


def test_a_searchs_runs_are_set_apart_and_have_no_test_curve(tiny):
    run_tune(tiny(), runs=4, tensorboard="curves")
    assert {("/search/" in name, "accuracy/test" in tags) for name, tags in written().items()} == {
        (True, False),
        (False, True),
    }
    assert any("/search/constant/retain.input=0.8,retain.fc=0.5/" in name for name in written())


def test_the_plugin_in_the_docs_keeps_a_logbook(tiny):
    page = (ROOT / "docs/plugins.md").read_text("utf-8")
    Path("logbook.py").write_text(page.partition("# file: logbook.py")[2].partition("```")[0])
    run, _ = run_sweep(tiny(), TWO, plugins=["logbook.py"])
    (book,) = Path("logbook/tiny/none").iterdir()
    _, last = map(json.loads, book.read_text().splitlines())
    assert (last["step"], last["test"], last["val"]) == (20, run["final"], run["final-val"])


def test_no_evaluation_is_sent_when_nobody_listens(tiny, monkeypatch):
    kinds = set()
    monkeypatch.setattr(dispatch.Dispatcher, "send", lambda _, event: kinds.add(event.kind))
    run_sweep(tiny(), TWO)
    assert kinds == {"progress"}


def test_names_show_the_cell_but_not_an_axis_that_a_run_spans(tiny):
    grid = {"sweep.grid.retain.fc": [0.9, 0.75], "sweep.grid.optimizer.lr": [0.01]}
    run_sweep(tiny("my: digits"), TWO | grid, tensorboard="curves")
    assert sorted(name.rpartition("/")[0] for name in written()) == [
        "my_digits/curriculum/retain.fc=0.75,lr=0.01",
        "my_digits/curriculum/retain.fc=0.9,lr=0.01",
        "my_digits/none/lr=0.01",
    ]


def test_a_functions_log_and_result_are_its_curves():
    def fit(trial):
        trial.log(1, loss=2)
        trial.log(1, val=3, rate=4)
        return {"test": 5}

    run_sweep(fit, {"sweep.schedules": ["none"], "sweep.seeds": 1}, tensorboard="curves")
    (tags,) = written().values()
    assert tags == {"loss/train": [(1, 2)], "score/val": [(1, 3)], "rate": [(1, 4)], "score/test": [(1, 5)]}


@given(st.text(max_size=300) | st.sampled_from(["..", "../..", "/etc", "C:\\x", "nul", "a.", "𐐀" * 99]))
def test_any_text_is_one_visible_folder(text):
    name = as_folder_name(text)
    assert PurePosixPath(name).parts == PureWindowsPath(name).parts == (name,)
    assert name == name.strip(". ") and name.isprintable() and name != "nul" and len(name.encode()) <= 255


def test_what_keeps_tensorboard_from_working_is_said_before_anything_is_written(cdrop, tiny, monkeypatch):
    assert "tiny.yaml is a file" in cdrop("train", tiny(), "--tensorboard=tiny.yaml/curves", status=2).stderr
    monkeypatch.setitem(sys.modules, "tensorboard.compat.proto.event_pb2", None)
    monkeypatch.delitem(sys.modules, "cdrop_cli.workers.live.tensorboard")
    assert "needs the tensorboard extra" in cdrop("sweep", tiny(), "--tensorboard=curves", status=2).stderr
    assert not Path("runs").exists()
