"""One run, ready to be packed, and what training it gives."""

import platform
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray

from cdrop_cli import __version__
from cdrop_cli.base.durations import Horizon
from cdrop_cli.recipe.schema import Settings
from cdrop_cli.store.records import DataFacts, Record, Result, Role
from cdrop_cli.store.scores import ExampleScores
from cdrop_cli.study.memory import run_bytes
from cdrop_cli.study.networks import Network
from cdrop_cli.study.scratch import Scratch

_FUNCTION_BYTES = 1 << 30
"""A guess, since nothing tells what a function needs."""


def versions() -> dict[str, str]:
    return {"cdrop": __version__, "torch": str(torch.__version__), "python": platform.python_version()}


@dataclass(frozen=True)
class Run:
    """A function's has stand-ins for its network, data, horizon and strength, which only the function knows."""

    id: str
    seed: int
    settings: Settings
    network: Network
    data: DataFacts
    horizon: Horizon
    eval_every: int
    strength: NDArray[np.float32]
    shape: str
    """Runs with the same shape can share a pack."""
    roles: list[Role] = field(default_factory=list)

    @property
    def memory(self) -> int:
        if self.settings.function:
            return _FUNCTION_BYTES
        found = self.network.survey
        return run_bytes(found.parameters, found.activations * self.settings.train.batch_size)

    def record(self) -> Record:
        settings = self.settings.document()
        settings["train"]["seed"] = self.seed
        return Record(
            id=self.id,
            maker="function" if self.settings.function else "engine",
            seed=self.seed,
            total_steps=0 if self.settings.function else self.horizon.steps,
            settings=settings,
            model=self.network.spec,
            model_source=self.network.source,
            task_retain=dict(self.network.task.retain),
            data=self.data,
        )


@dataclass(frozen=True)
class Outcome:
    result: Result
    scores: ExampleScores | None = None
    weights: bytes | None = None
    data: DataFacts | None = None
    """What a function's scores showed of its data."""
    traceback: str | None = None
    scratch: Scratch | None = None
