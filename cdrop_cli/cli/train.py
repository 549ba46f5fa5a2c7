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
    from cdrop_cli.objectives.metrics import METRICS, measure
    from cdrop_cli.render.caveats import IMBALANCED, caveats
    from cdrop_cli.render.labels import number

    with progress_display() as show:
        runs = finish_sweep(planned, show)
    if not runs or runs[0].record.result.weights is None:
        for run in runs:
            cause = "training it again gave no weights" if run.status == "done" else "it has no weights yet"
            note(f"error: the run in {run.folder} is {run.status}: {run.record.result.error or cause}")
        raise typer.Exit(1)
    (run,), (row,) = runs, gather(runs)
    fold = f", the first of {row.data.folds} folds" if row.data.folds > 1 else ""
    steps = run.record.result.steps
    typer.echo(f"{row.recipe}: {next(iter(row.arms))}, seed {run.record.seed}{fold}, {steps:,} steps")
    shown, score = [row.default_metric, *row.metrics, "peak-val"], row.data.score
    if row.data.imbalance >= IMBALANCED:
        shown.append("balanced")
    of_weights = measure(run.record.result.weights_curves or run.record.result.curves, score)
    differences = []
    for name in filter(of_weights.__contains__, dict.fromkeys(shown)):
        metric = METRICS[name]
        own, stored = (number(values[name], metric.decimals(score)) for values in (of_weights, run.metrics))
        typer.echo(f"  {name:17}{own:>6}  {metric.meaning(score)}")
        if own != stored:
            differences.append(f"{name} {stored}")
    if differences:
        typer.echo(
            f"These are the kept weights' own scores. Reports keep the run's first result ({', '.join(differences)}), "
            "from a training whose sums were rounded differently."
        )
    typer.echo("\n".join([*caveats([row]), f"Run folder: {run.folder}"]))
