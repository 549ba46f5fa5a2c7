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
    from cdrop_cli.analysis.rows import gather
    from cdrop_cli.cli.progress import progress_display
    from cdrop_cli.objectives.metrics import METRICS
    from cdrop_cli.render.caveats import IMBALANCED, caveats
    from cdrop_cli.render.labels import number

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
    shown, score = [row.default_metric, *row.metrics, "peak-val"], row.data.score
    if row.data.imbalance >= IMBALANCED:
        shown.append("balanced")
    for name in filter(run.metrics.__contains__, dict.fromkeys(shown)):
        metric = METRICS[name]
        typer.echo(f"  {name:17}{number(run.metrics[name], metric.decimals(score)):>6}  {metric.meaning(score)}")
    typer.echo("\n".join([*caveats([row]), f"Run folder: {run.folder}"]))
