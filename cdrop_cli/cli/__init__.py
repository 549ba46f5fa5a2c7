"""The `cdrop` command. A command imports what it needs when it runs, so `--help` loads nothing heavy."""

import signal
from types import FrameType
from typing import Annotated

import typer

from cdrop_cli import __version__
from cdrop_cli.base.errors import Stopped
from cdrop_cli.base.process import claim_process
from cdrop_cli.cli import init, listing, plot_schedule, predict, remove, report, sweep, train, tune
from cdrop_cli.cli.console import guarded

app = typer.Typer(
    help="Does a dropout schedule help this network, and which one? Try cdrop sweep quickstart, or cdrop tune DATA.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command("tune")(guarded(tune.tune))
app.command("sweep")(guarded(sweep.sweep))
app.command("train")(guarded(train.train))
app.command("report")(guarded(report.report))
app.command("plot-schedule")(guarded(plot_schedule.plot_schedule))
app.command("init")(guarded(init.init))
app.command("predict")(guarded(predict.predict))
app.command("list")(guarded(listing.listing))
app.command("remove")(guarded(remove.remove))


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"cdrop {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def _terminate(signum: int, frame: FrameType | None) -> None:
    raise Stopped(signum)


def main() -> None:
    claim_process()
    signal.signal(signal.SIGTERM, _terminate)
    app(prog_name="cdrop")
