"""`cdrop init`."""

import os
import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from cdrop_cli.base.errors import InputError
from cdrop_cli.cli.console import deliver


class TaskChoice(StrEnum):
    classification = "classification"
    regression = "regression"


Features = Annotated[
    bool | None, typer.Option(help="Use pretrained features. Default: for photos, if timm is installed.")
]
Target = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column of a table to predict.")]
TaskOption = Annotated[
    TaskChoice | None, typer.Option(case_sensitive=False, help="Default: what the target plainly is.")
]
Ignore = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="A column to leave out. May be repeated.")]


def init(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="PATH_OR_RECIPE",
            help="A table, a text, an .npz file, a folder of class folders, or a shipped recipe.",
        ),
    ],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: NAME.yaml in this folder.")] = None,
    features: Features = None,
    target: Target = None,
    task: TaskOption = None,
    ignore: Ignore = None,
) -> None:
    """Write a recipe for your data, or copy a shipped one."""
    from cdrop_cli.data.starters.naming import is_data, name_for
    from cdrop_cli.recipe.files import locate

    found = source.resolve() if is_data(source) else locate(source)
    name = name_for(found)
    out = out or Path(f"{name}.yaml")
    if out.exists():
        raise InputError(f"{out} exists already; name another file with --out")
    if is_data(source):
        from cdrop_cli.data.starters.recipes import write_recipe

        inside = found.is_relative_to(out.resolve().parent)
        path = os.path.relpath(found, out.resolve().parent) if inside else str(found)
        shown = name if "\n" in str(out) else shlex.quote(str(out))
        deliver(write_recipe(found, path, shown, features, target, task.value if task else None, ignore or ()), out)
    else:
        deliver(found.read_bytes(), out)
    typer.echo(shlex.join(["cdrop", "sweep", str(out)]))
