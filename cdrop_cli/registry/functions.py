"""A user's training function in a file: loading it, and telling when it has changed."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cdrop_cli.base.digests import digest
from cdrop_cli.base.errors import InputError, describe, unknown
from cdrop_cli.registry.files import IMPORTING, PluginFiles


@dataclass(frozen=True)
class Loaded:
    call: Callable[[Any], Any]
    source: str
    """A digest of its code, and of the user's own code and files that come with it."""


def require_one_argument(function: Callable[..., Any], name: str) -> None:
    try:
        inspect.signature(function).bind("trial")
    except TypeError:
        raise InputError(f"function {name} must take one argument, the trial") from None


def load_function(path: Path, name: str) -> Loaded:
    """Import the file and its neighbours afresh, so that nothing of an earlier run is left in their variables."""
    if not path.is_file():
        raise InputError(f"function.path: {path} is a folder" if path.is_dir() else f"{path} does not exist")
    try:
        with IMPORTING:
            module, code = PluginFiles([path.resolve()]).load(path.resolve())
    except SystemExit as error:
        raise InputError(f'{path} exits when imported; put its script under `if __name__ == "__main__":`') from error
    except Exception as error:
        raise InputError(f"{path} cannot be loaded: {describe(error)}") from error
    if not callable(function := getattr(module, name, None)):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise InputError(f"function.name: in {path.name}, {unknown('function', name, own)}")
    require_one_argument(function, name)
    return Loaded(function, digest(code.source, code.read_on_import))
