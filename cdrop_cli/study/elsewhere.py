"""Scores made elsewhere: a table with a line for each run, read as if those runs had been stored."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import isnan, nan
from pathlib import Path
from typing import Any

from cdrop_cli.analysis.rows import StoredRun
from cdrop_cli.base.digests import digest
from cdrop_cli.base.errors import InputError
from cdrop_cli.base.options import Spec, normal_name
from cdrop_cli.data.tables.cells import folded
from cdrop_cli.data.tables.parsing import number_in
from cdrop_cli.data.tables.reading import Sheet, read_sheet
from cdrop_cli.objectives.metrics import Curves
from cdrop_cli.recipe.overrides import NAMED
from cdrop_cli.recipe.schema import MAX_RUNS
from cdrop_cli.store.records import DataFacts, Record, Result, Role

_REQUIRED = ("schedule", "seed", "test")
_VALIDATION = ("val", "validation")
_OF_THE_DATA = {"dataset": "dataset.name", "task": "dataset.task", "fold": "dataset.fold", "split": "dataset.split"}
"""Scores that differ in these columns are on different data, so nothing is tuned over them."""
_RECURRING = 0.75
"""A setting has, in this share of the lines, a value that the same schedule also has under another seed."""
_LARGEST = 1e30
log = logging.getLogger(__name__)

Column = list[Any]
"""A value for each line: None where its cell is empty."""


@dataclass(frozen=True)
class _Lines:
    schedules: list[str]
    seeds: list[int]

    def __len__(self) -> int:
        return len(self.seeds)

    def values_by_schedule(self, column: Column) -> dict[str, set[Any]]:
        values = defaultdict(set)
        for schedule, value in zip(self.schedules, column, strict=True):
            values[schedule].add(value)
        return values

    def _seeds_by_value(self, column: Column) -> dict[tuple[str, Any], set[int]]:
        seeds = defaultdict(set)
        for schedule, seed, value in zip(self.schedules, self.seeds, column, strict=True):
            seeds[schedule, value].add(seed)
        return seeds

    def recurs(self, column: Column) -> bool:
        """Not a measurement, a date or a run's name, which differ from seed to seed."""
        seeds = self._seeds_by_value(column)
        recurring = sum(len(seeds[pair]) > 1 for pair in zip(self.schedules, column, strict=True))
        return len(set(self.seeds)) == 1 or recurring >= _RECURRING * len(self)

    def raggedness(self, column: Column) -> tuple[int, int]:
        """How many sets of seeds its values have, and how many values. A grid's axis has few of both."""
        return len(set(map(frozenset, self._seeds_by_value(column).values()))), len(set(column))

    def distinct(self, *columns: Column) -> int:
        """How many runs can be told apart with these columns."""
        return len(set(zip(self.schedules, self.seeds, *columns, strict=True)))

    def keeps_pairs(self, column: Column, *settings: Column) -> bool:
        """Whether runs with the same seed and settings agree in it. They would not in their best epoch."""
        first: dict[object, Any] = {}
        pairs = zip(zip(self.seeds, *settings, strict=True), column, strict=True)
        return all(first.setdefault(pair, value) == value for pair, value in pairs if value is not None)


def _numbers(sheet: Sheet, name: str) -> list[float]:
    """NaN where there is none."""
    cells = sheet.cells(name)
    if words := cells.word_counts():
        raise InputError(f"{sheet.source}: column '{sheet.find(name)}' has '{next(iter(words))[:40]}', not a number")
    if (abs(cells.numbers) > _LARGEST).any():
        raise InputError(f"{sheet.source}: column '{sheet.find(name)}' has a number above {_LARGEST:g}")
    return cells.numbers.tolist()


def _scores(sheet: Sheet, name: str) -> tuple[list[float], str]:
    """With their unit. Percentages stay in percent."""
    values, texts = _numbers(sheet, name), sheet.texts(name)
    if not any(text.endswith("%") for text in texts):
        return values, ""
    if any(not text.endswith("%") and not isnan(value) for text, value in zip(texts, values, strict=True)):
        raise InputError(f"{sheet.source}: in column '{sheet.find(name)}', only some scores have a percent sign")
    percents = (number_in(text[:-1].strip(), "," if "," in text else ".") for text in texts)
    return [nan if percent is None else percent for percent in percents], "%"


