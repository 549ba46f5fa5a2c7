"""The options that several commands share."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from cdrop_cli.base.errors import InputError


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"
    latex = "latex"
    html = "html"


def keep_strays(context: typer.Context, recipe: str) -> str:
    context.allow_extra_args = True  # so that `refuse_strays` can say what to do with them
    return recipe


RECIPE_HELP = "A YAML file, or the name of a shipped recipe (see `cdrop list recipes`)."
OneRecipe = Annotated[str, typer.Argument(metavar="RECIPE", help=RECIPE_HELP, callback=keep_strays)]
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
KeepWeights = Annotated[bool, typer.Option("--keep-weights", help="Keep every run's weights.")]
ClusterAddress = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler: tcp://HOST:PORT.")]
ResultFormat = Annotated[Format, typer.Option("--format", case_sensitive=False, help="How to print the result.")]
TensorBoard = Annotated[
    Path | None, typer.Option("--tensorboard", metavar="DIR", help="Write live curves there, for TensorBoard.")
]


def refuse_bare_settings(words: Iterable[str]) -> None:
    """Where recipes are expected, `train.steps=5` lacks its `--set`."""
    if bare := [
        word
        for word in words
        if re.match(r"[\w.]+=", word) and not word.endswith((".yaml", ".yml")) and not Path(word).exists()
    ]:
        sets = shlex.join(part for word in bare for part in ("--set", word))
        raise InputError(f"each setting needs its own --set; write {sets}")


def refuse_strays(recipe: str, strays: Sequence[str]) -> None:
    refuse_bare_settings([recipe, *strays])
    if strays:
        raise InputError(f"this command takes one recipe, so {strays[0]!r:.80} is one too many")


def typed_again(options: Mapping[str, object], plugins: Iterable[Path] | None) -> list[str]:
    """The words that give these options to a command that is printed for the user. Those that are None are left out."""
    words = [word for option, value in options.items() if value is not None for word in (option, str(value))]
    return [*words, *(f"--plugin={file}" for file in plugins or ())]
