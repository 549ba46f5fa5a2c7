import json
import random
import shlex
import time
from pathlib import Path

import numpy as np
import pytest

from cdrop_cli import load_results, run_tune
from cdrop_cli.store.journal import Journal
from tests.made_up import RGB, houses, write_photos
from tests.workers.processes import start, wait_until

NOISY = {
    "dataset": {"name": "digits", "train_size": 300, "test_size": 400, "label_noise": 0.3},
    "model": {"name": "mlp", "depth": 1, "width": 32},
    "train": {"steps": 60, "batch_size": 32, "eval_every": 20, "precision": "fp32"},
    "sweep": {"seeds": 3},
}


def choices(found):
    answer = found["answer"]
    return [
        found["search"]["candidates"],
        answer["schedule"],
        answer["options"],
        answer["retain"],
        answer["validation"],
    ]


def journals(out):
    return [Journal.model_validate_json(file.read_bytes()) for file in Path(out).glob(".searches/*/search.json")]


def test_a_table_becomes_an_answer_a_recipe_and_a_model_that_predicts(cdrop):
    houses(200).to_csv("my houses.csv", index=False)
    command = ["tune", "my houses.csv", "--target=price", "--runs=8", "--set=train.epochs=4"]
    shown = cdrop(*command)
    assert "Best on validation" in shown.stderr and "Its test RMSE is" in " ".join(shown.stdout.split())
    assert Path("runs/my-houses-tuned.png").read_bytes().startswith(b"\x89PNG")
    predict = shlex.split(shown.stdout.splitlines()[-1].partition("cdrop ")[2])
    assert len(cdrop(*predict[:-1], "my houses.csv", "--format=csv").stdout.splitlines()) == 201

    before = {run["folder"] for run in load_results()}
    answer = json.loads(cdrop(*command, "--format=json").stdout)["answer"]
    assert len(before) == 9 and [str(file.parent) for file in Path("runs").glob("*/weights*")] == [answer["folder"]]
    confirmed = [run for run in load_results() if run["schedule"].partition("(")[0] == answer["schedule"]]
    assert answer["test"] == pytest.approx(np.mean([run["test-at-best-val"] for run in confirmed]))
    # The recipe is the kept run, from any folder.
    Path("elsewhere").mkdir()
    moved = Path(answer["recipe"]).rename("elsewhere/again.yaml")
    assert f"Run folder: {answer['folder']}" in cdrop("train", moved).stdout
    assert "tuned" in cdrop("report").stdout + cdrop("list", "runs").stdout
    cdrop("remove", "my-houses-tuned", "--yes")
    assert not Path("runs/.searches").exists()


def test_a_folder_of_photos_in_every_format(cdrop):
    write_photos(Path("photos"), RGB, side=8)
    command = ["tune", "photos/", "--runs=2", "--set=train.epochs=2", "--tensorboard=curves", "--format"]
    assert "held out for testing" in cdrop(*command, "table").stderr
    assert len({file.parent for file in Path("curves").rglob("events.*")}) == 2 + 3 * 3  # the search and the finalists
    for form, expected in (
        ("html", "<h2>Search</h2>"),
        ("latex", r"\caption"),
        ("markdown", "| none"),
        ("csv", "True"),
    ):
        assert expected in cdrop(*command, form).stdout


def test_an_edited_recipe_is_never_overwritten(tiny):
    path = Path(run_tune(tiny(**NOISY), runs=2)["answer"]["recipe"])
    path.write_text(edited := path.read_text() + "# mine\n")
    assert run_tune(tiny(**NOISY), runs=2)["answer"]["recipe"] != str(path) and path.read_text() == edited


