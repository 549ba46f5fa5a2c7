"""Which rows differ only along a grid's axes."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from cdrop_cli.recipe.overrides import axis_keys, covers
from cdrop_cli.report.rows import Row


@dataclass(frozen=True)
class Grid:
    """Rows of one recipe that agree in everything but these axes. A lone row is a grid without axes."""

    rows: list[Row]
    axes: list[str]

    @property
    def is_pivot(self) -> bool:
        """With one schedule, the axes can take the columns that schedules otherwise have."""
        return bool(self.axes) and len({label for row in self.rows for label in row.arms}) == 1


def apart_from(settings: dict[str, Any], keys: Iterable[str]) -> str:
    """A row's settings without those that change when these keys do, in a form that can be compared."""
    moved = [key.removesuffix(".name") for key in keys]
    moved += ["dataset.content"] * any(covers("dataset", key) for key in moved) + ["retain"] * ("model" in moved)
    kept = {key: value for key, value in settings.items() if not any(covers(outer, key) for outer in moved)}
    return json.dumps(kept, sort_keys=True)


def as_key(value: object) -> str:
    return json.dumps(value, sort_keys=True)


def grids(rows: Sequence[Row]) -> list[Grid]:
    found: dict[tuple[object, ...], list[Row]] = {}
    for row in rows:
        keys = [key for axis in row.role.cell for key in axis_keys(axis)]
        key: tuple[object, ...] = (row.recipe, *row.role.cell, apart_from(row.settings, keys))
        while any(other.role.cell == row.role.cell for other in found.get(key, [])):  # the data has changed since
            key += ("again",)
        found.setdefault(key, []).append(row)
    return [
        Grid(alike, [axis for axis in alike[0].role.cell if len({as_key(row.role.cell[axis]) for row in alike}) > 1])
        for alike in found.values()
    ]
