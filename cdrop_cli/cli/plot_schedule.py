"""`cdrop plot-schedule`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from cdrop_cli.base.errors import InputError
from cdrop_cli.cli.console import deliver
from cdrop_cli.cli.options import Plugins

MAX_STEPS = 1_000_000


class Quantity(StrEnum):
    retain = "retain"
    drop = "drop"
    weight = "weight"
    entropy = "entropy"


class PlotFormat(StrEnum):
    plot = "plot"
    csv = "csv"


def plot_schedule(
    kinds: Annotated[
        list[str] | None,
        typer.Option("--kind", metavar="NAME", help="A schedule. Repeatable. Default: the paper's four."),
    ] = None,
    options: Annotated[
        list[str] | None, typer.Option("--set", metavar="OPTION=VALUE", help="A schedule's option, such as degree=3.")
    ] = None,
    steps: Annotated[str, typer.Option(metavar="T", help="The length of the run.")] = "10000",
    retain: Annotated[
        float, typer.Option(metavar="SHARE", help="The probability of keeping a unit at full strength.")
    ] = 0.5,
    show: Annotated[list[Quantity] | None, typer.Option(help="What to draw. Repeatable. Default: retain.")] = None,
    units: Annotated[
        int, typer.Option(min=1, max=100_000, metavar="N", help="The layer's size, for the entropy.")
    ] = 100,
    steps_per_epoch: Annotated[int | None, typer.Option(min=1, metavar="N", help="For durations such as 10ep.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a PNG, SVG, PDF or CSV file.")] = None,
    form: Annotated[
        PlotFormat, typer.Option("--format", case_sensitive=False, help="Draw, or print every step.")
    ] = PlotFormat.plot,
    plugins: Plugins = None,
) -> None:
    """Draw schedules, in the terminal or to a file.

    poly and power are drawn as families unless their degree or alpha is set. The paper's Figure 2 is
    --kind curriculum --kind poly --kind power.
    """
    from cdrop_cli.base.durations import Horizon, read_duration
    from cdrop_cli.recipe.overrides import read_override
    from cdrop_cli.registry.discovery import load_registry
    from cdrop_cli.render.schedule_plots import Plot, curves

    length = read_duration(steps)
    if not isinstance(length, int) or not 1 <= length <= MAX_STEPS:
        raise InputError(f"--steps: expected a number of steps from 1 to {MAX_STEPS:,}, not {steps}")
    if not 0 < retain <= 1:
        raise InputError(f"--retain is the probability of keeping a unit, above 0 and at most 1, not {retain}")
    given = {key.removeprefix("schedule."): value for key, value in map(read_override, options or [])}
    horizon, registry = Horizon(length, steps_per_epoch), load_registry(plugins or ())
    found = curves(kinds or ["none", "constant", "anti", "curriculum"], given, horizon, registry)
    plot = Plot(found, list(dict.fromkeys(show or [Quantity.retain])), retain, units)

    if form == PlotFormat.csv or (out and out.suffix.lower() == ".csv"):
        from cdrop_cli.render.spreadsheet import csv_text

        deliver(csv_text(plot.lines()), out)
        return
    from rich.console import Console
    from rich.text import Text

    console = Console()
    if out:
        from cdrop_cli.render.canvas import format_of, render

        deliver(render(plot.figure(), format_of(out)), out)
    else:
        for quantity in plot.quantities:
            console.print(Text.from_ansi(plot.in_braille(quantity, min(console.width, 110))), soft_wrap=True)
    for group, remark in plot.remarks().items():
        console.print(Text.assemble(("" if out else "━━ ", plot.colours[group]), (group, "bold"), f": {remark}"))
