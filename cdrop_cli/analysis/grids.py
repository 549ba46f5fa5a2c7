"""Which rows differ only along a grid's axes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from cdrop_cli.analysis.rows import Row


@dataclass(frozen=True)
class Block:
    """Rows of one recipe that agree in everything but these axes. A lone row is a grid without axes."""

    rows: list[Row]
    axes: list[str]

    @property
    def is_pivot(self) -> bool:
        """With one schedule, the axes can take the columns that schedules otherwise have."""
        return bool(self.axes) and len({label for row in self.rows for label in row.arms}) == 1


def as_key(value: object) -> str:
    return json.dumps(value, sort_keys=True)


def grids(rows: Sequence[Row]) -> list[Block]:
    found: dict[tuple[object, ...], list[Row]] = {}
    for row in rows:
        key: tuple[object, ...] = (row.role.grid,)
        while any(other.role.cell == row.role.cell for other in found.get(key, [])):  # the data has changed since
            key += ("again",)
        found.setdefault(key, []).append(row)
    return [
        Block(alike, [axis for axis in alike[0].role.cell if len({as_key(row.role.cell[axis]) for row in alike}) > 1])
        for alike in found.values()
    ]
