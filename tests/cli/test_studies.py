"""`cdrop list runs` and `cdrop remove`."""

import json
import re
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from cdrop_cli import load_results
from cdrop_cli.base.errors import InputError
from cdrop_cli.cli import app
from cdrop_cli.store.folder import RunFolder
from cdrop_cli.store.removal import carry_out, plan_removal
from cdrop_cli.store.searches import JOURNAL, SEARCHES
from tests.made_up import ROOT

FIXTURES, RUNS = ROOT / "tests/store", Path("runs")


@pytest.fixture(scope="module")
def trained_once():
    return {}


@pytest.fixture
def studies(cdrop, tiny, trained_once, tmp_path_factory):
    """`first` has none and constant, `second` has constant and anti: three runs, of which they share one."""
    if not trained_once:
        trained_once["out"] = out = tmp_path_factory.mktemp("studies")
        cdrop("sweep", tiny("first", sweep={"seeds": 1, "schedules": ["none", "constant"]}), "--out", out)
        second = tiny("second", sweep={"seeds": 1, "schedules": ["constant", "anti"]})
        cdrop("sweep", second, "--out", out, "--keep-weights")
    shutil.copytree(trained_once["out"], RUNS)
    return {run["schedule"]: Path(run["folder"]) for run in load_results()}


def listed(cdrop, *options):
    lines = (re.split(r"\s{2,}", line.strip()) for line in cdrop("list", "runs", *options).stdout.splitlines()[2:])
    return {line[0]: line[1:] for line in lines if len(line) == 6}


def contents(folder=RUNS):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.name != ".lock"}


def add_search(run, recipe, finished):
    search = RUNS / SEARCHES / f"of-{recipe}"
    shutil.copytree(run, search / run.name)
    (search / JOURNAL).write_text(json.dumps({"recipe": recipe, "finished": finished}))
    return search


def test_the_list_has_each_studys_state_counts_models_and_size(cdrop, studies):
    shown = listed(cdrop)
    assert list(shown) == ["second", "first"]
    assert shown["first"][:3] == ["done", "2 done (1 shared)", "1 kept"] and shown["second"][2] == "2 kept"
    size = sum(len(content) for name in ("none", "constant") for content in contents(studies[name]).values())
    assert shown["first"][3] == f"{size / 1000:.1f} kB"
    with RunFolder(studies["anti"]).held():
        assert [line[0] for line in listed(cdrop).values()] == ["running", "done"]


@pytest.mark.parametrize(
    ("fixture", "state"),
    [("format-1", "done"), ("format-1-unfinished", "unfinished"), ("format-1-diverged", "diverged")],
)
def test_runs_of_format_1_are_listed_untouched_and_can_be_removed(cdrop, fixture, state):
    shutil.copytree(FIXTURES / fixture, "old")
    before = sorted(Path("old").rglob("*"))
    ((name, line),) = listed(cdrop, "--out=old").items()
    assert line[0] == state and sorted(Path("old").rglob("*")) == before
    assert "--out old" in cdrop("list", "runs", "--out=.").stdout
    cdrop("remove", name, "--out=old", "--yes")
    assert [path.name for path in Path("old").iterdir()] in ([], [".lock"])


def test_listing_nothing_makes_no_folder(cdrop):
    assert "holds no runs" in cdrop("list", "runs").stdout and not RUNS.exists()


def test_a_shared_run_stays_whole_for_the_other_study(cdrop, studies):
    before = [run for run in load_results() if run["recipe"] == "second"]
    assert "1 run shared with second" in cdrop("remove", "first.yaml", "--yes").stderr
    assert load_results() == before and not studies["none"].exists()
    cdrop("remove", "second", "--yes")
    assert not contents() and not listed(cdrop)


@pytest.mark.parametrize(("answer", "status"), [("", 2), ("\n", 1), ("no\n", 1), ("y\n", 0)])
def test_only_a_yes_removes(studies, answer, status):
    before = contents()
    result = CliRunner().invoke(app, ["remove", "first"], input=answer)
    assert result.exit_code == status and "Remove first (1 run, " in result.stderr
    assert (contents() == before) == bool(status) and ("--yes" in result.stderr) == (not answer)


