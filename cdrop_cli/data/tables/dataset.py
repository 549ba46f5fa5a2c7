"""A table as a data set: its cells in one array, from which each fold fits an encoding."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cdrop_cli.data.dataset import Array, Dataset, take
from cdrop_cli.data.kinds import DataKind, Fitted, mean_and_spread
from cdrop_cli.data.splits import Places
from cdrop_cli.data.tables.cells import Cells
from cdrop_cli.data.tables.encoding import fit_encoding
from cdrop_cli.data.tables.suspects import refuse_suspects
from cdrop_cli.objectives.objective import Objective
from cdrop_cli.objectives.tables import OneHot, TableClassification, TableRegression


class ColumnSlot(NamedTuple):
    """Where a column's numbers lie in the array. If it has words, their codes lie next to them."""

    place: int
    words: Sequence[str]


def side_by_side(columns: Iterable[tuple[str, Cells]]) -> tuple[Array, dict[str, ColumnSlot]]:
    arrays: list[Array] = []
    slots = {}
    for name, cells in columns:
        slots[name] = ColumnSlot(len(arrays), cells.words)
        arrays += [cells.numbers] if cells.codes is None else [cells.numbers, cells.codes]
    joined = np.empty((len(arrays[0]), len(arrays)), order="F")
    for place in reversed(range(len(arrays))):  # each is freed as it is copied
        joined[:, place] = arrays.pop()
    return joined, slots


@dataclass(frozen=True)
class TableDataset(Dataset):
    slots: Mapping[str, ColumnSlot] = field(default_factory=dict, kw_only=True)
    categorical: frozenset[str] = field(default=frozenset(), kw_only=True)
    """Columns whose numbers are codes, not amounts."""

    def stored(self, parts: list[Array]) -> list[Array]:
        return parts


class TableRows(DataKind):
    dataset: TableDataset

    def source(self) -> list[object]:
        columns = (np.ascontiguousarray(column).data for part in self.parts for column in part.T)
        return [[slot.words for slot in self.dataset.slots.values()], *columns]

    @cached_property
    def _copies(self) -> Array:
        return super().copies()

    def copies(self) -> Array:
        return self._copies

    def _cells_at(self, rows: Array) -> Callable[[str], Cells]:
        def values(place: int) -> Array:
            return take([part[:, place] for part in self.parts], rows)

        def cells(name: str) -> Cells:
            place, words = self.dataset.slots[name]
            return Cells(values(place), values(place + 1) if words else None, words)

        return cells

    def fit(self, places: Places, labels: Sequence[Array]) -> Fitted:
        distinct = places.train[np.sort(np.unique(self._copies[places.train], return_index=True)[1])]
        targets, names = take(self.labels, distinct), self.dataset.slots
        encoding = fit_encoding(names, self._cells_at(places.train), self.dataset.categorical)
        refuse_suspects(names, self._cells_at(distinct), targets, bool(self.classes), len(self.strata))
        inputs = [encoding.apply(self._cells_at(rows), len(rows)) for rows in places]
        expand = OneHot(encoding.plain, encoding.sizes)
        objective: Objective
        if self.classes:
            objective = TableClassification(expand, self.classes)
        else:
            objective = TableRegression(expand, *mean_and_spread(labels[0]))
        return Fitted(inputs, objective, [encoding.model_dump(), *self._content(inputs, labels)], encoding=encoding)