def _lines(sheet: Sheet) -> _Lines:
    if missing := [name for name in _REQUIRED if name not in map(folded, sheet.names)]:
        raise InputError(
            f"{sheet.source} has no column '{missing[0]}'; scores need schedule, seed and test, "
            f"and it has {', '.join(sheet.names[:20])}"
        )
    if len(sheet) > MAX_RUNS:
        raise InputError(f"{sheet.source} has {len(sheet):,} runs; the limit is {MAX_RUNS:,}")
    schedules = [normal_name(unicodedata.normalize("NFKC", text).rstrip(".")) for text in sheet.texts("schedule")]
    seeds = _numbers(sheet, "seed")
    for line, (schedule, seed) in enumerate(zip(schedules, seeds, strict=True), 1):
        if not schedule or not seed.is_integer():
            fault = "has no whole number as its seed" if schedule else "has no schedule"
            raise InputError(f"{sheet.source}: row {line:,} below the header {fault}")
    return _Lines(schedules, list(map(int, seeds)))


def _column(sheet: Sheet, name: str) -> Column:
    """Numbers if all are, or else words in the spelling that comes first."""
    try:
        cells = sheet.cells(name)
    except InputError:  # such as dates that could be read two ways
        return [text or None for text in sheet.texts(name)]
    if not cells.word_counts() and not {"true", "false"} & set(map(folded, sheet.texts(name))):
        return [None if isnan(each) else int(each) if each.is_integer() else each for each in cells.numbers.tolist()]
    spellings: dict[str, str] = {}
    return [spellings.setdefault(folded(text), text) or None for text in sheet.texts(name)]


def _key(name: str) -> str:
    """As a recipe would have it. A comma there would join two keys."""
    plain = folded(name).replace(",", "")
    return _OF_THE_DATA.get(plain, f"{plain}.name" if plain in NAMED else plain)


def _where_it_applies(column: Column, lines: _Lines) -> Column:
    """A rate of 0 on every line of `none` says that the rate does not apply, as an empty cell does."""
    values = lines.values_by_schedule(column)
    own = values.pop("none", set())
    if len(own) != 1 or own & set().union(*values.values()):
        return column
    return [None if schedule == "none" else value for schedule, value in zip(lines.schedules, column, strict=True)]


def _settings(sheet: Sheet, lines: _Lines) -> dict[str, Column]:
    """The columns that name the data, that tell one schedule's runs apart, or that paired runs agree in."""
    columns = {name: _column(sheet, name) for name in sheet.names if folded(name) not in (*_REQUIRED, *_VALIDATION)}
    recurring = [name for name, column in columns.items() if lines.recurs(column)]
    taken = {name: columns[name] for name in recurring if folded(name) in _OF_THE_DATA and _filled(columns[name])}
    for name in sorted(recurring, key=lambda name: lines.raggedness(columns[name])):
        column = _where_it_applies(columns[name], lines)
        is_needed = lines.distinct(*taken.values(), column) > lines.distinct(*taken.values())
        is_telling = len(set(column) - {None}) > 1 or _key(name) == "model.name"
        if is_needed or (is_telling and lines.keeps_pairs(column, *taken.values())):
            taken.setdefault(name, column)
    if ignored := [name for name, column in columns.items() if name not in taken and len(set(column)) > 1]:
        log.warning("Not taken for settings, since they change with the seed or schedule: %s.", ", ".join(ignored[:20]))
    return {_key(name): taken[name] for name in columns if name in taken}


def _fits(pattern: tuple[Any, ...], cell: tuple[Any, ...]) -> bool:
    return all(own is None or own == value for own, value in zip(pattern, cell, strict=True))