def test_one_run_goes_by_its_folder_or_its_name(cdrop, studies):
    assert "belongs to first and second" in cdrop("remove", studies["constant"], "--yes").stderr
    cdrop("remove", studies["anti"].name, "--yes")
    assert [run["schedule"] for run in load_results()] == ["none"]


def test_nothing_is_removed_while_its_study_trains(cdrop, studies):
    before, agreed = contents(), plan_removal("first", RUNS)
    with RunFolder(studies["constant"]).held():
        for name in ("first", studies["none"]):
            assert "another command is training" in cdrop("remove", name, "--yes", status=2).stderr
        with pytest.raises(InputError, match="another command"):
            carry_out(agreed, "first", RUNS)
    assert contents() == before


def test_no_more_is_removed_than_was_agreed_to(cdrop, studies):
    agreed = plan_removal("first", RUNS)
    cdrop("remove", "second", "--yes")
    with pytest.raises(InputError, match="has changed"):
        carry_out(agreed, "first", RUNS)
    assert len(load_results()) == 2


def test_links_are_not_followed_and_other_files_stay(cdrop, studies):
    Path("elsewhere").mkdir()
    for path in (studies["constant"], studies["anti"] / "weights.safetensors"):
        path.symlink_to(path.rename(Path("elsewhere", path.name)).absolute())
    (RUNS / SEARCHES).mkdir()
    search = add_search(studies["none"], "second", True)
    search.symlink_to(search.rename("elsewhere/search").absolute())
    (studies["anti"] / "notes.txt").write_text("mine")
    before = contents(Path("elsewhere"))
    assert "2 folders behind a link" in cdrop("remove", "second", "--yes").stderr
    assert "is a link" in cdrop("remove", studies["constant"], "--yes", status=2).stderr
    assert contents(Path("elsewhere")) == before
    assert [file.name for file in studies["anti"].iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("name", ["", ".", "..", "runs", "runs/1", "1", "elsewhere/first", "frist"])
def test_what_is_neither_a_study_nor_a_run_is_refused(cdrop, studies, name):
    (RUNS / "1").mkdir()
    (RUNS / "1/run.json").write_text('{"from": "another tool"}')
    before = contents()
    assert "unknown study" in cdrop("remove", name, "--yes", status=2).stderr and contents() == before


def test_damaged_runs_are_listed_and_removed(cdrop, studies):
    (studies["none"] / "run.json").write_text("{")
    (studies["anti"] / "roles.json").write_text("")
    states = {name: line[0] for name, line in listed(cdrop).items()}
    assert states == {"first": "damaged", "second": "done", studies["anti"].name: "damaged"}
    for name in states:
        cdrop("remove", name, "--yes")
    assert not contents()


def test_a_later_releases_run_is_left_alone(cdrop, studies):
    record = studies["none"] / "run.json"
    record.write_bytes(record.read_bytes().replace(b'"format": 2', b'"format": 99', 1))
    before = contents()
    assert "later release" in cdrop("remove", "first", "--yes", status=2).stderr and contents() == before


def test_searches_belong_to_their_study(cdrop, studies):
    size = listed(cdrop)["first"][3]
    own, other = add_search(studies["none"], "first", False), add_search(studies["none"], "third", True)
    shown = listed(cdrop)
    assert shown["first"][:2] == ["unfinished", "2 done (1 shared), 1 unfinished search"] and shown["first"][3] != size
    assert shown["third"][:2] == ["done", "1 search"]
    (own / "between rounds").mkdir()
    (own / "between rounds/.lock").touch()
    for held in (own, own / studies["none"].name):
        with RunFolder(held).held():
            assert listed(cdrop)["first"][0] == "running"
            cdrop("remove", "first", "--yes", status=2)
    cdrop("remove", "first", "--yes")
    assert not own.exists() and (other / JOURNAL).exists()
    (other / JOURNAL).write_text("[")
    assert listed(cdrop)[".searches/of-third"][0] == "damaged"
    cdrop("remove", ".searches/of-third", "--yes")
    assert not (RUNS / SEARCHES).exists()
