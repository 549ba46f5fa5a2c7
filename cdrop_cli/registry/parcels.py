"""A function that exists only in memory, such as a notebook's, packed with all of the user's own that it reaches."""

import copyreg
import dis
import io
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import cloudpickle

from cdrop_cli.base.digests import digest, text_digest
from cdrop_cli.base.errors import InputError, describe
from cdrop_cli.registry.functions import Loaded, require_one_argument
from cdrop_cli.registry.imports import Imports, is_library

_CACHED = type(lru_cache(len))
_BOOKKEEPING = {"__dict__", "__doc__", "__firstlineno__", "__module__", "__slotnames__", "__weakref__", "_abc_impl"}
"""What a class holds that says nothing of what it does."""


@dataclass(frozen=True)
class Parcel:
    name: str
    source: str
    """A digest of its code and of the values that it uses. Comments, and where it was typed, are no part of it."""
    content: bytes = field(repr=False)

    def open(self) -> Loaded:
        """A new copy each time, so that no run sees what another did to a global variable."""
        return Loaded(pickle.loads(self.content), self.source)


def _own_file(origin: str | None) -> Path | None:
    path = Path(origin or "").resolve()
    return path if path.suffix == ".py" and path.is_file() and not is_library(path) else None


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """With those of the functions that it defines."""
    for instruction in dis.get_instructions(code):
        yield instruction
        if isinstance(instruction.argval, CodeType):
            yield from _instructions(instruction.argval)


class _Outline:
    """Describes values in plain terms that are the same in every process, which a pickle's bytes are not."""

    def __init__(self) -> None:
        self.modules: dict[str, ModuleType] = {}
        """The user's own modules that it has met."""
        self.files: list[Path] = []
        self._open: dict[int, int] = {}
        self._closed: dict[int, tuple[object, str]] = {}

    def of(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if id(value) in self._open:
            return f"cycle {self._open[id(value)]}"
        if id(value) not in self._closed:
            self._open[id(value)] = len(self._open)
            self._closed[id(value)] = value, digest(type(value).__name__, *self._parts(value))
            del self._open[id(value)]
        return self._closed[id(value)][1]

    def _is_own(self, module_name: str | None) -> bool:
        module = sys.modules.get(module_name or "")
        if module is None or module_name == "__main__":
            return True
        if file := _own_file(getattr(module, "__file__", None)):
            self.modules[module.__name__] = module
            self.files.append(file)
        return file is not None

    def _parts(self, value: Any) -> list[Any]:
        torch = sys.modules.get("torch")
        match value:
            case bytes():
                return [value]
            case _ if type(value) in (list, tuple):
                return [list(map(self.of, value))]
            case _ if type(value) in (dict, MappingProxyType):
                return [[(self.of(key), self.of(item)) for key, item in value.items()]]
            case set() | frozenset():
                return [sorted(map(self.of, value))]
            case _ if torch and isinstance(value, torch.Tensor):
                flat = value.detach().cpu().to_dense().flatten().clone(memory_format=torch.contiguous_format)
                return [str(value.dtype), list(value.shape), flat.view(torch.uint8).numpy().data]
            case CodeType():
                names = value.co_names, value.co_varnames, value.co_freevars
                return [value.co_code, value.co_exceptiontable, names, self.of(value.co_consts)]
            case FunctionType() | type() | ModuleType():
                return self._of_definition(value)
            case _ if isinstance(value, _CACHED):
                return [self.of(value.__wrapped__)]
            case property():
                return [self.of((value.fget, value.fset))]
            case staticmethod() | classmethod():
                return [self.of(value.__func__)]
        return self._of_instance(value)

    def _of_definition(self, value: Any) -> list[Any]:
        if isinstance(value, ModuleType):
            members = {name: item for name, item in vars(value).items() if not name.startswith("__")}
            return [self.of(members) if self._is_own(value.__name__) else value.__name__]
        if isinstance(value, type):
            members = {name: item for name, item in vars(value).items() if name not in _BOOKKEEPING}
            return [self.of((value.__bases__, members)) if self._is_own(value.__module__) else value.__qualname__]
        if not self._is_own(value.__module__) and "<locals>" not in value.__qualname__:
            return [value.__module__, value.__qualname__]
        instructions = list(_instructions(value.__code__))
        for name in (each.argval for each in instructions if each.opname == "IMPORT_NAME"):
            with suppress(ImportError, ValueError):
                self.files += filter(None, [_own_file(getattr(find_spec(name), "origin", None))])
        names = [each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
        used = {name: value.__globals__[name] for name in names if name in value.__globals__}
        enclosed = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # it is empty
                enclosed.append(cell.cell_contents)
        return [self.of((value.__code__, value.__defaults__, value.__kwdefaults__, enclosed, used))]

    def _of_instance(self, value: Any) -> list[Any]:
        """By what it would be built again from. What cannot be, such as a lock, holds no setting."""
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except (TypeError, pickle.PicklingError):
            return []
        if isinstance(reduced, str):
            return [reduced]
        return [self.of([list(part) if isinstance(part, Iterator) else part for part in reduced])]


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> object:
    return lru_cache(**parameters)(function)


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """A function under `functools.cache` would go by its name, which means nothing in another process."""
        if isinstance(value, _CACHED):
            return _cached, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def pack(function: Callable[..., Any]) -> Parcel:
    inner = function.func if isinstance(function, partial) else function
    name = getattr(inner, "__name__", type(inner).__name__).strip("<>")
    require_one_argument(function, name)
    outline, content = _Outline(), io.BytesIO()
    try:
        source = outline.of(function)
        with ExitStack() as by_value:  # workers then run what is in memory here, whatever their disks hold
            for module_name in outline.modules.keys() - cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(outline.modules[module_name])
                by_value.callback(cloudpickle.unregister_pickle_by_value, outline.modules[module_name])
            _Packer(content).dump(function)
    except Exception as error:
        raise InputError(
            f"function {name} uses something that cannot be copied for each run ({describe(error)}); "
            "make that inside the function, or give the function's file as function.path"
        ) from error
    return Parcel(name, digest(source, text_digest(Imports(dict.fromkeys(outline.files)).files)), content.getvalue())
