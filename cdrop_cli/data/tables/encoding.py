"""How a run turns a table's rows into numbers. It is fitted on the training rows, and stored with the run."""

from collections.abc import Callable, Container, Iterable

import numpy as np
from pydantic import BaseModel

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.dataset import Array
from cdrop_cli.data.tables.cells import Cells

MAX_CATEGORIES = 50_000
"""Of all columns together."""
_FARTHEST = 100
"""Standard deviations. One wild value in a held-out row must not make a run's score infinite."""
_MANY_NUMBERS = 10


class NumberColumn(BaseModel):
    """Standardized. A missing value is the mean."""

    name: str
    mean: float
    spread: float
    gaps: bool
    """Training had missing values, so another input says where they are."""


class CategoryColumn(BaseModel):
    """One input for each category that training met twice, where "" is a missing value. Any other sets none."""

    name: str
    categories: list[str]


class Encoding(BaseModel):
    numbers: list[NumberColumn]
    categories: list[CategoryColumn]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.numbers] + [column.name for column in self.categories]

    @property
    def plain(self) -> int:
        """How many of a row's stored values reach the model as they are."""
        return sum(1 + column.gaps for column in self.numbers)

    @property
    def sizes(self) -> list[int]:
        return [len(column.categories) for column in self.categories]

    def apply(self, cells_of: Callable[[str], Cells], rows: int) -> Array:
        """The numbers with their gaps, then each category's index or -1. One-hot vectors are made batch by batch."""
        stored = np.empty((self.plain + len(self.categories), rows), np.float32)
        slots = iter(stored)
        for column in self.numbers:
            cells = cells_of(column.name)
            if words := cells.word_counts():
                raise _not_a_number(column.name, words)
            with np.errstate(over="ignore"):
                standard = (cells.numbers - column.mean) / column.spread
            next(slots)[:] = np.nan_to_num(standard).clip(-_FARTHEST, _FARTHEST)
            if column.gaps:
                next(slots)[:] = np.isnan(cells.numbers)
        for category in self.categories:
            names, which = cells_of(category.name).as_categories()
            place = {name: index for index, name in enumerate(category.categories)}
            next(slots)[:] = np.array([place.get(name, -1) for name in names])[which]
        return np.ascontiguousarray(stored.T)


def _not_a_number(name: str, words: Iterable[str]) -> InputError:
    return InputError(
        f"column '{name}' holds numbers, but also '{min(words):.40}'; correct or empty such cells, "
        "or list the column under `categorical` or `ignore`"
    )


def _fit_column(name: str, cells: Cells, as_categories: bool) -> NumberColumn | CategoryColumn | None:
    """None for a column that tells no rows apart."""
    numbers, words = cells.numbers[~np.isnan(cells.numbers)], cells.word_counts()
    gaps = len(numbers) < len(cells.numbers)
    if len(numbers) and not words and not as_categories:
        if np.abs(numbers).max() > 1e100:
            raise InputError(f"column '{name}' holds {np.abs(numbers).max():g}; if that means missing, empty the cell")
        varies = numbers.min() < numbers.max()
        spread = (float(numbers.std()) if varies else 0) or 1.0
        return NumberColumn(name=name, mean=numbers.mean(), spread=spread, gaps=gaps) if varies or gaps else None
    if not as_categories and len(numbers) > sum(words.values()) / 10 and len(np.unique(numbers)) > _MANY_NUMBERS:
        raise _not_a_number(name, words)
    names, which = cells.as_categories()
    repeated = sorted(names[place] for place in np.flatnonzero(np.bincount(which) > 1))
    return CategoryColumn(name=name, categories=repeated) if repeated and len(names) > 1 else None


def fit_encoding(names: Iterable[str], cells_of: Callable[[str], Cells], categorical: Container[str] = ()) -> Encoding:
    columns = [_fit_column(name, cells_of(name), name in categorical) for name in names]
    encoding = Encoding(
        numbers=[column for column in columns if isinstance(column, NumberColumn)],
        categories=[column for column in columns if isinstance(column, CategoryColumn)],
    )
    if not encoding.names:
        raise InputError("no column but the target varies among the training rows, so there is nothing to learn from")
    if (total := sum(encoding.sizes)) > MAX_CATEGORIES:
        widest = max(encoding.categories, key=lambda column: len(column.categories))
        raise InputError(
            f"the columns have {total:,} categories and the limit is {MAX_CATEGORIES:,}; "
            f"ignore '{widest.name}', which has {len(widest.categories):,}"
        )
    return encoding
