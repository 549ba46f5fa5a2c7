"""`cdrop remove`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cdrop_cli.base.errors import InputError
from cdrop_cli.cli.console import note
from cdrop_cli.cli.options import Out

if TYPE_CHECKING:
    from cdrop_cli.store.removal import Removal


def _extent(removal: "Removal") -> str:
    from rich.filesize import decimal

    from cdrop_cli.render.labels import counted, listed
    from cdrop_cli.store.studies import size_of

    parts = [counted(len(removal.doomed), "run")]
    if models := sum(run.has_weights for run in removal.doomed):
        parts.append(counted(models, "kept model"))
    if searches := len(removal.searches):
        parts.append("1 search" if searches == 1 else f"{searches} searches")
    return f"{listed(parts)}, {decimal(size_of([*removal.doomed, *removal.search_runs]))}"


def _remarks(removal: "Removal") -> list[str]:
    from cdrop_cli.render.labels import counted, listed

    remarks = []
    if others := {name for run in (*removal.doomed, *removal.shared) for name in run.recipes} - {removal.name}:
        whose = f"Staying: {counted(len(removal.shared), 'run')} shared with" if removal.shared else "It belongs to"
        remarks.append(f"{whose} {listed(sorted(others))}.")
    if linked := removal.linked:
        remarks.append(f"Staying: {counted(len(linked), 'folder')} behind a link, such as {linked[0]}.")
    return remarks


def _agrees(question: str) -> bool:
    typer.echo(f"{question} [y/N] ", nl=False, err=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer:
        note("")
        raise InputError("there was no answer, so nothing was removed; in a script, add --yes")
    return answer.strip().lower() in ("y", "yes")


def remove(
    name: Annotated[
        str, typer.Argument(metavar="RECIPE_OR_RUN", help="A study that `cdrop list runs` shows, or a run's folder.")
    ],
    out: Out = Path("runs"),
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Delete a study's runs, or one run, after asking.

    Runs that another study shares stay, and so do files that cdrop did not write.
    """
    from cdrop_cli.store.removal import carry_out, plan_removal

    removal = plan_removal(name, out := out.expanduser())
    what = f"{removal.name} ({_extent(removal)})"
    for remark in _remarks(removal):
        note(remark)
    if not yes and not _agrees(f"Remove {what}?"):
        note("Nothing was removed.")
        raise typer.Exit(1)
    for folder in carry_out(removal, name, out):
        note(f"{folder} stays, with the files in it that cdrop did not write.")
    typer.echo(f"Removed {what}.")
