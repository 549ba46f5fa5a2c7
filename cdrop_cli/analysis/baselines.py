"""What is compared with what: schedules within a row, or rows along one setting."""

from collections.abc import Sequence
from typing import Any

from cdrop_cli.analysis.blocks import grouped
from cdrop_cli.analysis.rows import Row, as_key, schedules_of
from cdrop_cli.analysis.verdict import Pairing, Verdict, judge
from cdrop_cli.base.errors import InputError, unknown
from cdrop_cli.base.options import normal_name
from cdrop_cli.recipe.grid import apart_from
from cdrop_cli.recipe.overrides import NAMED, axis_keys, covers


def against_schedule(rows: Sequence[Row], baseline: str = "constant") -> Verdict:
    pairings = [
        Pairing(row, arm, row, row.arms[baseline])
        for row in rows
        if baseline in row.arms
        for label, arm in row.arms.items()
        if label != baseline
    ]
    return Verdict(baseline, judge(pairings), [row for row in rows if baseline not in row.arms and len(row.arms) > 1])


def _full_key(typed: str, rows: Sequence[Row]) -> str:
    keys = dict.fromkeys(key for row in rows for key in row.settings)
    named = f"{typed}.name" if typed in NAMED else typed
    matches = [key for key in keys if key == named] or [key for key in keys if key.endswith(f".{typed}")]
    if len(matches) != 1:
        raise InputError(f"--baseline: {unknown('setting', typed, matches or keys)}")
    return matches[0]


def axis_of(key: str, row: Row) -> str:
    """The grid axis that sets a key, or the key itself where the rows come from separate sweeps."""
    axes = [axis for axis in row.role.cell if any(covers(moved, key) for moved in axis_keys(axis))]
    return next((axis for axis in axes if key in axis_keys(axis)), axes[0] if axes else key)


def _line_of(key: str, row: Row) -> object:
    """What rows share if they differ only in this key and in what moves with it."""
    axis = axis_of(key, row)
    others = {other: at for other, at in row.role.cell.items() if other != axis}
    return row.family, as_key([others, apart_from(row.settings, axis_keys(axis), row.role.derived)])


def _as_name(value: object) -> str:
    return "unset" if value is None else normal_name(str(value))


def _pairings(row: Row, baseline: Row, key: str) -> list[Pairing]:
    if row.default_metric != baseline.default_metric:
        raise InputError(f"--baseline: along {key}, some rows have a validation split and some do not")
    if (row.data.score.name, row.data.score.unit) != (baseline.data.score.name, baseline.data.score.unit):
        raise InputError(f"--baseline: along {key}, {row.data.score.name} would meet {baseline.data.score.name}")
    shared = [label for label in row.arms if label in baseline.arms]
    return [Pairing(row, row.arms[label], baseline, baseline.arms[label]) for label in shared]


def against_setting(rows: Sequence[Row], typed: str, value: Any) -> Verdict:
    """Each row against the one that has `value` for this key and is otherwise the same, schedule by schedule."""
    wanted = _as_name(value)
    if typed in ("schedule", "schedule.name"):
        if wanted not in schedules_of(rows):
            raise InputError(f"--baseline: {unknown('schedule', value, schedules_of(rows))}")
        return against_schedule(rows, wanted)
    key, pairings = _full_key(typed, rows), []
    for line in grouped(rows, lambda row: _line_of(key, row)):
        baselines = [row for row in line if (at := row.settings.get(key)) == value or _as_name(at) == wanted]
        if len(baselines) > 1:
            first, second = (row.settings for row in baselines[:2])
            apart = ", ".join(other for other in first | second if first.get(other) != second.get(other))
            raise InputError(f"--baseline: {typed}={wanted} fits rows that differ in {apart}; name one of those")
        for baseline in baselines:
            pairings += [pairing for row in line if row is not baseline for pairing in _pairings(row, baseline, key)]
    if not pairings:
        values = ", ".join(dict.fromkeys(_as_name(row.settings.get(key)) for row in rows))
        raise InputError(f"--baseline: no two rows differ only in {key} with one at {wanted}; its values are {values}")
    return Verdict(pairings[0].baseline_row.settings.get(key), judge(pairings), key=key)