def _cells_served(patterns: Sequence[tuple[Any, ...]], lines: _Lines) -> list[list[tuple[Any, ...]]]:
    """For each line. A setting that a schedule never has does not apply to it, so it serves all of its values."""
    distinct = list(dict.fromkeys(patterns))
    given = {(schedule, at) for schedule, own in zip(lines.schedules, patterns, strict=True) for at in _filled(own)}

    @cache
    def served(schedule: str, pattern: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        applies = [at for at in range(len(pattern)) if (schedule, at) in given]
        if len(applies) == len(pattern):
            return [pattern]
        alike = [cell for cell in distinct if all(cell[at] == pattern[at] for at in applies)]
        partial = [cell for cell in alike if None in cell]
        covered = {cell for cell in partial if any(other != cell and _fits(cell, other) for other in alike)}
        return [cell for cell in alike if cell not in covered]

    return list(map(served, lines.schedules, patterns))


def _filled(pattern: Sequence[Any]) -> list[int]:
    return [at for at, value in enumerate(pattern) if value is not None]


def _refuse_repeats(source: Path, lines: _Lines, patterns: Sequence[tuple[Any, ...]]) -> None:
    first: dict[object, int] = {}
    for line, (schedule, seed, pattern) in enumerate(zip(lines.schedules, lines.seeds, patterns, strict=True), 1):
        if (earlier := first.setdefault((schedule, seed, pattern), line)) != line:
            raise InputError(
                f"{source}: rows {earlier:,} and {line:,} below the header are both {schedule} with seed {seed}; "
                "remove one, or add a column for the setting in which they differ"
            )


def _refuse_gaps(source: Path, tests: Sequence[float], vals: Sequence[float]) -> None:
    """Validation cannot choose between runs unless all of them have it."""
    gaps = [line for line, (test, val) in enumerate(zip(tests, vals, strict=True), 1) if isnan(val) and not isnan(test)]
    if gaps and not all(map(isnan, vals)):
        raise InputError(
            f"{source}: row {gaps[0]:,} below the header has no validation score, though others do; "
            "fill it in, or remove the row or the column"
        )


def _result(test: float, val: float) -> Result:
    if isnan(test):
        return Result(status="failed", error="a row has no test score")
    return Result(status="done", curves=Curves(step=[0], test=[test], val=[] if isnan(val) else [val]))


def read_scores(path: Path, lower_is_better: bool) -> list[StoredRun]:
    sheet = read_sheet(path, (*_REQUIRED, *_VALIDATION), as_text=["schedule"])
    lines = _lines(sheet)
    tests, unit = _scores(sheet, "test")
    validation = next((name for name in sheet.names if folded(name) in _VALIDATION), None)
    vals = _scores(sheet, validation)[0] if validation else [nan for _ in tests]
    _refuse_gaps(path, tests, vals)
    settings = _settings(sheet, lines)
    patterns = [tuple(column[line] for column in settings.values()) for line in range(len(lines))]
    _refuse_repeats(path, lines, patterns)
    if len(set(lines.schedules)) > 1 and len(set(lines.seeds)) == lines.distinct():
        log.warning("No two schedules share a seed, so no runs are paired. Number each schedule's runs 0, 1, 2, ...")
    served = _cells_served(patterns, lines)
    if (places := sum(map(len, served))) > 10 * MAX_RUNS:
        raise InputError(
            f"{path}: with its empty cells filled in it has {places:,} runs; the limit is {10 * MAX_RUNS:,}"
        )
    order = {cell: place for place, cell in enumerate(dict.fromkeys(patterns))}

    @cache
    def role(schedule: str, values: tuple[Any, ...]) -> Role:
        cell = dict(zip(settings, values, strict=True))
        return Role(
            recipe=str(path),
            settings=cell,
            derived=[],
            grid=digest(str(path)),
            cell=cell,
            schedule=schedule,
            curve=schedule,
            strengths=[],
            mean_strength=None,
            metrics=[],
            departures={},
            order=(0, order[values]),
        )

    runs = []
    for line, (schedule, seed) in enumerate(zip(lines.schedules, lines.seeds, strict=True)):
        data = DataFacts.unseen(digest(str(path)), lower_is_better, unit)
        data.val, data.test = int(not isnan(vals[line])), 1
        record = Record(
            id=f"{path}:{line + 1}",
            maker="elsewhere",
            seed=seed,
            total_steps=0,
            settings={"file": path.name},
            model=Spec(name=""),
            task_retain={},
            data=data,
            result=_result(tests[line], vals[line]),
        )
        runs.append(StoredRun(path, record, [role(schedule, cell) for cell in served[line]]))
    return runs
