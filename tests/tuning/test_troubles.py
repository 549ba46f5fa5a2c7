"""Searches that meet something other than a well-behaved training."""

import json
import time
from pathlib import Path

import pytest

from cdrop_cli import run_tune
from cdrop_cli.base.errors import InputError
from cdrop_cli.workers import crew
from tests.made_up import houses

FUNCTION = """
from pathlib import Path
import numpy as np, torch
def run(trial):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout(0.5))
    dropout = trial.scheduler(model, total_steps=5)
    for step in range(5):
        model(torch.ones(1, 2))
        dropout.step()
    name, val, test = trial.schedule.name, 0.5, 0.5
    {line}
    return dict(val=val + np.random.normal(0, 0.001), test=test + np.random.normal(0, 0.001))
"""
PLUGIN = """
from torch import nn
from cdrop_cli import hookimpl
@hookimpl
def cdrop_models():
    return {
        "plain": lambda task: nn.Sequential(nn.Flatten(), nn.Linear(64, 10)),
        "numbered": lambda task: nn.Sequential(nn.Flatten(), nn.Dropout(0.1), nn.Linear(64, 10)),
    }
@hookimpl
def cdrop_schedules():
    return {"saw": lambda teeth=4: lambda step, horizon: step * teeth / horizon.steps % 1}
"""
SECOND_SEARCH_SEED = 1_000_001


@pytest.fixture(autouse=True)
def without_worker_processes(monkeypatch):
    monkeypatch.setattr(crew, "_WORTH_A_PROCESS_SECONDS", float("inf"))


def function_with(line):
    Path("mine.py").write_text(FUNCTION.format(line=line))
    return {"function": "mine.py", "sweep": {"seeds": 3}}


def first_scores(found):
    return [candidate["scores"][0] for candidate in found["search"]["candidates"]]


def test_no_dropout_is_not_called_confirmed_where_test_prefers_the_schedule():
    line = "val += name == 'none'; test += {'none': 0, 'constant': -0.1}.get(name, 0.1)"
    answer = run_tune(function_with(line), runs=2)["answer"]
    assert answer["schedule"] == "none" and "Test disagrees, and prefers curriculum" in answer["text"]


def test_a_finalist_that_finished_one_seed_is_not_chosen():
    line = "assert name == 'none' or trial.seed not in (1, 2); val += name != 'none'"
    assert run_tune(function_with(line), runs=2)["answer"]["schedule"] == "none"


def test_a_change_to_a_file_that_the_function_reads_starts_the_search_again():
    recipe = function_with("val = float(Path('level.txt').read_text())")
    for level in (1, 2):
        Path("level.txt").write_text(str(level))
        time.sleep(0.05)  # a file as new as the run is taken to be the run's own
        assert first_scores(run_tune(recipe, runs=2)) == pytest.approx([level] * 2, abs=0.01)


def test_a_race_that_fails_whole_rules_nobody_out():
    recipe = function_with(f"assert trial.seed != {SECOND_SEARCH_SEED} or Path('mended').exists(), 'disk full'")
    with pytest.raises(InputError, match=r"tries it again.*disk full"):
        run_tune(recipe, runs=10)
    Path("mended").touch()
    assert all(None not in candidate["scores"] for candidate in run_tune(recipe, runs=10)["search"]["candidates"])


def test_a_search_whose_every_candidate_diverges_says_so():
    # Two rates a side get through their first seed, and so both are raced.
    line = f"val = np.nan if trial.seed == {SECOND_SEARCH_SEED} or trial.schedule.retain['*'] < 0.8 else val"
    with pytest.raises(InputError, match="every candidate diverged"):
        run_tune(function_with(line), runs=10)


def test_no_weights_are_promised_if_the_choice_does_not_train_again():
    with pytest.raises(InputError, match="left no weights"):
        run_tune(function_with("trial.seed or Path(name).touch(exist_ok=False)"), runs=2)


def test_a_small_table_with_a_test_file_is_tested_on_all_of_it(cdrop):
    rows = houses(260)
    rows[:200].to_csv("train.csv", index=False)
    rows[200:].to_csv("test.csv", index=False)
    settings = ["--set=dataset.test_path=test.csv", "--set=train.epochs=1", "--set=sweep.seeds=2"]
    shown = cdrop("tune", "train.csv", "--target=price", "--runs=2", "--format=json", *settings)
    record = json.loads(Path(json.loads(shown.stdout)["answer"]["folder"], "run.json").read_text())
    assert "in place of folds" in shown.stderr and record["data"]["test"] == 60


def test_a_model_without_dropout_is_refused(cdrop, tiny):
    Path("mine.py").write_text(PLUGIN)
    assert "plain uses no dropout" in cdrop("tune", tiny(model="plain"), "--plugin=mine.py", status=2).stderr


def test_a_plugins_schedule_is_tried_in_each_listed_setting_and_numbered_layers_are_quoted(cdrop, tiny):
    Path("mine.py").write_text(PLUGIN)
    sweep = {"seeds": 2, "schedules": [{"name": "saw", "teeth": teeth} for teeth in (2, 3)]}
    shown = cdrop("tune", tiny(model="numbered", sweep=sweep), "--plugin=mine.py", "--runs=26", "--format=json")
    candidates = json.loads(shown.stdout)["search"]["candidates"]
    assert {each["options"]["teeth"] for each in candidates if each["schedule"] == "saw"} == {2, 3}
    assert "keeping '1' 0.9" in shown.stderr


def test_a_functions_test_score_cannot_rule_out_a_candidate():
    recipe = function_with("test = float('nan') if trial.seed > 100 else test")
    assert first_scores(run_tune(recipe, runs=2)) == pytest.approx([0.5] * 2, abs=0.01)


def test_a_timm_model_is_searched_on_its_dropout_as_well_as_its_stochastic_depth(cdrop, tiny):
    recipe = tiny(model={"name": "timm", "architecture": "test_resnet"})
    assert "rates of all sites and path" in cdrop("tune", recipe, "--dry-run").stdout
