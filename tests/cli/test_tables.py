"""From a user's table or vectors to predictions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cdrop_cli import load_model, load_results
from cdrop_cli.store.folder import RunFolder
from tests.made_up import houses

QUICK = ["--set=train.epochs=15", "--set=train.precision=fp32", "--set=model.width=32"]


def trained(cdrop, recipe):
    return cdrop("train", recipe, *QUICK).stdout.split("Run folder: ")[1].strip()


def rows_tested(run):
    folder = RunFolder(Path(run))
    return folder.scores(folder.record()).example


@pytest.mark.parametrize("target", ["sold", "price"])
def test_predictions_for_the_test_rows_give_the_stored_score(cdrop, target):
    frame = houses(300)
    frame.to_csv("my houses.csv.gz")
    started = cdrop("init", "my houses.csv.gz", "--target", target.upper())
    assert "ignores column 'column 1', which identifies rows" in started.stderr
    run = trained(cdrop, "my-houses.yaml")
    (stored,), test = load_results(), frame.iloc[rows_tested(run)]

    Path("new").mkdir()
    test.drop(columns=target).iloc[:, ::-1].rename(columns=str.title).to_csv("new/rows.csv", sep=";", decimal=",")
    cdrop("predict", run, "new", "--out", "answers.csv")
    answers, truth = pd.read_csv("answers.csv").prediction.to_numpy(), test[target].to_numpy()
    model = load_model(run)
    outputs = model(model.encode(test)).detach().numpy()
    if target == "sold":
        assert (
            stored["test-at-best-val"] == pytest.approx(100 * np.mean(answers == truth))
            and np.mean(answers == truth) > 0.7
        )
        assert [model.classes[index] for index in outputs.argmax(1)] == list(answers)
    else:
        assert stored["test-at-best-val"] == pytest.approx(np.sqrt(np.mean((answers - truth) ** 2)), rel=1e-4)
        assert stored["test-at-best-val"] < truth.std() / 2
        np.testing.assert_allclose(outputs[:, 0], answers, rtol=1e-5)

    test.drop(columns="area").to_csv("short.csv")
    assert "unknown column 'area'" in cdrop("predict", run, "short.csv", status=2).stderr
    assert "is an input" in cdrop("predict", run, "short.csv", "--out=short.csv", status=2).stderr


def test_embeddings_are_standardized_in_predictions_as_in_training(cdrop):
    inputs = np.random.default_rng(0).normal(50, 9, (300, 8))
    np.savez("vectors.npz", x=inputs, y=inputs[:, 0] - inputs[:, 1])
    cdrop("init", "vectors.npz")
    run = trained(cdrop, "vectors.yaml")
    np.save("new.npy", new := inputs[rows_tested(run)])
    answers = [answer["prediction"] for answer in json.loads(cdrop("predict", run, "new.npy", "--format=json").stdout)]
    error = np.sqrt(np.mean((answers - (new[:, 0] - new[:, 1])) ** 2))
    assert load_results()[0]["test-at-best-val"] == pytest.approx(error, rel=1e-4)


def test_a_class_that_looks_like_a_formula_stays_text(cdrop):
    houses(100).replace({"sold": {"yes": "=1+1", "no": "-1"}}).to_csv("a.csv", index=False)
    cdrop("init", "a.csv", "--target=sold")
    shown = cdrop("predict", trained(cdrop, "a.yaml"), "a.csv", "--format=csv", "--top=1").stdout
    assert {line.split(",")[2] for line in shown.splitlines()} == {"prediction", "'=1+1", "-1"}


@pytest.mark.parametrize(
    ("options", "message"),
    [([], "--target; it has area, town"), (["--target=prize"], "did you mean 'price'"), (["--target=age"], "--task")],
)
def test_init_asks_for_what_it_cannot_tell(cdrop, options, message):
    houses(100).assign(age=np.arange(100) % 5 + 3).to_csv("a.csv", index=False)
    assert message in cdrop("init", "a.csv", *options, status=2).stderr and not Path("a.yaml").exists()
