"""Noticing which of the user's files a plugin reads or runs: settings, weights, modules that it picks by name."""

import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from cdrop_cli.registry.imports import is_library

_SYSTEM = ("/dev/", "/etc/", "/proc/", "/sys/")
# These read files that say nothing about a model: source lines for a warning, and a cache's bookkeeping.
_BYSTANDERS = {"linecache", "huggingface_hub"}
# Where plugins and functions are called from. Further out is whatever started this process, which may be a library.
_LISTENERS = ("cdrop_cli.registry", "cdrop_cli.workers.trials")


@dataclass
class Reads:
    files: set[Path] = field(default_factory=set)
    on_import: set[Path] = field(default_factory=set)
    """Those of them that a module read as it was imported."""


_noticed: ContextVar[Reads | None] = ContextVar("noticed", default=None)


@contextmanager
def noticing() -> Iterator[Reads]:
    """What this thread opens through Python within the block."""
    _listen()
    token = _noticed.set(reads := Reads())
    try:
        yield reads
    finally:
        _noticed.reset(token)


def is_noticing() -> bool:
    return _noticed.get() is not None


@cache
def _listen() -> None:
    """Once, because Python cannot remove an audit hook."""
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "exec") or (reads := _noticed.get()) is None:
        return
    if event == "exec":
        _note(getattr(arguments[0], "co_filename", ""), reads)
    elif not isinstance(arguments[0], int) and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
        _note(os.fsdecode(arguments[0]), reads)


def _note(name: str, reads: Reads) -> None:
    with suppress(OSError):  # the call that is being heard says what is wrong with the name
        path = Path(name).absolute()  # a link stays a link: pointing it elsewhere is an edit
        if path.suffix == ".pyc" or str(path).startswith(_SYSTEM) or is_library(path) or not path.is_file():
            return
        for frame in _callers():
            if str(frame.f_globals.get("__name__")).partition(".")[0] in _BYSTANDERS:
                return
            if frame.f_code.co_name == "<module>":
                if is_library(Path(frame.f_code.co_filename)):  # it is setting itself up
                    return
                reads.on_import.add(path)
                break
        reads.files.add(path)


def _callers() -> Iterator[FrameType]:
    """From the call that is being heard out to the first frame of the user's code."""
    frame = inspect.currentframe()
    while frame and frame.f_globals is globals():
        frame = frame.f_back
    while frame and not str(frame.f_globals.get("__name__")).startswith(_LISTENERS):
        yield frame
        frame = frame.f_back
