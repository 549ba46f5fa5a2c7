"""`cdrop predict`."""

import json
from collections.abc import Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cdrop_cli.base.errors import InputError
from cdrop_cli.cli.console import deliver
from cdrop_cli.cli.options import Plugins

if TYPE_CHECKING:
    from cdrop_cli.study.predicting import Prediction


class AnswerFormat(StrEnum):
    text = "text"
    json = "json"
    csv = "csv"


def _as_text(predictions: Iterable["Prediction"]) -> str:
    from cdrop_cli.data.sources.names import as_text

    def line(prediction: "Prediction") -> str:
        answer = ", ".join(f"{name} {probability:.1%}" for name, probability in prediction.ranked)
        return f"{as_text(', row '.join(map(str, prediction.origin.values())))}: {answer or prediction.value}\n"

    return "".join(map(line, predictions))


def _as_json(predictions: Iterable["Prediction"]) -> str:
    def answer(prediction: "Prediction") -> dict[str, object]:
        if not prediction.ranked:
            return {"prediction": prediction.value}
        return {"class": prediction.ranked[0][0], "probabilities": dict(prediction.ranked)}

    return json.dumps([{**each.origin, **answer(each)} for each in predictions], indent=2) + "\n"


def _as_csv(predictions: Iterable["Prediction"]) -> str:
    from cdrop_cli.render.spreadsheet import csv_text

    def answer(prediction: "Prediction") -> Iterator[tuple[str, object]]:
        if not prediction.ranked:
            yield "prediction", prediction.value
        for rank, (name, probability) in enumerate(prediction.ranked, 1):
            suffix = f"_{rank}" if rank > 1 else ""
            is_negative_number = name[:1] == "-" and name[1:].isascii() and name[1:].isdigit()  # and so no formula
            yield f"prediction{suffix}", int(name) if is_negative_number else name
            yield f"probability{suffix}", round(probability, 6)

    lines: list[list[object]] = []
    for prediction in predictions:
        cells = {**prediction.origin, **dict(answer(prediction))}
        if not lines:
            lines.append([*cells])
        lines.append([*cells.values()])
    return csv_text(lines)


def predict(
    run: Annotated[
        str,
        typer.Argument(metavar="RECIPE_OR_RUN", help="A recipe, for the model that it kept last, or a run's folder."),
    ],
    inputs: Annotated[
        list[Path], typer.Argument(metavar="INPUT...", help="Images, tables or arrays, or folders of them.")
    ],
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many classes to show for each one.")] = 3,
    form: Annotated[
        AnswerFormat | None,
        typer.Option("--format", case_sensitive=False, help="Default: by the suffix of --out, or else text."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: standard output.")] = None,
    runs: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The --out that the recipe was trained with. Default: runs.")
    ] = None,
    plugins: Plugins = None,
) -> None:
    """Predict with a kept model, for images or for the rows of a table."""
    from cdrop_cli.study import predicting

    if out and out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"{out} is an input; name another file with --out")
    form = form or AnswerFormat.__members__.get(out.suffix.lower()[1:] if out else "", AnswerFormat.text)
    write = {AnswerFormat.text: _as_text, AnswerFormat.json: _as_json, AnswerFormat.csv: _as_csv}[form]
    deliver(write(predicting.predict(run, inputs, top, plugins or (), runs)), out)
