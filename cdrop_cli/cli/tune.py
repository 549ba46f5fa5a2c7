"""`cdrop tune`."""

import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cdrop_cli.cli.console import deliver, note
from cdrop_cli.cli.init import Features, Ignore, Target, TaskOption
from cdrop_cli.cli.options import (
    ClusterAddress,
    DataDir,
    Device,
    Format,
    KeepWeights,
    Out,
    Plugins,
    ResultFormat,
    Set,
    TensorBoard,
    keep_strays,
    refuse_strays,
)

if TYPE_CHECKING:
    from cdrop_cli.tuning.tuner import Tuner

_SOURCE_HELP = "A folder of class folders, a table, a text or an .npz file; or a recipe."


def _print_plan(tuner: "Tuner") -> None:
    from cdrop_cli.render.labels import clock_time

    typer.echo(tuner.plan)
    typer.echo(f"Then no dropout and the best of each half, on up to {len(tuner.problem.seeds)} fresh seeds.")
    if seconds := tuner.first.preview(announced=False).seconds:
        typer.echo(f"One run alone takes about {clock_time(max(1, seconds))}.")


def tune(
    context: typer.Context,
    source: Annotated[str, typer.Argument(metavar="RECIPE_OR_DATA", help=_SOURCE_HELP, callback=keep_strays)],
    minutes: Annotated[
        float | None, typer.Option(metavar="M", help="Search for this long. Default: 5 minutes, or 300 runs if sooner.")
    ] = None,
    runs: Annotated[int | None, typer.Option(metavar="N", help="Search for this many runs, and repeatably.")] = None,
    target: Target = None,
    task: TaskOption = None,
    ignore: Ignore = None,
    features: Features = None,
    overrides: Set = None,
    out: Out = Path("runs"),
    data_dir: DataDir = None,
    device: Device = "auto",
    plugins: Plugins = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be searched, and time one run.")] = False,
    keep_weights: KeepWeights = False,
    cluster: ClusterAddress = None,
    tensorboard: TensorBoard = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Score against rate: PNG, SVG or PDF. Default: in --out.")
    ] = None,
    form: ResultFormat = Format.table,
) -> None:
    """Find the best rates and schedule, confirm them, and keep a trained model.

    The search and the choice see only validation data. Confirming comes on top of --minutes or --runs. The same command
    resumes, and a larger budget goes on from where the last one ended.
    """
    began = time.monotonic()
    refuse_strays(source, context.args)
    from cdrop_cli.api import plan_tuning
    from cdrop_cli.render.canvas import format_of, render

    plot_format = format_of(plot) if plot else "png"
    tuner = plan_tuning(
        source,
        overrides or (),
        minutes=minutes,
        runs=runs,
        out=out,
        data_dir=data_dir,
        device=device,
        keep_weights=keep_weights,
        cluster=cluster,
        tensorboard=tensorboard,
        plugins=plugins or (),
        target=target,
        task=task.value if task else None,
        ignore=ignore or (),
        features=features,
    )
    from cdrop_cli.cli.output import exit_if_any_failed, write_report
    from cdrop_cli.cli.progress import progress_display
    from cdrop_cli.cli.train import how_to_use

    with closing(tuner.crew):
        if dry_run:
            _print_plan(tuner)
            return
        report = tuner.run(progress_display, began)
    write_report(report, form)
    assert report.kept
    say, run = typer.echo if form == Format.table else note, report.kept.run
    deliver(render(report.search_figure(), plot_format), plot or run.folder.with_name(f"{run.roles[0].recipe}.png"))
    if report.kept.recipe:
        say(f"Its recipe: {report.kept.recipe}")
    say(f"Its weights: {run.folder}")
    say(how_to_use(run, plugins))
    exit_if_any_failed([run, *(each for row in report.rows for each in row.runs)])
