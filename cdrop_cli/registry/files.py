"""Importing plugin files so that, like scripts, they can import their neighbours."""

import importlib
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import cache_from_source, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import ClassVar

from cdrop_cli.base.digests import digest
from cdrop_cli.base.errors import InputError
from cdrop_cli.registry.code import PluginCode
from cdrop_cli.registry.imports import NEVER_OWN, Imports, file_among, is_library
from cdrop_cli.registry.reads import is_noticing, noticing

IMPORTING = threading.RLock()
"""Held while the process's modules are swapped: a cluster's worker may start packs in several threads."""


class PluginFiles:
    """The plugin files of one command. A process has one `sys.modules`, so only one set of them is current."""

    _current: ClassVar["PluginFiles | None"] = None

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = files
        self._folders = list(dict.fromkeys(file.parent for file in files))
        self._listing = self._list()
        self._imports = Imports(())
        self._added: list[str] = []
        self._code: list[PluginCode] = []

    def _list(self) -> set[Path]:
        return {file for folder in self._folders for file in folder.glob("*.py")}

    @property
    def is_stale(self) -> bool:
        """Whether importing them again could give something else."""
        is_edited = self._listing != self._list() or any(code.is_edited for code in self._code)
        return is_edited or PluginFiles._current is not self

    def load(self, file: Path) -> tuple[ModuleType, PluginCode]:
        if file.suffix != ".py":
            raise InputError("it is not a .py file")
        self.make_current()
        name = f"cdrop_plugin_{digest(str(file))}"
        spec = spec_from_file_location(name, file, submodule_search_locations=[str(file.parent)])
        assert spec is not None
        _forget({name})
        module = sys.modules[name] = module_from_spec(spec)
        path_before = list(sys.path)
        with noticing() as reads:
            try:
                exec(compile(file.read_bytes(), file, "exec"), module.__dict__)
            finally:  # after a failure too, so that the next attempt starts afresh
                self._added += [entry for entry in sys.path if entry not in path_before and not is_library(Path(entry))]
                self._code.append(code := PluginCode(Imports([file], self._folders).files, reads.files))
        for imported in Imports(self._files, self._folders).modules:
            file_among(self._places, imported)
        return module, code

    @property
    def _places(self) -> list[Path]:
        """The files' folders, and those that they have put on the path."""
        return list(dict.fromkeys([*self._folders, *(Path(entry).resolve() for entry in self._added)]))

    def make_current(self) -> None:
        """From now on, imports find these files' neighbours as they are on disk."""
        with IMPORTING:
            if PluginFiles._current is self:
                return
            if PluginFiles._current:
                PluginFiles._current._leave()
            # Last on the path, so that torch never gets a stray `profile.py`. `find_spec` serves those that are meant.
            wanted = dict.fromkeys([*self._added, *map(str, self._folders)])
            self._added = [entry for entry in wanted if entry not in sys.path]
            sys.path += self._added
            sys.meta_path.insert(0, self)
            PluginFiles._current = self
            importlib.invalidate_caches()
            self._imports = Imports(self._files, self._folders)
            _forget(self._imports.packages)
            _remove_bytecode(self._imports.files)

    def _leave(self) -> None:
        paths = {path for code in self._code for path in code.stamps if path.suffix == ".py"}
        texts = set(map(str, paths))
        modules = ((name, module) for name, module in list(sys.modules.items()) if type(module) is ModuleType)
        _forget({name.partition(".")[0] for name, module in modules if vars(module).get("__file__") in texts})
        _remove_bytecode(paths)
        sys.path[:] = [entry for entry in sys.path if entry not in self._added]
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        """Python asks this before it looks along its path."""
        package = name.partition(".")[0]
        if package not in NEVER_OWN and is_noticing():  # a name that a plugin computes may be ambiguous too
            file_among(self._places, name)
        if package not in self._imports.packages:
            return None
        beside = self._imports.neighbours.get(name)
        spec = spec_from_file_location(name, beside) if beside else PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _ApartFromTheFactory(name, spec.loader.path)
        return spec


class _ApartFromTheFactory(SourceFileLoader):
    """A factory may first be called on the meta device, and must draw the same weights whether or not it imports."""

    def exec_module(self, module: ModuleType) -> None:
        with ExitStack() as stack:
            if torch := sys.modules.get("torch"):
                stack.enter_context(torch.device("cpu"))
                stack.enter_context(torch.random.fork_rng(devices=[]))
            super().exec_module(module)


def _forget(packages: set[str]) -> None:
    for name in list(sys.modules):
        if (package := name.partition(".")[0]) in packages and package not in NEVER_OWN:
            del sys.modules[name]


def _remove_bytecode(files: Iterable[Path]) -> None:
    """Python takes it for current after an edit that keeps the file's size and falls within the same second."""
    for file in files:
        with suppress(OSError):
            Path(cache_from_source(str(file))).unlink()
