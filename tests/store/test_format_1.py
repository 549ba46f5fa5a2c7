"""Sweeping on in folders that release 0.1.0 made. Those beside this file must never be made again."""

import json
import shutil
from pathlib import Path

import pytest

from cdrop_cli import load_model, load_results, run_sweep
from cdrop_cli.store.folder import find_runs

VALIDATED = {"name": "digits", "train_size": 300, "test_size": 200, "val_size": 100}
GRID = {"seeds": 1, "schedules": "constant", "grid": {"retain.fc": [0.7, 0.9]}}
RECIPES = {
    "unfinished": ("stopped", {"sweep": GRID}),
    "validated": ("validated", {"dataset": VALIDATED, "sweep": {"seeds": 1, "schedules": "constant"}}),
    "grid": ("finished", {"dataset": VALIDATED, "sweep": GRID | {"schedules": ["none", "constant"]}}),
    "diverged": ("diverged", {"optimizer": {"name": "sgd", "lr": 1e29}, "sweep": {"seeds": 1, "schedules": "none"}}),
}


@pytest.fixture
def left_by_the_release(tiny):
    """Copy one of the folders to `runs`, and write the recipe that made it."""

    def copy(kind):
        shutil.copytree(Path(__file__).with_name(f"format-1-{kind}"), "runs")
        name, sections = RECIPES[kind]
        return tiny(name, model={"name": "mlp", "depth": 1, "width": 4}, **sections)

    return copy


def contents(*folders):
    return {path: path.read_bytes() for folder in folders for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("kind", RECIPES)
def test_a_report_opens_them_and_writes_nothing(cdrop, left_by_the_release, kind):
    left_by_the_release(kind)
    before = contents("runs")
    for form in ("table", "html"):
        assert "damaged" not in cdrop("report", "--format", form).output
    assert len(json.loads(cdrop("report", "--format=json").stdout)["runs"]) == len(list(Path("runs").iterdir()))
    assert contents("runs") == before


@pytest.mark.parametrize(("kind", "said"), [("unfinished", "Resuming from step 13"), ("validated", "start again")])
def test_an_unfinished_sweep_ends_as_an_unbroken_one(cdrop, left_by_the_release, kind, said):
    """With a validation split, the checkpoint lacks the scores of the best evaluation so far."""
    recipe = left_by_the_release(kind)
    assert {(run["status"], run["steps"]) for run in load_results()} == {("partial", 13)}
    assert said in cdrop("sweep", recipe, "--device=cpu").stderr
    run_sweep(recipe, out="unbroken", device="cpu")
    for resumed, unbroken in zip(find_runs(Path("runs")), find_runs(Path("unbroken")), strict=True):
        ours, theirs = resumed.record(), unbroken.record()
        assert (ours.id, ours.format, len(resumed.roles())) == (theirs.id, 2, 1)
        # The first 13 steps were rounded by another processor.
        assert ours.result.curves.loss == pytest.approx(theirs.result.curves.loss, rel=1e-4)
        assert (resumed.scores(ours).score != unbroken.scores(theirs).score).sum() <= 1
    assert not list(Path("runs").rglob("checkpoint-*"))


@pytest.mark.parametrize("kind", ["grid", "diverged"])
def test_finished_runs_stay_as_they_are_and_get_successors_once(left_by_the_release, kind):
    recipe = left_by_the_release(kind)
    old = sorted(Path("runs").iterdir())
    before = contents(*old)
    new = run_sweep(recipe, keep_weights=True, device="cpu")
    assert {run["folder"] for run in new} == {f"{folder}-2" for folder in old}
    assert len(load_results()) == 2 * len(new) and contents(*old) == before

    records = [path.read_bytes() for path in sorted(Path("runs").rglob("run.json"))]
    assert run_sweep(recipe, keep_weights=True) == new
    assert [path.read_bytes() for path in sorted(Path("runs").rglob("run.json"))] == records
    for folder in old:
        shutil.rmtree(folder)
    assert run_sweep(recipe) == new


def test_train_leaves_them_alone_too(cdrop, left_by_the_release):
    recipe = left_by_the_release("grid")
    before = contents(*(old := list(Path("runs").iterdir())))
    folder = cdrop("train", recipe, "--set=schedule=none").stdout.split()[-1]
    assert Path(folder.removesuffix("-2")) in old and load_model(folder).classes
    assert contents(*old) == before


def test_a_grid_of_theirs_can_be_tuned_over(cdrop, left_by_the_release):
    left_by_the_release("grid")
    assert len({role.grid for folder in find_runs(Path("runs")) for role in folder.roles()}) == 1
    assert "2 cells" in cdrop("report", "--tuned").stdout
