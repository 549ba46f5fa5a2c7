"""A run as the hooks for curves see it."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from cdrop_cli.registry.hooks import RunInfo
from cdrop_cli.render.labels import setting_label
from cdrop_cli.study.runs import Run

_LONGEST_PART = 60
"""In characters, of which one may take four of the 255 bytes that a file's name can have."""
_WINDOWS_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def as_folder_name(text: str) -> str:
    """Safe on every system: it holds no separator, is not hidden, and is neither `..` nor a device."""
    name = re.sub(r"[^\w=,.+%()-]+", "_", text.replace(", ", ","))[:_LONGEST_PART].strip(".")
    return f"_{name}" if not name or _WINDOWS_DEVICES.fullmatch(name) else name


def _labels(cell: Mapping[str, Any], section: str = "") -> Iterator[str]:
    for axis, value in cell.items():
        if isinstance(value, dict):
            yield from _labels(value, f"{section}{axis}.")
        else:
            yield setting_label(section + axis, value)


def run_info(run: Run) -> RunInfo:
    role, parts = run.roles[0], [run.roles[0].recipe]
    own = [each for each in run.roles if each.recipe == role.recipe]
    # A run that serves several cells of a grid, as one without dropout does, is named by what they have in common.
    cell = {axis: value for axis, value in role.cell.items() if all(each.cell.get(axis) == value for each in own)}
    if run.settings.dataset.blind:
        parts.append("search")
    parts += [role.schedule, ",".join(_labels(cell))]
    fold = f"-fold{run.data.fold}" if run.data.folds > 1 else ""
    parts.append(f"seed{run.seed}{fold}-{run.id[:8]}")
    name = "/".join(as_folder_name(part) for part in parts if part)
    return RunInfo(run.id, name, role.recipe, role.schedule, run.seed, dict(role.settings), run.data.score)
