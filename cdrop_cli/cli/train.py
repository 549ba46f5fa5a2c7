"""`cdrop train`."""

from pathlib import Path
from typing import Annotated

import typer

from cdrop_cli.cli.console import note
from cdrop_cli.cli.options import RECIPE_HELP, DataDir, Device, Out, Plugins, Set


def train(
    recipe: Annotated[str, typer.Argument(metavar="RECIPE", help=RECIPE_HELP)],
    overrides: Set = None,
    out: Out = Path("runs"),
    data_dir: DataDir = None,
    device: Device = "auto",
    plugins: Plugins = None,
) -> None:
    """Train one run and keep its weights."""
    from cdrop_cli.api import finish_sweep, plan_sweep

    planned = plan_sweep(
        [recipe],
        overrides or (),
        out=out,
        data_dir=data_dir,
        device=device,
        keep_weights=True,
        plugins=plugins or (),
        single=True,
    )
    from cdrop_cli.cli.progress import progress_display
    from cdrop_cli.metrics import METRICS
    from cdrop_cli.report.caveats import IMBALANCED, caveats
    from cdrop_cli.report.labels import number
    from cdrop_cli.report.rows import gather

    with progress_display() as show:
        runs = finish_sweep(planned, show)
    if not runs or runs[0].record.result.weights is None:
        for run in runs:
            note(
                f"error: the run in {run.folder} is {run.status}: {run.record.result.error or 'it has no weights yet'}"
            )
        raise typer.Exit(1)
    (run,), (row,) = runs, gather(runs)
    typer.echo(f"{row.recipe}: {next(iter(row.arms))}, seed {run.record.seed}, {run.record.result.steps:,} steps")
    shown = [row.default_metric, *row.metrics, "peak-val", *["balanced"] * (row.data.imbalance >= IMBALANCED)]
    for name in filter(run.metrics.__contains__, dict.fromkeys(shown)):
        typer.echo(f"  {name:17}{number(run.metrics[name], METRICS[name].decimals):>6}  {METRICS[name].meaning}")
    typer.echo("\n".join([*caveats([row]), f"Run folder: {run.folder}"]))
