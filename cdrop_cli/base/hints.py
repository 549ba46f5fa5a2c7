"""Pointing from what people write, often as other tools have it, to the setting that they mean."""

import re
from collections.abc import Collection

_SECTIONS = ("", "dataset", "model", "optimizer", "train", "sweep")
HOMES = {
    **{key: f"train.{key}" for key in ("steps", "epochs", "batch_size", "eval_every", "seed", "label_smoothing")},
    **{key: f"optimizer.{key}" for key in ("lr", "weight_decay", "lr_schedule", "warmup")},
    **{key: f"dataset.{key}" for key in ("train_size", "test_size", "val_size", "folds", "label_noise")},
    **{key: f"model.{key}" for key in ("depth", "width", "batch_norm")},
    **{key: f"sweep.{key}" for key in ("seeds", "schedules")},
    "batch": "train.batch_size",
    "learning_rate": "optimizer.lr",
    "layers": "model.depth",
    "hidden": "model.width",
    "dataset.seed": "dataset.split_seed",
    "sweep.seed": "sweep.seeds",
}
_GROUPS = {"input": "input", "conv": "conv", "att": "attention", "path": "path"}
_KEEPS = "the probability of keeping a unit"


def _fraction(value: object) -> float | None:
    """From 0.3, 30 or 30%."""
    if not (number := re.fullmatch(r"(\d+\.?\d*) *(%?)", str(value), re.ASCII)) or float(number[1]) > 100:
        return None
    return float(number[1]) / (100 if number[2] or float(number[1]) > 1 else 1)


def _to_retain(key: str, value: object) -> str:
    given = _fraction(value)
    drop = 0.3 if given is None else given if "drop" in key else 1 - given
    if drop == 0:
        return "to train without dropout, write schedule=none"
    drop, group = 0.3 if drop == 1 else drop, next((group for part, group in _GROUPS.items() if part in key), "fc")
    return f"dropout is set by `retain`, {_KEEPS}: to drop {100 * drop:.10g}%, write retain.{group}={1 - drop:.10g}"


def for_unknown_key(section: str, name: str, value: object, known: Collection[str] = ()) -> str | None:
    """Where a key belongs that a section does not have. Its own keys are `known`; the top level is the section ''."""
    if section not in _SECTIONS:
        return None
    if re.search(r"dropout|drop_?(rate|prob|path)|drop$|keep_prob", name) or (section and name == "retain"):
        return _to_retain(name, value)
    if name == "device":
        return "choose it with --device"
    home = HOMES.get(f"{section}.{name}") or HOMES.get(name, ".")
    home_section, _, option = home.partition(".")
    return f"did you mean {home}?" if option and (home_section != section or option in known) else None


def for_wrong_value(key: str, value: object) -> str | None:
    if key.partition(".")[0] != "retain":
        return None
    example = f"{key if '.' in key else 'retain.fc'}={_fraction(value) or 1:.10g}"
    return f"it is {_KEEPS}, for each group of layers, and 1 drops nothing: write {example}"
