"""Dropout as other people write it, on the engine."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from cdrop_cli.engine.survey import first_survey, reaches_output
from cdrop_cli.models.build import build
from cdrop_cli.recipe.schema import Sgd
from cdrop_cli.registry.discovery import load_registry
from tests.engine.packs import DATA, TASK, assert_same, member, pack_of, trained, weights


class Probe(nn.Module):
    """Keeps the share of zeros in what `call` makes of a tensor that has none."""

    def __init__(self, call):
        super().__init__()
        self.call, self.level, self.layer = call, 0.25, nn.Dropout(0.25, inplace=True)
        self.attention, self.rnn = nn.MultiheadAttention(16, 1, 0.25), nn.RNN(16, 16, 2, bias=False, dropout=0.25)
        nn.init.eye_(self.rnn.weight_ih_l1), nn.init.zeros_(self.rnn.weight_hh_l1)
        self.scale, self.head = nn.Parameter(torch.ones(1, 48, 16)), nn.Linear(16, 4)
        self.register_buffer("zeros", torch.zeros(()))

    def forward(self, images):
        y = self.call(self, images.flatten(1, 2) * self.scale)
        self.zeros.copy_((y.abs() < 1e-20).float().mean())
        return self.head(y.reshape(len(images), -1)[:, :16])


CALLS = {
    "a function": lambda self, x: F.dropout(x, self.level, self.training),
    "a function that ignores eval mode": lambda self, x: F.dropout(x, 0.25),
    "a layer as a statement": lambda self, x: (self.layer(x), x)[1],
    "a layer built in forward": lambda self, x: nn.Dropout(0.25)(x),
    "fused attention": lambda self, x: F.scaled_dot_product_attention(x, x, torch.eye(48), dropout_p=self.level * 1),
    "MultiheadAttention": lambda self, x: self.attention(*[x.transpose(0, 1)] * 3)[1],
    "a recurrent layer": lambda self, x: self.rnn(x)[0],
}


@pytest.mark.parametrize("call", CALLS)
def test_zeros_follow_the_schedule_and_evaluation_drops_nothing(call):
    still, alone = Sgd(name="sgd", lr=1e-30), call == "a recurrent layer"
    runs = [member(lambda: Probe(CALLS[call]), 0, name, still, steps=4) for name in ("annealed", "none")]
    pack = pack_of(runs, stacked=not alone)
    assert not pack.notes and pack.survey.needs_host == alone and not pack.survey.convolutional
    for rate in (0.25, 0.1875, 0.125, 0):  # an evaluation follows the last step
        pack.step()
        assert weights(pack, 0)["zeros"].item() == pytest.approx(rate, abs=0.01 * bool(rate))
        assert weights(pack, 1)["zeros"] == 0


@pytest.mark.parametrize(
    "draw", [lambda: torch.rand(()), random.random, np.random.rand], ids=["torch", "Python", "NumPy"]
)
def test_a_layer_that_a_random_path_first_skips_is_scheduled_and_decided_by_the_seed(draw):
    class Skipping(Probe):
        def forward(self, images):
            self.call = CALLS["a layer as a statement"] if self.training and 0.1 < draw() < 0.45 else lambda _, x: x
            return super().forward(images)

    def seen():
        pack = pack_of([member(lambda: Skipping(None), schedule="annealed", steps=16)])
        assert pack.survey.needs_host and not pack.survey.calls and "Skipping" in pack.survey.other_randomness[0]
        return np.array([weights(trained(pack, 1))["zeros"] for _ in range(15)])

    zeros, rates = seen(), 0.25 * (1 - np.arange(15) / 16)
    assert 0 < np.count_nonzero(zeros) < 15 and np.array_equal(zeros, seen())
    np.testing.assert_allclose(zeros[zeros > 0], rates[zeros > 0], atol=0.01)


@pytest.mark.parametrize("used", [False, True])
def test_dropout_is_checked_to_matter_even_behind_a_head_that_starts_at_zero(used):
    model = Probe(lambda self, x: (F.dropout(x, self.level), x)[not used])
    nn.init.zeros_(model.head.weight)
    assert reaches_output(model, DATA.objective, first_survey(model, DATA.objective), {"level"}) == used


@pytest.mark.filterwarnings("ignore")
def test_the_older_weight_norm_trains_as_the_newer_does(tmp_path):
    (plugin := tmp_path / "normed.py").write_text(
        "from torch import nn\nfrom cdrop_cli import hookimpl\n"
        "def net(task, older: bool):\n"
        "    norm = nn.utils.weight_norm if older else nn.utils.parametrizations.weight_norm\n"
        "    return nn.Sequential(nn.Flatten(), nn.Dropout(0.25), norm(nn.Linear(768, 8)), nn.Linear(8, 4))\n"
        "@hookimpl\ndef cdrop_models():\n    return {'net': net}\n"
    )
    registry = load_registry([plugin])

    def head(older):
        run = member(lambda: build(registry.check("model", "net", {"older": older}), TASK, 0, registry))
        return {"head": weights(trained(pack_of([run])))["3.weight"]}

    assert_same(head(True), head(False))
