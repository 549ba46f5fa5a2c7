"""The hooks that plugins, and the built-ins, implement."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from cdrop_cli.objectives.score import Score

Factory = Callable[..., Any]
CurveWriter = Callable[[int, Mapping[str, float]], object]
"""It takes a step, and the values that were measured there by their names."""

hookimpl = pluggy.HookimplMarker("cdrop")
hookspec = pluggy.HookspecMarker("cdrop")


@dataclass(frozen=True)
class RunInfo:
    """What the hooks for curves are told about a run."""

    id: str
    name: str
    """Readable, its own, and safe as a relative path: `svhn/curriculum/lr=0.01/seed3-9f2c41d0`."""
    recipe: str
    schedule: str
    seed: int
    settings: dict[str, Any]
    """By dotted key."""
    score: "Score"
    """What `val` and `test` measure."""


@hookspec
def cdrop_schedules() -> dict[str, Factory] | None:
    """A factory takes its options and returns `strength(step, horizon)`, a number from 0 to 1."""


@hookspec
def cdrop_models() -> dict[str, Factory] | None:
    """A factory takes a `Task`, then its options, and returns an `nn.Module`."""


@hookspec
def cdrop_datasets() -> dict[str, Factory] | None:
    """A factory takes the data folder, then its options, and returns a `Dataset`."""


@hookspec
def cdrop_curves(run: RunInfo) -> AbstractContextManager[CurveWriter] | None:
    """Open while a run trains. Its writer gets each evaluation once, from the first, also when the run resumes."""


@hookspec
def cdrop_stored_curves(run: RunInfo) -> AbstractContextManager[CurveWriter] | None:
    """The same for a run that a command finds finished, and so does not train."""
