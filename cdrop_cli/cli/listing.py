"""`cdrop list`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from cdrop_cli.cli.console import print_tables
from cdrop_cli.cli.options import Plugins

if TYPE_CHECKING:
    from cdrop_cli.registry.discovery import Category, Entry, Registry

_CATEGORIES: dict[str, "Category"] = {"schedules": "schedule", "models": "model", "datasets": "dataset"}


class Topic(StrEnum):
    schedules = "schedules"
    models = "models"
    datasets = "datasets"
    recipes = "recipes"
    plugins = "plugins"


def _describe(entry: "Entry") -> list[str]:
    from cdrop_cli.registry.discovery import BUILT_IN

    options = ", ".join(
        f"{name} (required)" if field.is_required() else name if field.default is None else f"{name}={field.default}"
        for name, field in entry.options.model_fields.items()
    )
    origin = "" if entry.plugin == BUILT_IN else f" [{entry.plugin}]"
    return [entry.name, "\n".join(filter(None, [entry.summary + origin, options and f"  {options}"]))]


def _lines(topic: Topic, registry: "Registry") -> list[list[str]]:
    from cdrop_cli.recipe.files import shipped

    if topic in _CATEGORIES:
        return [_describe(entry) for entry in registry.entries(_CATEGORIES[topic])]
    if topic == Topic.recipes:  # the first line of a recipe is its command, and the second says what it is
        return [[name, path.read_text("utf-8").splitlines()[1].removeprefix("# ")] for name, path in shipped().items()]
    entries = [entry for category in _CATEGORIES.values() for entry in registry.entries(category)]
    offers = {name: ", ".join(entry.name for entry in entries if entry.plugin == name) for name in registry.plugins}
    return [list(line) for line in (offers | {name: f"broken: {why}" for name, why in registry.broken.items()}).items()]


def listing(
    topic: Annotated[Topic | None, typer.Argument(case_sensitive=False, help="Default: everything.")] = None,
    plugins: Plugins = None,
) -> None:
    """List schedules, models, data sets, recipes or plugins."""
    from cdrop_cli.registry.discovery import load_registry
    from cdrop_cli.render.table import Table

    registry = load_registry(plugins or ())
    print_tables([Table("", [each.title(), ""], _lines(each, registry), 2) for each in ([topic] if topic else Topic)])
