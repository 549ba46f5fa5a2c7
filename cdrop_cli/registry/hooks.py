"""The hooks that plugins, and the built-ins, implement. Each returns name → factory."""

from collections.abc import Callable
from typing import Any

import pluggy

Factory = Callable[..., Any]

hookimpl = pluggy.HookimplMarker("cdrop")
hookspec = pluggy.HookspecMarker("cdrop")


@hookspec
def cdrop_schedules() -> dict[str, Factory] | None:
    """A factory takes its options and returns `strength(step, horizon)`, a number from 0 to 1."""


@hookspec
def cdrop_models() -> dict[str, Factory] | None:
    """A factory takes a `Task`, then its options, and returns an `nn.Module`."""


@hookspec
def cdrop_datasets() -> dict[str, Factory] | None:
    """A factory takes the data folder, then its options, and returns a `Dataset`."""