def test_the_test_labels_change_no_choice(tiny):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(500, 6)).astype(np.float32)
    labels = (inputs[:, 0] + random.normal(size=500) > 0).astype(int)
    found = []
    for name, test_labels in (("true", labels[300:]), ("turned", 1 - labels[300:])):
        np.savez(f"{name}.npz", x_train=inputs[:300], y_train=labels[:300], x_test=inputs[300:], y_test=test_labels)
        recipe = tiny(**NOISY | {"dataset": {"name": "npz", "path": f"{name}.npz"}})
        found.append(run_tune(recipe, runs=30, out=name))
    assert choices(found[0]) == choices(found[1])
    assert found[0]["answer"]["test"] == pytest.approx(100 - found[1]["answer"]["test"])
    assert not {run["seed"] for run in found[0]["runs"]} - {0, 1, 2}


def test_killed_at_random_moments_it_ends_with_the_same_answer(cdrop, tiny):
    recipe = tiny(**NOISY | {"train": NOISY["train"] | {"checkpoint_seconds": 0.02}})
    command, chance = ["tune", recipe, "--runs=24", "--device=cpu", "--format=json"], random.Random(0)
    unbroken = json.loads(cdrop(*command, "--out=unbroken").stdout)
    for rounds in (2, 4):
        process = start(*command)
        wait_until(lambda rounds=rounds: any(len(journal.rounds) >= rounds for journal in journals("runs")))
        time.sleep(chance.uniform(0, 0.2))
        process.kill()
        process.communicate(timeout=30)
    resumed = cdrop(*command)
    assert "Going on from" in resumed.stderr and choices(json.loads(resumed.stdout)) == choices(unbroken)
    assert json.loads(resumed.stdout)["answer"]["text"] == unbroken["answer"]["text"]


FUNCTION = """
import numpy as np, torch
def run(trial):
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout(0.5))
    dropout, dropped = trial.scheduler(model, total_steps=20), 0
    for step in range(20):
        model(torch.ones(1, 2))
        dropped += (1 - min(dropout.retain.values(), default=1)) / 20
        dropout.step()
    score = 0.9 - trial.options["matters"] * (dropped - 0.3) ** 2
    return {"val": score + np.random.normal(0, 0.002), "test": score + np.random.normal(0, 0.002)}
"""


@pytest.mark.parametrize("matters", [1, 0])
def test_a_function_is_tuned_and_a_gain_is_claimed_only_where_there_is_one(cdrop, matters):
    Path("mine.py").write_text(FUNCTION)
    recipe = {"function": {"path": "mine.py", "options": {"matters": matters}}, "sweep": {"seeds": 4}}
    Path("mine.yaml").write_text(json.dumps(recipe))
    answer = json.loads(cdrop("tune", "mine.yaml", "--runs=20", "--format=json").stdout)["answer"]
    assert answer["gain_confirmed"] == ("Dropout helps" in answer["text"]) == bool(matters)
    assert answer["test"] == pytest.approx(0.9, abs=0.01) and Path(answer["folder"], "weights.safetensors").exists()
    assert f"Run folder: {answer['folder']}" in cdrop("train", answer["recipe"]).stdout


def test_validation_chooses_among_the_finalists_even_where_test_says_the_opposite():
    Path("mine.py").write_text(FUNCTION.replace('"test": score', '"test": 1 - score'))
    answer = run_tune({"function": {"path": "mine.py", "options": {"matters": 1}}}, runs=12)["answer"]
    assert answer["schedule"] != "none" and not answer["gain_confirmed"]
    assert answer["validation"] > 0.88 and answer["test"] < 0.12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--runs=8", "--minutes=1"], "not both"),
        (["--runs=1"], "from 2 to 2,000"),
        (["--minutes=nan"], "above 0"),
        (["--set=sweep.seeds=1"], "two seeds"),
        (["--target=price"], "is a recipe"),
        (["--plot=rates.gif"], ".png"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(cdrop, tiny, options, message):
    assert message in cdrop("tune", tiny(), *options, status=2).stderr
    assert not Path("runs").exists()


def test_a_dry_run_says_what_it_would_search(cdrop, tiny):
    shown = cdrop("tune", tiny(), "--dry-run", "--minutes=2").stdout
    assert "rates of input and fc for 2 minutes" in shown and not Path("runs").exists()
