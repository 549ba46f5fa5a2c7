"""Checking that a worker has the same code and data as the command that sends it work."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from cdrop_cli import __version__
from cdrop_cli.base.digests import source_digest
from cdrop_cli.base.errors import InputError
from cdrop_cli.data.prepare import Partition, Splits, partition
from cdrop_cli.models.loaded import loaded_digest
from cdrop_cli.recipe.schema import Data
from cdrop_cli.registry.discovery import Registry, load_registry
from cdrop_cli.registry.functions import Loaded
from cdrop_cli.study.functions import as_a_script, load, named_files
from cdrop_cli.study.runs import Run

_last: dict[Data, Partition] = {}


def _release() -> str:
    return f"{__version__} (code {source_digest('cdrop_cli')[:8]})"


def remember(divided: Partition | None) -> None:
    """Keep one data set for the next pack in this process."""
    _last.clear()
    if divided:
        _last[divided.data] = divided


@dataclass(frozen=True)
class Environment:
    release: str
    plugin_files: Sequence[Path]
    data_folder: Path | None
    """A worker that has no such folder uses its own default."""
    working_folder: Path
    """Where a function runs, on any worker that has it."""

    @classmethod
    def here(cls, registry: Registry, data_folder: Path | None) -> "Environment":
        return cls(_release(), registry.files, data_folder and data_folder.absolute(), Path.cwd())

    def enter(self, run: Run) -> None:
        """Refuse a run unless this process has all that it was planned with."""
        if run.settings.function:
            self.registry()
            with self.around_function(run):
                self.function(run)
        else:
            self.materials(run)

    def registry(self) -> Registry:
        if _release() != self.release:
            raise InputError(f"it has cdrop {_release()}, but this command has {self.release}")
        return load_registry(file for file in self.plugin_files if file.exists())

    def around_function(self, run: Run) -> AbstractContextManager[None]:
        assert run.settings.function
        folder = self.working_folder if self.working_folder.is_dir() else Path()
        return as_a_script(run.settings.function, run.seed, folder)

    def function(self, run: Run) -> Loaded:
        """Call this within `around_function`."""
        function = run.settings.function
        assert function
        files, loaded = named_files(function), load(function)  # in this order: its file may change the folder
        if (loaded.source, files) != (run.network.source, run.network.loaded):
            raise InputError(f"function {function.name} or its files are not as they were when this command began")
        return loaded

    def materials(self, run: Run) -> tuple[Registry, Splits]:
        """This process's registry and data for a run of the engine, if they are what the run was planned with."""
        registry = self.registry()
        model = run.network.spec.name
        if registry.find("model", model).source != run.network.source:
            raise InputError(f"its plugin for model {model} has different code")
        if run.network.loaded and loaded_digest(run.network.spec, run.network.task, registry) != run.network.loaded:
            raise InputError(f"the files that model {model} loads have different content")
        data, fold = run.settings.dataset, run.data.fold
        divided = _last.get(data)  # held here, since another thread may remember other data
        if divided is None or divided.cut(fold).fingerprint != run.data.fingerprint:
            remember(divided := None)  # its memory is needed for the next
            folder = self.data_folder if self.data_folder and self.data_folder.exists() else None
            remember(divided := partition(data, folder, registry))
        splits = divided.cut(fold)
        if splits.fingerprint != run.data.fingerprint:
            raise InputError(f"its copy of data set {data.source.name} has different content")
        return registry, splits
