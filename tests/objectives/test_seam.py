"""The engine on a problem with no images, no classes and no percent."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from cdrop_cli import Dropout
from cdrop_cli.data.dataset import Examples
from cdrop_cli.data.prepare import Splits
from cdrop_cli.objectives.metrics import measure
from cdrop_cli.objectives.objective import Objective
from cdrop_cli.objectives.score import ACCURACY
from cdrop_cli.recipe.schema import Adam
from tests.engine.packs import assert_same, beside_plain_loop, member, pack_of, weights


class Regression(Objective):
    score = ACCURACY.model_copy(update={"name": "absolute error", "unit": "m", "lower_is_better": True, "grain": 0})
    input_shape, output_shape = (5,), (1,)

    def blank_inputs(self, count, channels_last):
        return torch.zeros(count, 5)

    def moments(self, stored):
        return stored.mean(0).tolist(), stored.std(0).tolist()

    def reader(self, form):
        return lambda stored: stored.to(form.dtype, copy=True)

    def losses(self, outputs, targets):
        return (outputs[..., 0].float() - targets).square()

    def scores(self, outputs, targets):
        return (outputs[..., 0].float() - targets).abs()


def rows(count, seed):
    inputs = np.random.default_rng(seed).normal(size=(count, 5)).astype(np.float32)
    return Examples(inputs, inputs[:, 0] - 2 * inputs[:, 1])


def network():
    return nn.Sequential(nn.Linear(5, 16), nn.ReLU(), Dropout("fc", 0.75), nn.Linear(16, 1))


@pytest.mark.parametrize("stacked", [False, True])
def test_it_matches_a_plain_loop_and_keeps_the_evaluation_with_the_lowest_error(stacked):
    data = Splits(rows(100, 0), rows(30, 1), rows(40, 2), Regression(), np.arange(40))
    runs = [member(network, seed, optimizer=Adam(name="adam", lr=0.2)) for seed in range(2)]
    pack = pack_of(runs, stacked, data=data, eval_every=1, keep_weights=True)
    (model,) = beside_plain_loop(pack, [1], loss=lambda outputs, targets: F.mse_loss(outputs[:, 0], targets))
    assert_same(weights(pack, 1), model.state_dict())

    lane, row = pack.place_of(1)
    curves = lane.history.curves(row)
    best = int(np.argmin(curves.val))
    assert 0 < best < len(curves.val) - 1 and not curves.recall
    model.load_state_dict(lane.history.weights(row))
    errors = np.abs(model.eval()(torch.from_numpy(data.test.inputs))[:, 0].detach().numpy() - data.test.labels)
    np.testing.assert_allclose(lane.history.scores(row), errors, atol=1e-5)
    assert measure(curves, Regression.score)["test-at-best-val"] == pytest.approx(errors.mean(), abs=1e-5)
