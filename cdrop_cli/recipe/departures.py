"""How a run's settings depart from those of the shipped recipe whose name it bears."""

from collections.abc import Callable
from typing import Any

from cdrop_cli.base.errors import InputError
from cdrop_cli.recipe.expand import expand
from cdrop_cli.recipe.files import read_recipe, shipped
from cdrop_cli.registry.discovery import Registry

Flat = dict[str, Any]


def departures_from(name: str, registry: Registry) -> Callable[[Flat], Flat]:
    """A function from flat settings to the shipped recipe's value, in its nearest cell, of each key that differs."""
    try:
        arms = expand(read_recipe(shipped()[name]), [], registry, sweep=True) if name in shipped() else []
    except InputError:  # it needs a plugin that is not installed
        arms = []
    cells = [arm.settings.flat() for arm in arms if arm.label == arms[0].label]

    def departures(ours: Flat) -> Flat:
        differences = ({key: cell.get(key) for key in cell | ours if cell.get(key) != ours.get(key)} for cell in cells)
        return min(differences, key=len, default={})

    return departures
