"""What a plugin's models depend on besides their options: its code, and the files that it reads."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import EntryPoint
from pathlib import Path
from types import ModuleType

from cdrop_cli.base.digests import file_digest, source_files, text_digest
from cdrop_cli.base.options import Spec
from cdrop_cli.registry.imports import Imports
from cdrop_cli.registry.reads import noticing

_SMALL_BYTES = 1 << 20


def _stamp(path: Path) -> object:
    """Changes with the file. A small one is read, because two quick edits can have the same time."""
    try:
        status = path.stat()
        return file_digest(path) if status.st_size < _SMALL_BYTES else (status.st_size, status.st_ctime_ns)
    except OSError:
        return None


@dataclass(frozen=True)
class ModelCall:
    """One way of calling a model's factory."""

    arguments: str
    words: frozenset[str]
    """Its options' values, without any folders."""

    @classmethod
    def of(cls, model: Spec, task: object) -> "ModelCall":
        return cls(repr((model, task)), frozenset(Path(str(value)).name for value in model.options.values()))

    def names(self, path: Path) -> bool:
        return not self.words.isdisjoint((path.name, path.stem))


class PluginCode:
    def __init__(self, sources: Iterable[Path], read_on_import: Iterable[Path]) -> None:
        self._sources = list(sources)
        self.source = text_digest(self._sources)
        """A digest of the plugin's source, and of the user's own modules that it imports."""
        self.stamps: dict[Path, object] = {}
        """Of every file that it is known to have used, as it was then."""
        self._held: dict[Path, str] = {}
        """Digests of the files that it reads once and remembers, so that any of its models may depend on them."""
        self._picked: set[Path] = set()
        """Those of them that an option picked, which count only for the models that name them."""
        self._last_read: dict[ModelCall, set[Path]] = {}
        self._needs: dict[ModelCall, set[Path]] = {}
        self._watch(self._sources)
        self._hold(read_on_import)

    @property
    def is_edited(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in list(self.stamps.items()))

    @property
    def read_on_import(self) -> list[tuple[str, str]]:
        """The name and digest of each file that it has read once and remembers."""
        return sorted((path.name, held) for path, held in self._held.items())

    def _watch(self, paths: Iterable[Path]) -> None:
        self.stamps |= {path: _stamp(path) for path in paths if path not in self.stamps}

    def _beyond_source(self, paths: Iterable[Path]) -> set[Path]:
        return {path for path in paths if path.is_file() and not any(map(path.samefile, self._sources))}

    def _hold(self, paths: Iterable[Path]) -> None:
        self._watch(new := self._beyond_source(paths) - self._held.keys())
        self._held |= {path: file_digest(path) for path in new}

    @contextmanager
    def in_hook(self) -> Iterator[None]:
        with noticing() as reads:
            try:
                yield
            finally:
                self._hold(reads.files)

    @contextmanager
    def in_factory(self, call: ModelCall | None) -> Iterator[None]:
        """`call` is None for data and schedules, which are known by their values."""
        with noticing() as reads:
            try:
                yield
            finally:
                self._hold(reads.on_import)
                if call:
                    self._watch(read := self._beyond_source(reads.files))
                    # What the same call read before, and not now, is in a cache or in `sys.modules`.
                    remembered = self._last_read.get(call, set()) - read - self._held.keys()
                    self._picked |= set(filter(call.names, remembered))
                    self._hold(remembered)
                    self._last_read[call] = read

    def digests_of_reads(self, call: ModelCall) -> list[tuple[str, str]]:
        """The name and digest of each file, beyond the source, that a model depends on. Make it twice first."""
        held = {path for path in self._held if path not in self._picked or call.names(path)}
        paths = self._needs.setdefault(call, held | self._last_read[call])
        return sorted((path.name, self._held.get(path) or file_digest(path)) for path in paths)


_installed: dict[ModuleType, PluginCode] = {}


def load_installed(point: EntryPoint) -> tuple[object, PluginCode]:
    """An installed plugin, with its code as it was when this process imported it."""
    with noticing() as reads:
        plugin = point.load()
    package = sys.modules[point.module.partition(".")[0]]
    if package not in _installed:
        _installed[package] = PluginCode(Imports(source_files(package)).files, reads.files)
    return plugin, _installed[package]
