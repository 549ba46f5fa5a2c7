"""Finding schedules, models and data sets by name, among the built-ins, installed plugins and plugin files."""

import inspect
import logging
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal, get_args

import pluggy

from cdrop_cli.base.errors import InputError, describe, unknown
from cdrop_cli.base.options import Section, Spec, normal_name, options_of, validate
from cdrop_cli.registry import builtin, hooks
from cdrop_cli.registry.code import ModelCall, PluginCode, load_installed
from cdrop_cli.registry.files import IMPORTING, PluginFiles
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
    code: PluginCode | None
    """None for a built-in."""

    @property
    def options(self) -> type[Section]:
        return options_of(self.factory, skip=int(self.category != "schedule"))

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.factory) or "").partition("\n")[0]

    @property
    def source(self) -> str | None:
        """A digest of a plugin's code, with the user's own modules that it imports; None for a built-in."""
        return self.code.source if self.code else None


def _manager_of(plugins: Mapping[str, object]) -> pluggy.PluginManager:
    manager = pluggy.PluginManager("cdrop")
    manager.add_hookspecs(hooks)
    for name, plugin in plugins.items():
        manager.register(plugin, name)
    return manager


class Registry:
    def __init__(self, files: Iterable[Path] = ()) -> None:
        self.files = tuple(files)
        self.broken: dict[str, str] = {}
        self._entries: dict[Category, list[Entry]] = {}
        self._code: dict[str, PluginCode] = {}
        self._plugin_files = PluginFiles(self.files)
        self._manager = _manager_of({BUILT_IN: builtin})
        for point in entry_points(group="cdrop"):
            try:
                self._register(point.name, *load_installed(point))
            except (Exception, SystemExit) as error:
                self._report(point.name, error)
        for file in self.files:
            try:
                self._register(file.name, *self._plugin_files.load(file))
            except (Exception, SystemExit) as error:  # asked for by name, so going on without it would mislead
                raise InputError(f"plugin file {file} cannot be loaded: {describe(error)}") from error

    @property
    def is_stale(self) -> bool:
        return bool(self.files) and self._plugin_files.is_stale

    def _register(self, name: str, plugin: object, code: PluginCode) -> None:
        while self._manager.has_plugin(name):
            name += "'"
        self._manager.register(plugin, name)
        try:
            self._manager.check_pending()  # catches a misspelt hook
        except pluggy.PluginValidationError:
            self._manager.unregister(name=name)
            raise
        self._code[name] = code

    def _make_current(self) -> None:
        if self.files:
            self._plugin_files.make_current()

    def _report(self, plugin: str, error: BaseException) -> None:
        self.broken[plugin] = describe(error)
        log.warning("Plugin %s is broken and was skipped: %s", plugin, self.broken[plugin])

    @property
    def plugins(self) -> list[str]:
        return [name for name, _ in self._manager.list_name_plugin()]

    def hooks_with(self, others: Mapping[str, object]) -> pluggy.HookRelay:
        """The hooks of its plugins and of these others, which serve one command while a registry serves many."""
        self._make_current()
        return _manager_of({**dict(self._manager.list_name_plugin()), **others}).hook

    def entries(self, category: Category) -> list[Entry]:
        if category not in self._entries:
            found = self._entries[category] = []
            self._make_current()
            # Each plugin is called on its own, so that one which raises takes no other down with it.
            for hook in getattr(self._manager.hook, f"cdrop_{category}s").get_hookimpls():
                try:
                    code = self._code.get(hook.plugin_name)
                    with code.in_hook() if code else nullcontext():
                        factories = hook.function() or {}
                    offered = [
                        Entry(category, normal_name(name), factory, hook.plugin_name, code)
                        for name, factory in factories.items()
                    ]
                    if code:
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
        if category != "schedule":  # so that a new built-in breaks no plugin. Reports know schedules by their names.
            matches = [entry for entry in matches if entry.plugin != BUILT_IN] or matches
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
        self._make_current()
        call = ModelCall.of(spec, *first) if category == "model" else None
        try:
            with entry.code.in_factory(call) if entry.code else nullcontext():
                return entry.factory(*first, **options)
        except (InputError, MemoryError):
            raise
        except Exception as error:
            raise InputError(f"{category} {spec.name}: {describe(error)}") from error

    def digests_of_reads(self, model: Spec, task: object) -> list[tuple[str, str]]:
        """Of the files that a plugin read for a model that has been made twice."""
        for category in get_args(Category):  # every hook has run, whichever of them this process needs
            self.entries(category)
        code = self.find("model", model.name).code
        return code.digests_of_reads(ModelCall.of(model, task)) if code else []

    def label(self, schedule: Spec) -> str:
        """A schedule's name, with the options that differ from their defaults: `poly(degree=3)`."""
        fields = self.find("schedule", schedule.name).options.model_fields
        changed = [
            f"{key}={value:.12g}" if isinstance(value, float) else f"{key}={value}"
            for key, value in schedule.options.items()
            if (tuple(value) if isinstance(fields[key].default, tuple) else value) != fields[key].default
        ]
        return f"{schedule.name}({', '.join(changed)})" if changed else schedule.name


@cache
def _registry(files: tuple[Path, ...]) -> Registry:
    return Registry(files)


def load_registry(files: Iterable[str | Path] = ()) -> Registry:
    """The registry with these plugin files, loaded again when they, or what they import or read, have changed."""
    paths = tuple(dict.fromkeys(Path(file).expanduser().resolve() for file in files))
    for path in paths:
        if not path.is_file():
            raise InputError(f"plugin file {path} does not exist")
    with IMPORTING:
        if _registry(paths).is_stale:
            _registry.cache_clear()
        return _registry(paths)
