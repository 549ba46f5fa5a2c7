"""Names for rows, cells and numbers."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from cdrop_cli.analysis.grids import as_key
from cdrop_cli.analysis.rows import Row
from cdrop_cli.recipe.overrides import axis_keys, covers

_TITLES = {
    **{name: name.upper() for name in ("mnist", "svhn", "emnist", "mlp")},
    **{f"cifar{classes}": f"CIFAR-{classes}" for classes in (10, 100)},
    **{f"caltech{classes}": f"Caltech-{classes}" for classes in (101, 256)},
    "double-mnist": "Double MNIST",
    "fashion-mnist": "Fashion-MNIST",
    "cnn1": "CNN-1",
    "cnn2": "CNN-2",
}
_SIZE_RULES = {"n": "n", "n-theta": "nθ̄"}


def dataset_title(row: Row) -> str:
    name = row.settings["dataset.name"]
    if name in ("folder", "npz"):
        return PurePath(row.record.settings["dataset"]["path"]).name
    return _TITLES.get(name, name)


def model_title(row: Row) -> str:
    return _TITLES.get(row.settings["model.name"], row.settings["model.name"])


def value_label(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(
            value_label(item) if key == "name" else f"{key}={value_label(item)}" for key, item in value.items()
        )
    if isinstance(value, list):
        return f"[{','.join(map(value_label, value))}]"
    return "unset" if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)


def axis_label(axis: str) -> str:
    """`model.width` is `width`, but `retain.fc` and `model.name` need their section."""
    keys = axis_keys(axis)
    if len(keys) > 1 and all(covers("retain", key) for key in keys):
        return "retain"
    whole = ("retain.", "schedule.")
    return "+".join(key if key.startswith(whole) else key.removesuffix(".name").split(".")[-1] for key in keys)


def cell_label(row: Row, axes: Sequence[str]) -> str:
    return ", ".join(f"{axis_label(axis)}={value_label(row.role.cell[axis])}" for axis in axes)


def _differences(alike: Sequence[Row]) -> list[str]:
    """The keys in which these rows differ. A digest is named only where nothing else tells two rows apart."""
    keys = dict.fromkeys(key for row in alike for key in row.settings)
    varying = [key for key in keys if len({as_key(row.settings.get(key)) for row in alike}) > 1]
    plain = [key for key in varying if key not in ("dataset.content", "model.source")]
    return plain if len({as_key([row.settings.get(key) for key in plain]) for row in alike}) == len(alike) else varying


def configurations(rows: Sequence[Row]) -> dict[Row, str]:
    """Table 1's third column: the size rule, and what else sets a row apart from others with its data and model."""
    groups: dict[tuple[str, str], dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        groups[dataset_title(row), model_title(row)][row.recipe].append(row)
    labels = {}
    for recipes in groups.values():
        for recipe, alike in recipes.items():
            keys = [key for key in _differences(alike) if key != "model.size_rule"]
            for row in alike:
                parts = [_SIZE_RULES.get(row.settings.get("model.size_rule", ""), ""), recipe * (len(recipes) > 1)]
                shown = [key for key in keys if key in row.settings]
                parts += [f"{axis_label(key)}={value_label(row.settings[key])}" for key in shown]
                labels[row] = ", ".join(filter(None, parts))
    return labels


def data_titles(rows: Sequence[Row]) -> dict[Row, str]:
    """Each row's data set, with the options that set it apart from others of that name."""
    titles = {}
    for row in rows:
        keys = _differences([other for other in rows if dataset_title(other) == dataset_title(row)])
        options = [f"{axis_label(key)}={value_label(row.settings.get(key))}" for key in keys if covers("dataset", key)]
        titles[row] = " ".join([dataset_title(row), *options])
    return titles


def row_titles(rows: Sequence[Row]) -> dict[Row, str]:
    """A name for each row that is as short as will tell it from the others."""
    configuration = configurations(rows)
    parts = {row: [dataset_title(row), model_title(row), *configuration[row].split(", ")] for row in rows}
    common = set.intersection(*map(set, parts.values())) if len(rows) > 1 else {"n"}
    return {row: " ".join(part for part in own if part and part not in common) for row, own in parts.items()}


def number(value: float | None, decimals: int = 2, signed: bool = False) -> str:
    if value is None:
        return "–"
    return f"{round(value, decimals) + 0.0:{'+' if signed else ''}.{decimals}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
