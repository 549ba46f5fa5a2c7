"""Which rows differ only along a grid's axes."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from cdrop_cli.analysis.rows import Row, as_key, schedules_of

Item = TypeVar("Item")


@dataclass(frozen=True)
class Block:
    """Rows of one grid, which agree in everything but these axes. A lone row is a block without axes."""

    rows: list[Row]
    axes: list[str]

    @property
    def is_pivot(self) -> bool:
        """With one schedule, the axes can take the columns that schedules otherwise have."""
        return bool(self.axes) and len(schedules_of(self.rows)) == 1

    def levels(self, axis: str) -> list[Any]:
        """The values that an axis takes, each once."""
        return list({as_key(row.role.cell[axis]): row.role.cell[axis] for row in self.rows}.values())

    def is_numeric(self, axis: str) -> bool:
        return all(type(level) in (int, float) for level in self.levels(axis))


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """The items with the same key together, in the order of each group's first."""
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def blocks(rows: Sequence[Row]) -> list[Block]:
    found = []
    for grid in grouped(rows, lambda row: (row.role.grid, row.seeds_only)):
        # Along a data set's axis, a cell has several rows if the data has changed between sweeps.
        cells = grouped(grid, lambda row: as_key(row.role.cell))
        for sweep in range(max(map(len, cells))):
            whole = Block([cell[sweep] for cell in cells if sweep < len(cell)], list(grid[0].role.cell))
            found.append(Block(whole.rows, [axis for axis in whole.axes if len(whole.levels(axis)) > 1]))
    return found


def rankable_blocks(rows: Sequence[Row]) -> list[Block]:
    """Blocks, cut where an axis changes the data."""
    return [block for alike in grouped(rows, lambda row: row.content) for block in blocks(alike)]
