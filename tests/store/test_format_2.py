"""The folder beside this file must never be made again: every later release has to read it as it is."""

import shutil
from pathlib import Path

import pytest

from cdrop_cli import load_results
from tests.store.scoring import scores_by_hand, scores_of

FORMAT_2 = Path(__file__).with_name("format-2")
FINISHED = FORMAT_2 / "8bf85c308bda06ce"


def test_runs_of_format_2_open_whole(cdrop):
    runs = {
        run["retain.fc"]: (run["status"], run["steps"], run.get("test-at-best-val")) for run in load_results(FORMAT_2)
    }
    assert runs == {0.7: ("partial", 13, None), 0.9: ("done", 20, 42.5)}
    scores = scores_of(FINISHED)
    assert scores.score.mean() == pytest.approx(42.5)
    assert (scores.score == scores_by_hand(FINISHED, scores.example)).all()
    for form in ("table", "json", "html"):
        assert "42.5" in cdrop("report", FORMAT_2, "--format", form).stdout


def test_their_sweep_resumes(cdrop, tiny):
    shutil.copytree(FORMAT_2, "runs")
    recipe = tiny("v2", sweep={"seeds": 1, "schedules": "curriculum", "grid": {"retain.fc": [0.7, 0.9]}})
    said = cdrop("sweep", recipe, "--set=model.width=8", "--set=dataset.val_size=100", "--device=cpu").stderr
    assert "1 run to train" in said and "Resuming from step 13" in said
    assert [run["status"] for run in load_results()] == ["done", "done"]
