"""The options that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"
    latex = "latex"
    html = "html"


RECIPE_HELP = "A YAML file, or the name of a shipped recipe (see `cdrop list recipes`)."
Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, such as train.steps=2000. Repeatable."),
]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Where runs are stored.")]
DataDir = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="Where data sets are, or are downloaded to. Default: $CDROP_DATA, else the cache."
    ),
]
Device = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda (every GPU), cuda:N or mps.")]
Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE.py", help="Load schedules, models or data sets from a file. Repeatable."),
]
TensorBoard = Annotated[
    Path | None, typer.Option("--tensorboard", metavar="DIR", help="Write live curves there, for TensorBoard.")
]
