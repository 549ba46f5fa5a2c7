"""`cdrop predict`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from cdrop_cli.cli.options import Plugins


class AnswerFormat(StrEnum):
    text = "text"
    json = "json"


def predict(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder with weights; `train` prints it.")],
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Image files.")],
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many classes to show for each image.")] = 3,
    form: Annotated[
        AnswerFormat, typer.Option("--format", case_sensitive=False, help="How to print them.")
    ] = AnswerFormat.text,
    plugins: Plugins = None,
) -> None:
    """Classify images with a trained run."""
    from cdrop_cli.data.sources.names import as_text
    from cdrop_cli.study import trained

    answers = zip(images, trained.predict(run, images, plugins or ()), strict=True)
    if form == AnswerFormat.json:
        records = [
            {"image": str(image), "class": ranked[0][0], "probabilities": dict(ranked[:top])}
            for image, ranked in answers
        ]
        typer.echo(json.dumps(records, indent=2))
        return
    for image, ranked in answers:
        typer.echo(
            f"{as_text(str(image))}: " + ", ".join(f"{name} {probability:.1%}" for name, probability in ranked[:top])
        )
