import pytest
import torch
from torch import nn
from torch.nn import functional as F

from cdrop_cli import Task
from cdrop_cli.dropout.taps import runs_unknown_code
from cdrop_cli.engine.forward import Forward
from cdrop_cli.models.gpt import gpt
from tests.engine.packs import NETWORKS, vit


class Late(nn.Module):
    passes = 0

    def forward(self, x):
        self.passes += 1
        return F.dropout(x, 0.9) if self.passes > 2 else x


@pytest.mark.parametrize("make", [Late, lambda: nn.Sequential(nn.Sequential(Late()))], ids=["the model", "a part"])
def test_the_engine_refuses_a_call_that_begins_late_and_silences_it_in_evaluation(make):
    forward, x = Forward(make(), torch.device("cpu"), stacked=False), torch.ones(1, 2, 50)
    for _ in range(2):
        assert torch.equal(forward.training({}, x, {}), x)
    assert torch.equal(forward.evaluating({}, x[0]), x)
    with pytest.raises(RuntimeError, match="called more often than at first"):
        forward.training({}, x, {})


def test_the_built_in_models_need_no_lasting_watch():
    models = [vit(), gpt(Task((8,), 5, {}, 5)), *(NETWORKS[name]() for name in ("mlp", "cnn"))]
    assert not any(runs_unknown_code(module) for model in models for module in model.modules())
