"""The studies' own figures, and how a row's settings differ from theirs."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from cdrop_cli.analysis.rows import Row
from cdrop_cli.render.labels import value_label


@cache
def _studies() -> dict[str, Any]:
    return yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())


def is_table_one(row: Row) -> bool:
    """Whether a row comes from the demo or from a recipe for the paper, rather than one that only has its name."""
    is_the_papers = "rows" in _studies().get(row.recipe, {}) or row.recipe in ("double-mnist-switch", "quickstart")
    return (
        is_the_papers
        and row.record.maker == "engine"
        and not {"dataset.name", "model.name"} & row.role.departures.keys()
    )


def published_line(row: Row) -> dict[str, str]:
    """The row's line in the paper's Table 1, by schedule."""
    for line in _studies().get(row.recipe, {}).get("rows", []):
        if all(row.settings.get(key) == value for key, value in line.get("when", {}).items()):
            return {schedule: figure for schedule, figure in line.items() if schedule != "when"}
    return {}


def _other_length(row: Row, metric: str) -> bool:
    return metric == "discounted" and bool({"train.epochs", "train.steps"} & row.role.departures.keys())


def published_figure(row: Row, metric: str) -> str:
    """The EMNIST study's figure for a row, or nothing."""
    study = _studies().get(row.recipe, {})
    if "axes" not in study or study["metric"] != metric or _other_length(row, metric):
        return ""
    figures = study["figures"]
    for key, values in study["axes"].items():
        if row.settings.get(key) not in values:
            return ""
        figures = figures[values.index(row.settings[key])]
    return f"{figures:.{2 if metric == 'discounted' else 1}f}"


def published_notes(rows: Sequence[Row], metric: str) -> list[str]:
    notes = []
    for row in rows:
        if not (study := _studies().get(row.recipe)):
            notes.append(f"{row.recipe} has no published figures.")
            continue
        differences = [
            f"{key} is {value_label(row.settings.get(key))}, not {value_label(theirs)}"
            for key, theirs in row.role.departures.items()
        ]
        if row.data.note:
            differences.append("the data is not the official copy")
        if differences:
            notes.append(f"{row.recipe} differs from the study: {'; '.join(differences)}.")
        if study["metric"] != metric:
            notes.append(f"The published figures of {row.recipe} are {study['metric']}, not {metric}.")
        elif _other_length(row, metric):
            notes.append("The published figures are left out: discounted is comparable only at the same length.")
        if "note" in study:
            notes.append(f"{row.recipe}: {study['note']}")
        if "†" in "".join(published_line(row).values()):
            notes.append("† Computed from the printed boost.")
    return list(dict.fromkeys(notes))
