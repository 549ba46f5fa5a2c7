"""Vectors, numeric targets, and a data set's own objective."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import nn
from torch.nn import functional as F

from cdrop_cli import Dataset, Dropout, InputError, load_model, run_sweep
from cdrop_cli.data.prepare import divided_by
from cdrop_cli.objectives.tokens import NextToken
from cdrop_cli.recipe.schema import Sampling
from tests.engine.packs import assert_same, beside_plain_loop, member, pack_of, weights
from tests.made_up import folds_of, noise

X = np.random.default_rng(0).normal(size=(200, 6))
Y = 100 * X[:, 0] + 500


def saved(task=None, **arrays):
    np.savez("a.npz", **arrays)
    return folds_of(name="npz", path="a.npz", task=task)[0]


def test_vectors_reach_a_run_as_they_were_saved():
    data = saved(x=X, y=X[:, 0] > 0)
    np.testing.assert_array_equal(data.test.inputs, X[data.test_ids].astype(np.float32))
    assert (data.objective.classes, data.objective.score.example) == (["0", "1"], "row")


@pytest.mark.parametrize(
    ("targets", "task", "classes"),
    [
        (Y, None, 0),
        (Y.round(), None, 0),
        (Y.astype(int)[:, None], None, 0),
        (np.arange(200.0) % 5, None, 5),
        (np.arange(200) % 25 * 7, None, 25),
        (np.arange(200) % 5, "regression", 0),
    ],
)
def test_targets_are_classes_or_quantities(targets, task, classes):
    assert len(saved(task, x=X, y=targets).objective.classes) == classes


def test_copies_of_a_vector_stay_on_one_side():
    data = saved(x=np.tile(X, (2, 1)), y=np.tile(Y, 2))
    assert not np.isin(data.test.labels, data.train.labels).any()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.where(X > 2, np.nan, X), "y": Y}, "not finite"),
        ({"x": X, "y": np.full(200, 0.5)}, "nothing to predict"),
        ({"x": X, "y": Y + 2e9}, "subtract what they share"),
        ({"x": X, "y": np.arange(200.0) % 30}, "classes or a quantity"),
        ({"x": X, "y": Y, "x_test": X[:, :5], "y_test": Y}, r"rows are \(6,\) but test rows are \(5,\)"),
    ],
)
def test_unusable_vectors_are_refused(arrays, message):
    with pytest.raises(InputError, match=message):
        saved(**arrays)


@pytest.mark.parametrize("inputs", [X, noise(200, 4, 4)], ids=["vectors", "images"])
def test_a_regression_matches_a_plain_loop(inputs):
    data = saved(x=inputs, y=Y)

    def network():
        return nn.Sequential(nn.Flatten(), nn.Linear(inputs[0].size, 8), Dropout("fc", 0.75), nn.Linear(8, 1))

    def squared_error(answers, targets):
        return F.mse_loss(answers[:, 0], (targets - data.train.labels.mean()) / data.train.labels.std())

    pack = pack_of([member(network)], data=data)
    (model,) = beside_plain_loop(pack, [0], loss=squared_error)
    assert_same(weights(pack), model.state_dict())


def windows(tokens):
    rows = sliding_window_view(tokens, 513)
    return rows[:, :-1], rows[:, 1:]


def test_overlapping_windows_are_never_copied_or_split_at_random():
    tokens = np.random.default_rng(0).integers(3, size=100_000)

    def cut(tokens, **sampling):
        train, test = windows(tokens[:90_000]), windows(tokens[90_000:])
        return divided_by(Dataset(*train, (), *test, objective=NextToken(512, "abc")), Sampling(**sampling))(0)

    tracemalloc.start()
    data = cut(tokens)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert np.shares_memory(data.train.inputs, tokens) and peak < data.train.inputs.nbytes / 10
    assert cut(np.r_[tokens[:-1], (tokens[-1] + 1) % 3]).fingerprint != data.fingerprint
    with pytest.raises(InputError, match="overlap"):
        cut(tokens, val_size="10%")


PLUGIN = """
import numpy as np
import torch
from torch import nn

from cdrop_cli import Dataset, Dropout, Objective, Score, hookimpl


class Distance(Objective):
    score = Score(name="distance", unit="m", difference_unit="m", lower_is_better=True, decimals=3, grain=0,
                  example="point", loss="distance")
    input_shape, output_shape = (6,), (2,)

    def blank_inputs(self, count, channels_last):
        return torch.zeros(count, 6)

    def moments(self, stored):
        return stored.mean(0).tolist(), stored.std(0).tolist()

    def reader(self, form):
        return lambda stored: stored.to(form.dtype, copy=True)

    def losses(self, outputs, targets):
        return (outputs.float() - targets).abs().sum(2)

    def scores(self, outputs, targets):
        return self.losses(outputs, targets) * 1


def points(folder):
    inputs = np.random.default_rng(0).normal(size=(200, 6)).astype(np.float32)
    return Dataset(inputs[:160], inputs[:160, :2], (), inputs[160:], inputs[160:, :2], objective=Distance())


@hookimpl
def cdrop_datasets():
    return {"points": points}


@hookimpl
def cdrop_models():
    return {"line": lambda task: nn.Sequential(Dropout("fc", 0.9), nn.Linear(*task.shape, 2))}
"""


def test_a_plugins_objective_trains_loads_and_is_part_of_a_runs_identity(cdrop):
    def sweep(code):
        Path("mine.py").write_text(code)
        recipe = {"dataset": "points", "model": "line", "sweep": {"seeds": 1, "schedules": ["constant"]}}
        train = {"train": {"steps": 10, "batch_size": 16, "precision": "fp32"}}
        return run_sweep(recipe | train, plugins=["mine.py"], keep_weights=True)[0]

    run, inputs = sweep(PLUGIN), torch.tensor(X[160:], dtype=torch.float32)
    distances = (load_model(run["folder"], ["mine.py"])(inputs) - inputs[:, :2]).abs().sum(1)
    assert run["final"] == pytest.approx(distances.mean().item(), abs=1e-4)
    assert "use cdrop_cli.load_model" in cdrop("predict", run["folder"], "mine.py", status=2).stderr
    edited = sweep(PLUGIN.replace("* 1\n", "* 1000\n"))
    assert edited["dataset.content"] != run["dataset.content"]
