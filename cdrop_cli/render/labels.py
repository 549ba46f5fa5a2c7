"""Names for rows, cells, schedules and numbers."""

from collections.abc import Collection, Iterable, Sequence
from datetime import timedelta
from pathlib import PurePath
from typing import Any

from cdrop_cli.analysis.blocks import grouped
from cdrop_cli.analysis.rows import Row, as_key, schedules_of
from cdrop_cli.objectives.score import Score
from cdrop_cli.recipe.overrides import axis_keys, covers

SEEDS_ONLY = "seeds only"
NO_SCHEDULED_DROPOUT = "no scheduled dropout"
_TITLES = {
    **{name: name.upper() for name in ("mnist", "svhn", "emnist", "mlp", "gpt")},
    **{f"cifar{classes}": f"CIFAR-{classes}" for classes in (10, 100)},
    **{f"caltech{classes}": f"Caltech-{classes}" for classes in (101, 256)},
    "shakespeare": "Shakespeare",
    "double-mnist": "Double MNIST",
    "fashion-mnist": "Fashion-MNIST",
    "cnn1": "CNN-1",
    "cnn2": "CNN-2",
}
_SIZE_RULES = {"n": "n", "n-theta": "nθ̄"}
_DIGESTS = ("dataset.content", "model.source", "function.source", "function.files")


def dataset_title(row: Row) -> str:
    """Of a function, its file. Of scores made elsewhere, theirs, unless a column names the data."""
    if row.record.maker == "function":
        return PurePath(row.record.settings["function"]["path"] or "Python").name
    if row.record.maker == "elsewhere":
        return value_label(row.settings.get("dataset.name", row.record.settings["file"]))
    name = row.settings["dataset.name"]
    if name in ("folder", "npz", "table", "text"):
        return PurePath(row.record.settings["dataset"]["path"]).name
    return _TITLES.get(name, name)


def model_title(row: Row) -> str:
    name = value_label(row.settings.get("model.name", row.settings.get("function.name", "")))
    return _TITLES.get(name, name) if row.record.maker == "engine" else name


def schedule_names(rows: Sequence[Row]) -> dict[str, str]:
    """Each schedule's one name in a report: as it is typed, unless `none` would promise more than it gives."""
    names = {label: label for label in ("none", "constant", *schedules_of(rows))}
    return names | {"none": NO_SCHEDULED_DROPOUT} if any(row.role.unscheduled for row in rows) else names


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


def setting_label(key: str, value: Any) -> str:
    return f"{axis_label(key)}={value_label(value)}"


def cell_label(row: Row, axes: Iterable[str]) -> str:
    return ", ".join(setting_label(axis, row.role.cell[axis]) for axis in axes)


def _differences(alike: Sequence[Row]) -> list[str]:
    """The keys in which these rows differ. Digests and derived keys are named only where nothing else tells."""

    def kinds(keys: Sequence[str]) -> int:
        return len({as_key([row.settings.get(key) for key in keys]) for row in alike})

    varying = [key for key in dict.fromkeys(key for row in alike for key in row.settings) if kinds([key]) > 1]
    implied = set(_DIGESTS)
    if any(covers("model", key) for key in varying):
        given = {key for row in alike for key in row.settings if key not in row.role.derived}
        implied |= set(varying) - given
    plain = [key for key in varying if key not in implied]
    return plain if kinds(plain) == kinds(varying) else varying


def _configuration_parts(rows: Sequence[Row], with_size_rule: bool) -> dict[Row, list[str]]:
    parts: dict[Row, list[str]] = {}
    is_mixed = not all(row.seeds_only for row in rows)
    for namesakes in grouped(rows, lambda row: (dataset_title(row), model_title(row))):
        several_recipes = len({row.recipe for row in namesakes}) > 1
        for alike in grouped(namesakes, lambda row: row.family):
            keys = _differences(alike)
            for row in alike:
                settings = {key: row.settings[key] for key in keys if key in row.settings}
                rule = _SIZE_RULES.get(row.settings.get("model.size_rule", "")) if with_size_rule else None
                if rule:
                    settings.pop("model.size_rule", None)
                own = [
                    rule,
                    row.recipe if several_recipes else None,
                    *(setting_label(key, value) for key, value in settings.items()),
                    SEEDS_ONLY if row.seeds_only and (is_mixed or row.record.maker == "engine") else None,
                ]
                parts[row] = list(filter(None, own))
    return parts


def configurations(rows: Sequence[Row], with_size_rule: bool = False) -> dict[Row, str]:
    """What sets a row apart from others with its data and model. Table 1 always begins with the size rule."""
    return {row: ", ".join(parts) for row, parts in _configuration_parts(rows, with_size_rule).items()}


def data_titles(rows: Sequence[Row]) -> dict[Row, str]:
    """Each row's data set, with the options that set it apart from others of that name."""
    titles = {}
    for namesakes in grouped(rows, dataset_title):
        keys = [key for key in _differences(namesakes) if covers("dataset", key)]
        for row in namesakes:
            titles[row] = " ".join([dataset_title(row), *(setting_label(key, row.settings.get(key)) for key in keys)])
    return titles


def title_parts(rows: Sequence[Row]) -> dict[Row, list[str]]:
    """For each row, as few words as will tell it from the others."""
    configuration = _configuration_parts(rows, with_size_rule=False)
    parts = {row: [*filter(None, [dataset_title(row), model_title(row)]), *configuration[row]] for row in rows}
    common = set.intersection(*map(set, parts.values())) if len(rows) > 1 else set()
    return {row: [part for part in own if part not in common] for row, own in parts.items()}


def row_titles(rows: Sequence[Row]) -> dict[Row, str]:
    return {row: " ".join(parts) for row, parts in title_parts(rows).items()}


def block_titles(blocks: Sequence[Sequence[Row]]) -> list[str]:
    """For each group of rows: its recipe, and what sets it apart from the recipe's other groups."""
    titles = {}
    for siblings in grouped(range(len(blocks)), lambda index: blocks[index][0].recipe):
        parts = title_parts([row for index in siblings for row in blocks[index]]) if len(siblings) > 1 else {}
        for index in siblings:
            first, *others = blocks[index]
            own = [part for part in parts.get(first, []) if all(part in parts[row] for row in others)]
            if first.seeds_only and SEEDS_ONLY not in own:
                own.append(SEEDS_ONLY)
            titles[index] = f"{first.recipe} ({', '.join(own)})" if own else first.recipe
    return [titles[index] for index in range(len(blocks))]


def number(value: float | None, decimals: int = 2, signed: bool = False) -> str:
    if value is None:
        return "–"
    return f"{round(value, decimals) + 0.0:{'+' if signed else ''},.{decimals}f}"


def clock_time(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")


def with_unit(text: str, unit: str) -> str:
    return f"{text}%" if unit == "%" else f"{text} {unit}".strip()


def as_difference(text: str, score: Score) -> str:
    """`1.20 points`, or `450 in RMSE` for a score in the target's own units."""
    return with_unit(text, score.difference_unit or f"in {score.name}")


def axis_title(quantity: str, unit: str) -> str:
    return f"{quantity} ({unit})" if unit else quantity


def examples_name(scores: Iterable[Score]) -> str:
    """What these scores' examples are called: `test images`."""
    names = {score.example for score in scores}
    return f"test {names.pop() if len(names) == 1 else 'example'}s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def counted_range(counts: Collection[int], noun: str) -> str:
    most = counted(max(counts), noun)
    return f"{min(counts):,} to {most}" if min(counts) < max(counts) else most


def listed(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]
