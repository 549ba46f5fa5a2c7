"""Finding schedules, models and data sets by name, among the built-ins, installed plugins and plugin files."""

import inspect
import logging
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import pluggy

from cdrop_cli.base.digests import digest, source_digest
from cdrop_cli.base.errors import InputError, describe, unknown
from cdrop_cli.base.options import Section, Spec, normal_name, options_of, validate
from cdrop_cli.registry import builtin, hooks
from cdrop_cli.registry.hooks import Factory

Category = Literal["schedule", "model", "dataset"]
BUILT_IN = "built-in"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entry:
    category: Category
    name: str
    factory: Factory
    plugin: str
    module: str

    @property
    def options(self) -> type[Section]:
        return options_of(self.factory, skip=int(self.category != "schedule"))

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.factory) or "").partition("\n")[0]

    @property
    def source(self) -> str | None:
        """A digest of a plugin's code; None for a built-in."""
        return None if self.plugin == BUILT_IN else source_digest(self.module)


class Registry:
    def __init__(self, files: Iterable[Path] = ()) -> None:
        self.files = tuple(files)
        self.broken: dict[str, str] = {}
        self._entries: dict[Category, list[Entry]] = {}
        self._manager = pluggy.PluginManager("cdrop")
        self._manager.add_hookspecs(hooks)
        self._manager.register(builtin, BUILT_IN)
        for point in entry_points(group="cdrop"):
            try:
                self._register(point.load(), point.name)
            except (Exception, SystemExit) as error:
                self._report(point.name, error)
        for file in self.files:
            try:
                self._register(_import_file(file), file.name)
            except (Exception, SystemExit) as error:  # asked for by name, so going on without it would mislead
                raise InputError(f"plugin file {file} cannot be loaded: {describe(error)}") from error

    def _register(self, plugin: object, name: str) -> None:
        while self._manager.has_plugin(name):
            name += "'"
        self._manager.register(plugin, name)
        try:
            self._manager.check_pending()  # catches a misspelt hook
        except pluggy.PluginValidationError:
            self._manager.unregister(name=name)
            raise

    def _report(self, plugin: str, error: BaseException) -> None:
        self.broken[plugin] = describe(error)
        log.warning("Plugin %s is broken and was skipped: %s", plugin, self.broken[plugin])

    @property
    def plugins(self) -> list[str]:
        return [name for name, _ in self._manager.list_name_plugin()]

    def entries(self, category: Category) -> list[Entry]:
        if category not in self._entries:
            found = self._entries[category] = []
            # Each plugin is called on its own, so that one which raises takes no other down with it.
            for hook in getattr(self._manager.hook, f"cdrop_{category}s").get_hookimpls():
                try:
                    offered = [
                        Entry(category, normal_name(name), factory, hook.plugin_name, hook.function.__module__)
                        for name, factory in (hook.function() or {}).items()
                    ]
                    if hook.plugin_name != BUILT_IN:
                        for entry in offered:
                            _ = entry.options  # a signature that cannot be read shows up here
                    found += offered
                except Exception as error:
                    self._report(hook.plugin_name, error)
        return self._entries[category]

    def find(self, category: Category, name: str) -> Entry:
        matches = [entry for entry in self.entries(category) if entry.name == normal_name(name)]
        if not matches:
            raise InputError(unknown(category, name, (entry.name for entry in self.entries(category))))
        if len(matches) > 1:
            plugins = " and ".join(entry.plugin for entry in matches)
            raise InputError(f"{category} {name!r} is defined by both {plugins}; rename or remove one")
        return matches[0]

    def check(
        self, category: Category, name: str, options: Mapping[str, Any], also_known: tuple[str, ...] = ()
    ) -> Spec:
        """Validate a factory's options, and fill in its defaults."""
        entry = self.find(category, name)
        checked = validate(entry.options, options, category, also_known)
        return Spec(name=entry.name, options=checked.model_dump(mode="json"))

    def make(self, category: Category, spec: Spec, *first: object) -> Any:
        """Call a factory. What it raises on its options or data is bad input."""
        entry = self.find(category, spec.name)
        options = dict(validate(entry.options, spec.options, category))
        try:
            return entry.factory(*first, **options)
        except (InputError, MemoryError):
            raise
        except Exception as error:
            raise InputError(f"{category} {spec.name}: {describe(error)}") from error

    def label(self, schedule: Spec) -> str:
        """A schedule's name, with the options that differ from their defaults: `poly(degree=3)`."""
        fields = self.find("schedule", schedule.name).options.model_fields
        changed = [
            f"{key}={value:.12g}" if isinstance(value, float) else f"{key}={value}"
            for key, value in schedule.options.items()
            if (tuple(value) if isinstance(fields[key].default, tuple) else value) != fields[key].default
        ]
        return f"{schedule.name}({', '.join(changed)})" if changed else schedule.name


def _import_file(file: Path) -> ModuleType:
    name = f"cdrop_plugin_{digest(str(file), file.read_bytes())}"
    spec = spec_from_file_location(name, file)
    if spec is None:
        raise InputError("it is not a .py file")
    module = sys.modules[name] = module_from_spec(spec)
    # Compiled from the source itself: cached bytecode can miss an edit made within the same second.
    exec(compile(file.read_bytes(), file, "exec"), module.__dict__)
    return module


@cache
def _registry(files: tuple[Path, ...], contents: tuple[bytes, ...]) -> Registry:
    return Registry(files)


def load_registry(files: Iterable[str | Path] = ()) -> Registry:
    """The registry with these plugin files, loaded again only when one of them has changed."""
    paths = tuple(dict.fromkeys(Path(file).expanduser().resolve() for file in files))
    for path in paths:
        if not path.is_file():
            raise InputError(f"plugin file {path} does not exist")
    return _registry(paths, tuple(path.read_bytes() for path in paths))
