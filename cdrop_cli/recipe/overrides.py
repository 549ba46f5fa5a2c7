"""Setting dotted keys in a recipe's document, for `--set` and for the cells of a grid."""

import re
from collections.abc import Sequence
from typing import Any

from cdrop_cli.base import hints
from cdrop_cli.base.errors import InputError
from cdrop_cli.base.options import normal_name
from cdrop_cli.recipe.schema import PATHS
from cdrop_cli.recipe.yaml_reader import read_yaml

Document = dict[str, Any]
Overrides = Sequence[tuple[str, Any]]

# The sections that have a name, each with the options that outlive a change of `<section>.name`.
NAMED = {
    "dataset": ("train_size", "test_size", "val_size", "folds", "label_noise", "split_seed", "features"),
    "model": ("activation", "init", "batch_norm", "size_rule"),
    "optimizer": ("lr", "weight_decay", "lr_schedule", "warmup", "final_lr", "clip"),
    "schedule": (),
}
DEFAULT_NAMES = {"optimizer": "adam", "schedule": "curriculum"}
# Setting one of a pair removes the other.
_RIVALS = {"train.steps": "epochs", "train.epochs": "steps", "dataset.folds": "test_size", "dataset.test_size": "folds"}


def read_override(text: str, flag: str = "--set") -> tuple[str, Any]:
    """`KEY=VALUE` as a key and a value. The value is YAML, and `1,2,3` is a list."""
    key, equals, raw = (part.strip() for part in text.partition("="))
    if not equals or not all(key.split(".")):
        raise InputError(f"{flag} {text[:80]!r}: write KEY=VALUE, such as train.steps=2000")
    if not raw:
        raise InputError(f"{flag} {key}: the value is missing; write null to restore the default")
    if key.rpartition(".")[2] in PATHS and raw != "null":
        return key, raw
    # Patterns are full of YAML's own signs, so they are taken as typed unless they are quoted or in a list.
    if key == "dataset.group" and raw != "null" and raw[0] not in "'\"":
        return key, raw
    if key == "dataset.exclude" and raw != "null" and raw[0] not in "'\"[":
        return key, [pattern.strip() for pattern in raw.split(",")]
    if second := re.fullmatch(r"([^\s'\"{\[]+?)[,;\s]+([a-z_]+(\.\w+)*=.*)", raw):
        raise InputError(f"{flag} takes one setting; write {flag} {key}={second[1]:.80} {flag} {second[2]:.80}")
    if (
        re.fullmatch(r"[1-9]\d{0,2}(,\d{3})*,0\d\d(,\d{3})*|0,\d+", raw)
        and not key.endswith(("seeds", "betas"))
        and ".grid." not in key
    ):
        raise InputError(f"{flag} {key}: a comma makes {raw} a list; write numbers like 1000 and 0.5")
    try:
        is_list = "," in raw and "@" not in raw  # Kaldi's knots, 0,1@0.5,0, are one piece of text
        items = read_yaml(f"[{raw}]") if is_list else [read_yaml(raw)]
    except InputError as error:
        raise InputError(f"{flag} {key}: {error}") from None
    return key, items[0] if isinstance(items, list) and len(items) == 1 else items


def as_mapping(section: str, value: object) -> Document:
    """A section with its short forms written out: a bare name is `{name: ...}`, and nothing is `{}`."""
    if isinstance(value, str) and section in NAMED:
        return {"name": value}
    if value is not None and not isinstance(value, dict):
        expected = "a name or keys with values" if section in NAMED else "keys with values"
        raise InputError(f"{section}: expected {expected}, not {value!r:.60}")
    return dict(value or {})


def with_value(document: Document, key: str, value: Any) -> Document:
    """A copy of the document with one key set. A mapping is merged into its section, unless it renames it."""
    section, _, option = key.partition(".")
    if "function" not in document and (hint := hints.for_unknown_key("", section, value)):
        raise InputError(f"unknown key {section!r:.80}; {hint}")
    if not option and not isinstance(value, dict) and not (section in NAMED and isinstance(value, str)):
        return {**document, section: value}
    old = as_mapping(section, document.get(section))
    if section == "sweep" and option.startswith("grid."):
        axis = {option.removeprefix("grid."): value if isinstance(value, list) else [value]}
        return {**document, section: {**old, "grid": {**as_mapping("sweep.grid", old.get("grid")), **axis}}}
    new = {option: value} if option else as_mapping(section, value)
    old_name = old.get("name", DEFAULT_NAMES.get(section))
    renames = "name" in new and old_name and normal_name(str(new["name"])) != normal_name(str(old_name))
    if (section in NAMED and renames) or (key == "schedule" and "name" in new):
        old = {name: old[name] for name in NAMED[section] if option and name in old}
    # A null leaves its rival alone, except that a run has one length, whose default it restores.
    displaced = {_RIVALS.get(f"{section}.{name}") for name in new if new[name] is not None or section == "train"}
    old = {name: kept for name, kept in old.items() if name not in displaced}
    merged = {name: kept for name, kept in {**old, **new}.items() if kept is not None}
    return {**document, section: merged}


def axis_keys(axis: str) -> list[str]:
    """The keys that a grid's axis moves together: `retain.input, retain.fc`."""
    return [key.strip() for key in axis.split(",")]


def covers(outer: str, key: str) -> bool:
    """Whether setting `outer` sets `key`."""
    section = key.partition(".")[0]
    return outer in (key, section) or (key in _RIVALS and outer == f"{section}.{_RIVALS[key]}")
