"""The `train` command for what a sweep's answer says to use."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from cdrop_cli.analysis.blocks import grouped
from cdrop_cli.analysis.tuned import Choice
from cdrop_cli.recipe.expand import Request
from cdrop_cli.render.answers import is_summed_up
from cdrop_cli.render.compose import Report
from cdrop_cli.render.labels import cell_label


def _as_typed(key: str, value: Any) -> str:
    """`KEY=VALUE` that `--set` reads back as this value."""
    is_plain = isinstance(value, str) and (
        key.endswith(".path") or re.fullmatch(r"[a-z][\w-]*|\d[\d.]*(%|ep|/class)", value)
    )
    return f"{key}={value if is_plain else json.dumps(value, ensure_ascii=False)}"


def _command(choice: Choice, requests: Sequence[Request], options: Sequence[str]) -> str:
    wanted = (choice.row.recipe, choice.row.role.cell, choice.arm.role.schedule)
    request = next(each for each in requests if (each.recipe.name, each.cell, each.label) == wanted)
    schedule = request.settings.schedule
    given = {option: value for option, value in schedule.options.items() if value is not None}
    settings = [(key, value) for key, value in request.overrides if not key.startswith(("sweep", "schedule"))]
    settings += [("schedule", {"name": schedule.name, **given} if given else schedule.name)]
    sets = [word for key, value in settings for word in ("--set", _as_typed(key, value))]
    return shlex.join(["cdrop", "train", request.recipe.source, *sets, *options])


def winner_advice(report: Report, requests: Sequence[Request], options: Sequence[str]) -> Iterator[str]:
    for family in grouped(report.answers, lambda answer: answer.row.family):
        for answer in family:
            if (choice := answer.choice) is None or (is_summed_up(family) and not answer.row.data.val):
                continue
            axes = [axis for axis in choice.row.role.cell if axis in choice.axes or axis not in answer.block.axes]
            name = ", ".join(filter(None, [report.names[choice.arm.label], cell_label(choice.row, axes)]))
            remedy = "dataset.val_size=10%" if answer.row.record.maker == "engine" else "returning val too"
            caution = "" if answer.row.data.val else f" (chosen on test; {remedy} would choose on validation)"
            yield f"To train {name}{caution}:"
            yield f"  {_command(choice, requests, options)}"
