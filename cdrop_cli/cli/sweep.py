"""`cdrop sweep`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from cdrop_cli.cli.console import note
from cdrop_cli.cli.options import (
    RECIPE_HELP,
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
    refuse_bare_settings,
    typed_again,
)


def sweep(
    recipes: Annotated[list[str], typer.Argument(metavar="RECIPE...", help=RECIPE_HELP)],
    overrides: Set = None,
    out: Out = Path("runs"),
    data_dir: DataDir = None,
    device: Device = "auto",
    plugins: Plugins = None,
    tensorboard: TensorBoard = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the runs, and the memory and time they need.")
    ] = False,
    keep_weights: KeepWeights = False,
    cluster: ClusterAddress = None,
    form: ResultFormat = Format.table,
) -> None:
    """Train every schedule over many seeds, and compare.

    Runs that are already stored are not trained again, so the same command resumes a sweep that was stopped.
    """
    from cdrop_cli.api import finish_sweep, plan_sweep

    refuse_bare_settings(recipes)
    planned = plan_sweep(
        recipes,
        overrides or (),
        out=out,
        data_dir=data_dir,
        device=device,
        keep_weights=keep_weights,
        cluster=cluster,
        tensorboard=tensorboard,
        plugins=plugins or (),
    )
    from cdrop_cli.cli.output import exit_if_any_failed, write_report
    from cdrop_cli.cli.preview import print_preview
    from cdrop_cli.cli.progress import progress_display
    from cdrop_cli.cli.winner import winner_advice
    from cdrop_cli.render.compose import compose

    if dry_run:
        with closing(planned.crew):
            print_preview(planned.preview())
        return
    with progress_display() as show:
        runs = finish_sweep(planned, show)
    report = compose(runs)
    write_report(report, form)
    changed = {
        "--out": None if out == Path("runs") else out,
        "--data-dir": data_dir,
        "--device": None if device == "auto" else device,
    }
    for line in winner_advice(report, planned.requests, typed_again(changed, plugins)):
        (typer.echo if form == Format.table else note)(line)
    exit_if_any_failed(runs)
