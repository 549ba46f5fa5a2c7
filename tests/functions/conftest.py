import json
import os
from pathlib import Path
from textwrap import indent

import pytest

from cdrop_cli.workers import crew

_TEMPLATE = """
from pathlib import Path

import torch
from torch import nn


def run(trial):
    model = nn.Sequential(nn.Dropout(0.25), nn.Linear(4000, 1))
    optimizer = torch.optim.SGD(model.parameters(), 1e-6)

    def train():
        model(torch.ones(1, 4000)).sum().backward()
        optimizer.step()

    def dropped():
        return (model[0](torch.ones(40_000)) == 0).float().mean()

{body}
"""


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    """Worker processes take seconds to start, so only a command that runs as its own process has any."""
    monkeypatch.setattr(crew, "_WORTH_A_PROCESS_SECONDS", float("inf"))


@pytest.fixture
def script():
    """Write `train.py`, whose function ends with these lines, and a recipe for it. Keywords replace its sections."""

    def write(*lines, **sections):
        Path("train.py").write_text(_TEMPLATE.format(body=indent("\n".join(lines), "    ")))
        sweep = {"schedules": ["none", "constant", "curriculum"], "seeds": 2}
        (path := Path("own.yaml")).write_text(json.dumps({"function": "train.py", "sweep": sweep} | sections))
        return path

    return write


@pytest.fixture
def two_cores():
    return os.environ | {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2"}
