"""A recipe's name stands for its kept model."""

import logging
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
from PIL import Image
from torch import nn

import cdrop_cli
from cdrop_cli import InputError, load_model, load_results, run_sweep, run_tune
from cdrop_cli.store.folder import RunFolder

PLUGIN = """
from torch import nn
from cdrop_cli import Dropout, hookimpl

@hookimpl
def cdrop_models():
    return {"line": lambda task: nn.Sequential(nn.Flatten(), Dropout("fc", 0.9), nn.Linear(64, 10))}
"""
FUNCTION = """
from torch import nn

def run(trial):
    model = nn.Sequential(nn.Dropout(0.1), nn.Linear(2, 1))
    nn.init.constant_(model[1].bias, 7)
    trial.scheduler(model, total_steps=1)
    return {"test": 1}
"""


@pytest.fixture(autouse=True)
def image():
    Image.fromarray(np.random.default_rng(0).integers(256, size=(8, 8), dtype=np.uint8)).save("IMAGE", "PNG")


def trained(cdrop, *arguments):
    return cdrop("train", *arguments).stdout.split("Run folder: ")[1].strip()


def used(cdrop, *arguments):
    return re.search(r"Using (.*?) \(", cdrop("predict", *arguments, "IMAGE").stderr)[1]


@pytest.mark.parametrize("name", ["it's $mine", "-v1.5"])
def test_the_command_that_train_prints_uses_that_model(cdrop, tiny, name):
    Path("my plugin.py").write_text(PLUGIN)
    shown = cdrop("train", f"./{tiny(name, model='line')}", "--out=my runs", "--plugin=my plugin.py").stdout
    command, folder = re.search(r"To predict: cdrop (.*)\nRun folder: (.*)", shown).groups()
    result = cdrop(*shlex.split(command))
    assert f"Using {folder} " in result.stderr
    assert result.stdout == cdrop("predict", folder, "IMAGE", "--plugin=my plugin.py").stdout


def test_a_folder_of_runs_with_the_recipes_name_does_not_divert_that_command(cdrop, tiny):
    cdrop("train", tiny(), "--out=tiny", "--set=train.seed=1")
    command, folder = re.search(r"To predict: cdrop (.*)\nRun folder: (.*)", cdrop("train", tiny()).stdout).groups()
    assert f"Using {folder} " in cdrop(*shlex.split(command)).stderr


def test_train_prints_a_call_for_a_model_that_predict_cannot_feed(cdrop, tiny):
    Path("a.txt").write_text("".join(np.random.default_rng(0).choice(list("abc "), 3000)))
    model = {"name": "gpt", "depth": 1, "width": 8, "heads": 1}
    recipe = tiny(dataset={"name": "text", "path": "a.txt", "context": 8}, model=model, train={"steps": 1})
    call = re.search("To use it in Python: (.*)", cdrop("train", recipe, "--out=other").stdout)[1]
    assert eval(call, {"cdrop_cli": cdrop_cli}).classes[-3:] == list("abc")


def test_the_last_train_wins_even_if_it_is_worse_or_was_stored_already(cdrop, tiny):
    Path("tiny").mkdir()  # as a folder of photos lies beside its recipe
    good, bad = trained(cdrop, tiny()), trained(cdrop, tiny(), "--set=optimizer.lr=1e-6")
    assert used(cdrop, "tiny") == used(cdrop, "tiny.yaml") == bad
    cdrop("sweep", tiny(), "--set=sweep.schedules=curriculum")  # it meets the good run, but keeps no model
    assert used(cdrop, "tiny") == bad
    assert trained(cdrop, tiny()) == good == used(cdrop, "tiny")


def test_after_tune_the_recipes_name_means_the_tuned_model_until_the_next_train(cdrop, tiny):
    own = trained(cdrop, tiny())
    tuned = run_tune(tiny(), runs=4, keep_weights=True)["answer"]["folder"]
    assert used(cdrop, "tiny") == used(cdrop, "tiny-tuned") == tuned
    assert trained(cdrop, tiny()) == own == used(cdrop, "tiny") and used(cdrop, "tiny-tuned") == tuned
    cdrop("remove", "tiny-tuned", "--yes")
    assert [str(path) for path in Path("runs").iterdir() if path.is_dir()] == [own]


def test_a_sweeps_models_are_ranked_on_validation_alone(cdrop, tiny, caplog):
    runs = run_sweep(tiny(), {"dataset.val_size": 50, "sweep.schedules": ["none", "constant"]}, keep_weights=True)
    best = max(runs, key=lambda run: run["peak-val"])["folder"]
    for folder in (RunFolder(Path(run["folder"])) for run in runs):
        record = folder.record()
        record.result.curves.test = [0, 0] if str(folder.path) == best else [100, 100]
        folder.write(record)
    assert used(cdrop, "tiny") == best
    with caplog.at_level(logging.INFO, "cdrop_cli"):
        by_name, by_folder = load_model("tiny").state_dict(), load_model(best).state_dict()
    assert "the best of 4 on validation" in caplog.text
    assert all(by_name[key].equal(by_folder[key]) for key in by_folder)


def test_without_validation_it_is_the_run_that_train_would_make(cdrop, tiny):
    run_sweep(tiny(), {"sweep.schedules": ["none", "curriculum"]}, keep_weights=True)
    assert used(cdrop, "tiny") == trained(cdrop, tiny())
    assert len(load_results()) == 4


def test_a_name_without_one_model_says_what_to_do(tiny):
    one = {"sweep.schedules": ["none"], "sweep.seeds": 1}
    with pytest.raises(InputError, match=r"unknown study 'tiny'.*--runs"):
        load_model("tiny")
    run_sweep(tiny(), one)
    with pytest.raises(InputError, match="no kept model"):
        load_model("tiny")
    run_sweep(tiny(), one | {"sweep.grid.dataset.train_size": [100, 200]}, keep_weights=True)
    with pytest.raises(InputError, match="different data"):
        load_model("tiny")


def test_a_functions_weights_go_into_the_users_own_model(cdrop):
    Path("fit.yaml").write_text("function: fit.py")
    Path("fit.py").write_text(FUNCTION)
    call = re.search("To use it in Python: (.*)", cdrop("train", "fit.yaml", "--set=schedule=constant").stdout)[1]
    model = nn.Sequential(nn.Dropout(0.1), nn.Linear(2, 1))
    eval(call, {"model": model, "safetensors": safetensors})
    assert model[1].bias.item() == 7 and call in cdrop("predict", "fit", "IMAGE", status=2).stderr
    cdrop("sweep", "fit.yaml", "--set=sweep.seeds=2", "--set=sweep.schedules=constant", "--keep-weights")
    assert call in cdrop("predict", "fit", "IMAGE", status=2).stderr
