import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from cdrop_cli import Dropout
from cdrop_cli.data.dataset import Examples
from cdrop_cli.data.prepare import Splits
from cdrop_cli.objectives.metrics import measure
from cdrop_cli.objectives.tables import VectorRegression
from cdrop_cli.recipe.schema import Adam
from tests.engine.packs import assert_same, beside_plain_loop, member, pack_of, weights


def rows(count, seed, unit):
    inputs = np.random.default_rng(seed).normal(size=(count, 5)).astype(np.float32)
    return Examples(inputs, unit * (7 + inputs[:, 0] - 2 * inputs[:, 1]))


def network():
    return nn.Sequential(nn.Flatten(), nn.Linear(5, 16), nn.ReLU(), Dropout("fc", 0.75), nn.Linear(16, 1))


@pytest.mark.parametrize(("stacked", "unit"), [(False, 1e5), (True, 1e-7)])
def test_it_matches_a_plain_loop_and_scores_the_rmse_in_the_targets_units(stacked, unit):
    train, val, test = rows(100, 0, unit), rows(30, 1, unit), rows(40, 2, unit)
    mean, spread = float(train.labels.mean()), float(train.labels.std())
    data = Splits(train, val, test, VectorRegression(5, mean, spread, "row"), np.arange(40))
    runs = [member(network, seed, optimizer=Adam(name="adam", lr=0.2)) for seed in range(2)]
    pack = pack_of(runs, stacked, data=data, eval_every=1, keep_weights=True)
    (model,) = beside_plain_loop(pack, [1], loss=lambda outputs, y: F.mse_loss(outputs[:, 0], (y - mean) / spread))
    assert_same(weights(pack, 1), model.state_dict())

    def rmse(split):
        predicted = mean + spread * model.eval()(torch.from_numpy(split.inputs))[:, 0].detach().numpy()
        return pytest.approx(np.sqrt(np.mean((predicted - split.labels) ** 2)), rel=1e-3)

    lane, row = pack.place_of(1)
    curves = lane.history.curves(row)
    assert curves.train_score == rmse(train) and curves.test[-1] == rmse(test)
    assert np.argmin(curves.val) < len(curves.val) - 1
    model.load_state_dict(lane.history.weights(row))
    metrics = measure(curves, data.objective.score)
    assert metrics["peak-val"] == rmse(val) and metrics["test-at-best-val"] == rmse(test)
    assert np.sqrt(lane.history.scores(row).mean()) == rmse(test)
