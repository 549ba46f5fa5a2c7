"""`cdrop init`."""

import os
import re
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


def init(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="PATH_OR_RECIPE",
            help="A table, a text, an .npz file, a folder of class folders, or a shipped recipe.",
        ),
    ],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: NAME.yaml in this folder.")] = None,
    features: Annotated[
        bool | None, typer.Option(help="Use pretrained features. Default: for photos, if timm is installed.")
    ] = None,
    target: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column of a table to predict.")] = None,
    task: Annotated[
        TaskChoice | None, typer.Option(case_sensitive=False, help="Default: what the target plainly is.")
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column to leave out. May be repeated.")
    ] = None,
) -> None:
    """Write a recipe for your data, or copy a shipped one."""
    from cdrop_cli.recipe.files import locate

    is_data = source.exists() and source.suffix.lower() not in (".yaml", ".yml")
    if not is_data and not source.exists() and (len(source.parts) > 1 or source.suffix) and source.suffix != ".yaml":
        raise InputError(f"{source} does not exist")
    found = source.resolve() if is_data else locate(source)
    name = (
        re.sub(r"[^\w.-]+", "-", found.name if found.is_dir() else Path(found.name.removesuffix(".gz")).stem).strip(
            "-."
        )
        or "recipe"
    )
    out = out or Path(f"{name}.yaml")
    if out.exists():
        raise InputError(f"{out} exists already; name another file with --out")
    if is_data:
        from cdrop_cli.data.starters.recipes import write_recipe

        inside = found.is_relative_to(out.resolve().parent)
        path = os.path.relpath(found, out.resolve().parent) if inside else str(found)
        shown = name if "\n" in str(out) else shlex.quote(str(out))
        deliver(write_recipe(found, path, shown, features, target, task.value if task else None, ignore or ()), out)
    else:
        deliver(found.read_bytes(), out)
    typer.echo(shlex.join(["cdrop", "sweep", str(out)]))
