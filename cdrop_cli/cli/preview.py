"""What `sweep --dry-run` prints."""

import typer

from cdrop_cli.cli.console import print_tables
from cdrop_cli.render.labels import axis_label, clock_time, counted, value_label
from cdrop_cli.render.table import Table
from cdrop_cli.study.memory import in_words
from cdrop_cli.study.runs import Run
from cdrop_cli.workers.sweep import Preview


def _seeds(seeds: list[int]) -> str:
    is_range = len(seeds) > 2 and seeds == list(range(seeds[0], seeds[0] + len(seeds)))
    return f"{seeds[0]}–{seeds[-1]}" if is_range else ", ".join(map(str, seeds))


def print_preview(preview: Preview) -> None:
    arms: dict[tuple[int, int], list[Run]] = {}
    for run in preview.runs:
        arms.setdefault(run.roles[0].order, []).append(run)
    body = []
    for runs in arms.values():
        first, role = runs[0], runs[0].roles[0]
        cell = ", ".join(f"{axis_label(axis)}={value_label(value)}" for axis, value in role.cell.items())
        sizes = (
            ["–", "–"]
            if first.settings.function
            else [f"{first.network.survey.parameters:,}", f"{first.horizon.steps:,}"]
        )
        names = [f"{role.recipe} {cell}".strip(), role.schedule, _seeds([run.seed for run in runs])]
        body.append([*names, *sizes, f"{sum(run.id in preview.wanted for run in runs):,}"])
    header = ["Recipe", "Schedule", "Seeds", "Parameters", "Steps", "To train"]
    print_tables([Table(counted(len(preview.runs), "run"), header, body, 3)])
    if any(run.settings.function and run.id in preview.wanted for run in preview.runs):
        typer.echo("A function's memory and time show only when it runs; `cdrop train` makes one run.")
    elif preview.wanted:
        duration = (
            "not timed for a cluster" if preview.seconds is None else f"about {clock_time(max(1, preview.seconds))}"
        )
        typer.echo(f"Memory: about {in_words(preview.memory)}. Time: {duration}.")
