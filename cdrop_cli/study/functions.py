"""Runs of a user's function. Its data, model and length are its own, and show only once it has run."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager, redirect_stdout
from functools import cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from cdrop_cli.base.digests import digest, file_digest
from cdrop_cli.base.durations import Horizon
from cdrop_cli.base.options import Spec
from cdrop_cli.dropout.schedules import tabulate
from cdrop_cli.engine.survey import Survey
from cdrop_cli.models.build import seeded
from cdrop_cli.models.task import Task
from cdrop_cli.recipe.expand import Request
from cdrop_cli.recipe.schema import Function
from cdrop_cli.registry.discovery import Registry
from cdrop_cli.registry.functions import Loaded, load_function
from cdrop_cli.store.records import DataFacts
from cdrop_cli.study.networks import Network
from cdrop_cli.study.roles import role_of
from cdrop_cli.study.runs import Run
from cdrop_cli.study.scratch import is_older

REVISION = 1
"""Part of these runs' identities. Raise it when a change to what a trial does changes results."""
_MOST_READS = 100
_NOMINAL = Horizon(10_000, 100)
"""Stands for a run's length until its function has said what that is."""
_UNSEEN = Survey(calls=(), parameters=0, activations=0, convolutional=False, needs_host=True, channels_last=False)
"""A model that needs the host has a pack and a device to itself."""


@contextmanager
def as_a_script(function: Function, seed: int = 0, folder: Path = Path()) -> Iterator[None]:
    """Let a user's code act as if the process were its own, and undo what would reach the command or the next run."""
    # Seeding also keeps a worker's other threads waiting. Stdout is the report's: no subprocess may have it.
    with seeded(seed), chdir(folder), torch.enable_grad(), redirect_stdout(sys.stderr), ExitStack() as undo:
        undo.callback(os.close, stdout := os.dup(1))
        undo.callback(os.dup2, stdout, 1)
        os.dup2(2, 1)
        if function.path:  # so that its argument parser gives its defaults
            undo.callback(setattr, sys, "argv", sys.argv)
            sys.argv = [function.path]
        yield


def load(function: Function) -> Loaded:
    """Call this within `as_a_script`."""
    if function.parcel:
        return function.parcel.open()
    with seeded(0):  # what its file draws on import, such as a split, is then the same for every run
        return load_function(Path(str(function.path)), function.name)


def _source(function: Function) -> str:
    if function.parcel:
        return function.parcel.source
    with as_a_script(function):
        return load(function).source


def named_files(function: Function) -> str | None:
    """A digest of the files that its options name."""
    texts = (value for value in function.flat_options().values() if isinstance(value, str))
    digests = [file_digest(Path(text)) for text in texts if os.path.isfile(text)]  # noqa: PTH113, any text may come
    return digest(digests) if digests else None


def digests_of(reads: Iterable[Path], began_ns: int) -> dict[str, str]:
    """Of the files that a run read, other than those it made itself. Of very many, such as images, an even sample."""
    older = sorted(path for path in reads if is_older(path, began_ns))
    return {str(path): _digest_as_of(path, path.stat().st_ctime_ns) for path in older[:: 1 + len(older) // _MOST_READS]}


def changed_read(reads: Mapping[str, str]) -> Path | None:
    """A file that now differs from what a run read. One that is gone may only have moved."""
    present = filter(Path.is_file, map(Path, reads))
    return next((path for path in present if _digest_as_of(path, path.stat().st_ctime_ns) != reads[str(path)]), None)


@cache
def _digest_as_of(path: Path, changed_ns: int) -> str:
    return file_digest(path)


class FunctionResolver:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._source = cache(_source)
        self._files = cache(named_files)
        self._strength = cache(self._tabulate)

    def _tabulate(self, schedule: Spec) -> NDArray[np.float32]:
        made = self._registry.make("schedule", schedule)
        return tabulate(made, schedule.name, _NOMINAL, _NOMINAL.steps).astype(np.float32)

    def runs(self, request: Request, function: Function, order: tuple[int, int]) -> list[Run]:
        """One for each seed, with this request's role."""
        settings = request.settings
        source, files = self._source(function.model_copy(update={"options": {}})), self._files(function)
        strength = self._strength(settings.schedule)
        curve = digest(settings.schedule.model_dump(), self._registry.find("schedule", settings.schedule.name).source)
        dropout = [curve, list(settings.retain.items())] if settings.drops else None
        identity = digest("function", REVISION, source, files, function.model_dump(exclude={"path"}), dropout)

        row = settings.flat() | {axis: value for axis, value in request.cell.items() if axis.startswith("schedule.")}
        row |= {"function.source": source} | ({"function.files": files} if files else {})
        role = role_of(request, row, ["function.files"], strength, curve=curve, departures={}, order=order)
        network = Network(Spec(name=function.name), source, files, Task((), 0), _UNSEEN, {}, {}, [])
        data = DataFacts.unseen(source, lower_is_better=function.better == "lower")
        return [
            Run(digest(identity, seed), seed, settings, network, data, _NOMINAL, 1, strength, source, [role])
            for seed in request.seeds
        ]
