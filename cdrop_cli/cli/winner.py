"""The `train` command for a sweep's winner on validation."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from cdrop_cli.analysis.rows import Row, best_on_validation
from cdrop_cli.recipe.expand import Request
from cdrop_cli.render.labels import cell_label


def _as_typed(key: str, value: Any) -> str:
    """`KEY=VALUE` that `--set` reads back as this value."""
    is_plain = isinstance(value, str) and (
        key.endswith(".path") or re.fullmatch(r"[a-z][\w-]*|\d[\d.]*(%|ep|/class)", value)
    )
    return f"{key}={value if is_plain else json.dumps(value, ensure_ascii=False)}"


def winner_advice(rows: Sequence[Row], arms: Sequence[Request], options: Sequence[str]) -> Iterator[str]:
    if not any(row.data.val for row in rows):
        yield "No winner is named without a validation split; add --set dataset.val_size=10% for one."
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        groups.setdefault((row.recipe, row.data.fingerprint), []).append(row)
    for alike in groups.values():
        candidates = {(row, label): arm for row in alike for label, arm in row.arms.items()}
        shown = next((metric for metric in alike[0].metrics if alike[0].has(metric)), "peak-val")
        if (best := best_on_validation(candidates, shown)) is None:
            continue
        row, label = best
        arm = next(
            arm
            for arm in arms
            if (arm.recipe.name, arm.cell, arm.label) == (row.recipe, row.role.cell, row.arms[label].role.schedule)
        )
        schedule = arm.settings.schedule
        given = {option: value for option, value in schedule.options.items() if value is not None}
        settings = [(key, value) for key, value in arm.overrides if not key.startswith(("sweep", "schedule"))]
        settings += [("schedule", {"name": schedule.name, **given} if given else schedule.name)]
        sets = [word for key, value in settings for word in ("--set", _as_typed(key, value))]
        name = ", ".join(filter(None, [label, cell_label(row, list(row.role.cell))]))
        yield f"Best on validation: {name}. To train it:"
        yield "  " + shlex.join(["cdrop", "train", arm.recipe.source, *sets, *options])
