"""A recipe's grid under the user's overrides, cell by cell."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

from cdrop_cli.base.digests import digest
from cdrop_cli.base.errors import InputError
from cdrop_cli.recipe.overrides import NAMED, Overrides, as_mapping, axis_keys, covers

_NOT_AXES = {"schedule": "schedules", "schedule.name": "schedules", "train.seed": "seeds"}


@dataclass(frozen=True)
class Cell:
    values: dict[str, Any]
    """By axis."""
    overrides: Overrides
    """What turns the recipe into this cell."""
    schedule_options: dict[str, Any]


def _single_keys(key: str, value: Any) -> list[tuple[str, Any]]:
    """A section's value as one setting for each of its keys."""
    if "." in key or not (isinstance(value, dict) or (key in NAMED and isinstance(value, str))):
        return [(key, value)]
    return [(f"{key}.{option}", item) for option, item in as_mapping(key, value).items()]


class Grid:
    """An override pins what it sets: its axis keeps that one value, so the row still has its place in the grid."""

    def __init__(self, axes: dict[str, list[Any]], overrides: Overrides) -> None:
        self._overrides = overrides
        self._pins = dict(pair for override in overrides for pair in _single_keys(*override))
        self._axes: dict[str, list[Any]] = {}
        self._pinned: set[str] = set()
        seen: set[str] = set()
        for axis, values in axes.items():
            keys = axis_keys(axis)
            for key in keys:
                if key in _NOT_AXES:
                    raise InputError(f"sweep.grid: list the values of {key} under sweep.{_NOT_AXES[key]}")
                if covers("sweep", key) or covers("report", key):
                    raise InputError(f"sweep.grid: {key} is not a setting of a run")
                if key in seen:
                    raise InputError(f"sweep.grid: two axes set {key}")
                seen.add(key)
            if free := [key for key in keys if not self._is_pinned(key)]:
                self._axes[", ".join(free)] = self._distinct([self._under_pins(free[0], value) for value in values])
            elif len(keys) == 1 and keys[0] in self._pins:
                self._axes[keys[0]] = [self._pins[keys[0]]]
                self._pinned.add(keys[0])

    def _is_pinned(self, key: str) -> bool:
        return f"{key}.name" in self._pins or any(covers(pin, key) for pin in self._pins)

    def _under_pins(self, key: str, value: Any) -> Any:
        """A mapping on an axis, with the pinned values in place of its own, so that its label tells the truth."""
        if not isinstance(value, dict):
            return value
        return {option: self._pins.get(f"{key}.{option}", item) for option, item in value.items()}

    @staticmethod
    def _distinct(values: list[Any]) -> list[Any]:
        return list({repr(value): value for value in values}.values())

    @property
    def size(self) -> int:
        return prod(map(len, self._axes.values()))

    @property
    def schedule_options(self) -> list[str]:
        keys = (key for axis in self._axes for key in axis_keys(axis))
        return [key.removeprefix("schedule.") for key in keys if covers("schedule", key)]

    def cells(self) -> Iterator[Cell]:
        for values in product(*self._axes.values()):
            coordinates = dict(zip(self._axes, values, strict=True))
            moves = self._moves(coordinates)
            of_schedule = {key: moves.pop(key) for key in list(moves) if covers("schedule", key)}
            options = {key.removeprefix("schedule."): value for key, value in of_schedule.items()}
            yield Cell(coordinates, [*self._overrides, *self._names_first(moves)], options)

    def _moves(self, coordinates: dict[str, Any]) -> dict[str, Any]:
        """The single keys that a cell sets. Pins are overrides already, but those do not reach swept schedules."""
        moves: dict[str, Any] = {}
        for axis, value in coordinates.items():
            keys = [key for key in axis_keys(axis) if axis not in self._pinned or covers("schedule", key)]
            for key, item in (pair for moved in keys for pair in _single_keys(moved, value)):
                if key in moves:
                    raise InputError(f"sweep.grid: two axes set {key}")
                moves[key] = item
        return moves

    def _names_first(self, moves: dict[str, Any]) -> Overrides:
        """A new name drops the old one's options, so pinned options are set again after it, and then the cell's own."""
        names = {key: value for key, value in moves.items() if key.endswith(".name")}
        pins = {key: value for key, value in self._pins.items() if f"{key.partition('.')[0]}.name" in names}
        options = {key: value for key, value in moves.items() if key not in names}
        return [*names.items(), *pins.items(), *options.items()]


def _is_within(outer: str, key: str) -> bool:
    return covers(outer, key) or (outer.startswith("function.options") and key.startswith(f"{outer}."))


def apart_from(settings: Mapping[str, Any], keys: Iterable[str], derived: Iterable[str]) -> dict[str, Any]:
    """A row's settings without those that change when these keys do. `derived` are those that follow from its model."""
    moved = [key.removesuffix(".name") for key in keys]
    if any(covers("dataset", key) for key in moved):
        moved.append("dataset.content")
    if any(key in ("function", "function.path") for key in moved):
        moved = [*(key for key in moved if key != "function"), "function.name", "function.source"]
    if any(covers("model", key) or covers("function", key) for key in moved):
        moved += derived
    if "model" in moved:  # another model has other groups
        moved.append("retain")
    return {key: value for key, value in settings.items() if not any(_is_within(outer, key) for outer in moved)}


def grid_name(recipe: str, axes: Sequence[str], settings: Mapping[str, Any], derived: Iterable[str]) -> str:
    """A digest that the rows of one grid share."""
    return digest(recipe, axes, apart_from(settings, (key for axis in axes for key in axis_keys(axis)), derived))
