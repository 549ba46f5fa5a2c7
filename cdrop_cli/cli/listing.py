"""`cdrop list`."""

import shlex
import time
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cdrop_cli.base.errors import InputError
from cdrop_cli.cli.console import print_tables
from cdrop_cli.cli.options import Out, Plugins

if TYPE_CHECKING:
    from cdrop_cli.registry.discovery import Category, Entry, Registry
    from cdrop_cli.render.table import Table
    from cdrop_cli.store.studies import Study

_CATEGORIES: dict[str, "Category"] = {"schedules": "schedule", "models": "model", "datasets": "dataset"}


class Topic(StrEnum):
    schedules = "schedules"
    models = "models"
    datasets = "datasets"
    recipes = "recipes"
    plugins = "plugins"
    runs = "runs"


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


def _study_line(study: "Study", out: Path) -> list[str]:
    from rich.filesize import decimal

    from cdrop_cli.store.studies import size_of

    counts = [f"{count:,} {status}" for status, count in study.statuses.most_common()]
    if shared := sum(len(run.recipes) > 1 for run in study.runs):
        counts[-1] += f" ({shared:,} shared)"
    for kind, count in Counter("search" if each.finished else "unfinished search" for each in study.searches).items():
        counts.append(f"1 {kind}" if count == 1 else f"{count} {kind}es")
    models = sum(run.has_weights for run in study.runs)
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(study.last_used))
    kept = f"{models:,} kept" if models else "none"
    return [study.name, study.state(out), ", ".join(counts), kept, decimal(size_of(study.all_runs)), when]


def _studies_table(out: Path) -> "Table":
    from cdrop_cli.render.table import Table
    from cdrop_cli.store.folder import find_runs
    from cdrop_cli.store.studies import find_studies

    if out.exists() and not out.is_dir():
        raise InputError(f"--out: {out} is a file, not a folder")
    studies = sorted(find_studies(out).values(), key=lambda study: -study.last_used)
    below = sorted({run.path.parent for run in find_runs(out)} - {out, out.parent}) if out.is_dir() else []
    notes = [f"More runs: {shlex.join(['cdrop', 'list', 'runs', '--out', str(folder)])}" for folder in below]
    if not studies:
        return Table.of_notes(notes or [f"The folder {out} holds no runs; `cdrop sweep quickstart` makes some."])
    if any(len(run.recipes) > 1 for study in studies for run in study.runs):
        notes.insert(0, "A shared run counts towards the size of each of its studies.")
    header = ["Study", "State", "Runs", "Models", "Size", "Last used"]
    return Table("", header, [_study_line(study, out) for study in studies], 4, notes)


def listing(
    topic: Annotated[Topic | None, typer.Argument(case_sensitive=False, help="Default: all but runs.")] = None,
    out: Out = Path("runs"),
    plugins: Plugins = None,
) -> None:
    """List schedules, models, data sets, recipes, plugins, or your stored runs."""
    from cdrop_cli.registry.discovery import load_registry
    from cdrop_cli.render.table import Table

    if topic == Topic.runs:
        print_tables([_studies_table(out.expanduser())])
        return
    registry, topics = load_registry(plugins or ()), [topic] if topic else [each for each in Topic if each != "runs"]
    print_tables([Table("", [each.title(), ""], _lines(each, registry), 2) for each in topics])
