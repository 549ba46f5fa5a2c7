"""Which starter suits a file or folder."""

from collections.abc import Sequence
from pathlib import Path

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.dataset import checked_parts
from cdrop_cli.data.sources.npz import npz
from cdrop_cli.data.sources.targets import TaskKind
from cdrop_cli.data.starters.images import images_recipe, look_at_arrays, look_at_folder
from cdrop_cli.data.starters.rows import table_recipe, vectors_recipe
from cdrop_cli.data.starters.text import text_recipe


def write_recipe(
    data: Path,
    path_in_recipe: str,
    name: str,
    features: bool | None = None,
    target: str | None = None,
    task: TaskKind | None = None,
    ignore: Sequence[str] = (),
) -> str:
    """A commented recipe. Left open, `features` is on for photos if timm is installed."""
    suffix = data.suffix.lower()
    if (data.is_dir() or suffix == ".npz") and (target or ignore):
        raise InputError(f"--target and --ignore name columns of a table, and {data} is not one")
    if data.is_dir():
        if task == "regression":
            raise InputError("a folder's images are in classes; for a regression, save them in an .npz file")
        return images_recipe(look_at_folder(data), path_in_recipe, name, features)
    if suffix == ".npz":
        parts, _ = checked_parts(arrays := npz(data.parent, data, task=task))
        if parts["training"].inputs.ndim > 2:
            return images_recipe(look_at_arrays(parts, bool(arrays.classes), task), path_in_recipe, name, features)
    if features:
        raise InputError("--features needs images")
    if suffix == ".npz":
        return vectors_recipe(arrays, path_in_recipe, name)
    if suffix in (".txt", ".md") and not (target or task or ignore):
        return text_recipe(data, path_in_recipe, name)
    return table_recipe(data, path_in_recipe, name, target, task, ignore)
