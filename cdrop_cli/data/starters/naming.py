"""Telling data from a recipe, and naming the recipe for it."""

import re
from pathlib import Path

from cdrop_cli.base.errors import InputError


def is_data(source: Path) -> bool:
    """Otherwise it is a recipe's file, or the name of a shipped one."""
    is_a_recipe = source.suffix.lower() in (".yaml", ".yml")
    if not is_a_recipe and not source.exists() and (len(source.parts) > 1 or source.suffix):
        raise InputError(f"{source} does not exist")
    return source.exists() and not is_a_recipe


def name_for(found: Path) -> str:
    stem = found.name if found.is_dir() else Path(found.name.removesuffix(".gz")).stem
    return re.sub(r"[^\w.-]+", "-", stem).strip("-.") or "recipe"
