"""A recipe's `function` section: a user's own training, in the place of `dataset` and `model`."""

from pathlib import Path
from typing import Any

from cdrop_cli.base.errors import InputError
from cdrop_cli.base.options import validate
from cdrop_cli.recipe.overrides import Document, as_mapping
from cdrop_cli.recipe.schema import Function, FunctionSection
from cdrop_cli.registry.parcels import Parcel, pack

_KEYS = ("function", "retain", "schedule", "train.seed", "sweep", "report")


def written_out(section: object) -> Document:
    """With the short forms spelt out: `train.py`, `train.py:fit`, and a callable, which is packed."""
    if isinstance(section, str):
        path, colon, name = section.rpartition(".py:")
        return {"path": f"{path}.py", "name": name} if colon else {"path": section}
    given = {"name": section} if callable(section) else as_mapping("function", section)
    return {**given, "name": pack(given["name"])} if callable(given.get("name")) else given


def refuse_engine_keys(document: Document) -> None:
    train = [f"train.{key}" for key in as_mapping("train", document.get("train"))]
    given = [*(key for key, value in document.items() if key != "train" and value is not None), *train]
    if idle := [key for key in given if key not in _KEYS]:
        raise InputError(
            f"{', '.join(idle)}: a function does its own training, so cdrop cannot apply this; "
            "put what the function should read under function.options"
        )


def _with_option(options: object, key: str, value: Any) -> Document:
    """A dotted key reaches into an option that is itself a mapping."""
    given, (outer, dot, inner) = as_mapping("function.options", options), key.partition(".")
    if dot and isinstance(given.get(outer), dict):
        return {**given, outer: _with_option(given[outer], inner, value)}
    return {**given, key: value}


def read_function(section: object, folder: Path) -> Function:
    """A relative `path` starts at `folder`."""
    given = written_out(section)
    given["options"] = as_mapping("function.options", given.get("options"))
    for key in [key for key in given if str(key).startswith("options.")]:  # from `--set` and grids
        given["options"] = _with_option(given["options"], key.removeprefix("options."), given.pop(key))
    parcel = given["name"] if isinstance(given.get("name"), Parcel) else None
    checked = validate(FunctionSection, {**given, "name": parcel.name} if parcel else given, "function")
    if parcel and checked.path:
        raise InputError("function: give a callable as its name, or a path, not both")
    if not parcel and not checked.path:
        raise InputError("function.path: is required, as in function: {path: train.py, name: run}")
    path = checked.path and str(folder / Path(checked.path).expanduser())
    return Function(**{**dict(checked), "path": path}, parcel=parcel)
