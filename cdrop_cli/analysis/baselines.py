"""What is compared with what: schedules within a row, or rows along one setting."""

from collections.abc import Sequence
from typing import Any

from cdrop_cli.analysis.grids import as_key
from cdrop_cli.analysis.rows import Row
from cdrop_cli.analysis.verdict import Pairing, Verdict, judge
from cdrop_cli.base.errors import InputError, unknown
from cdrop_cli.base.options import normal_name
from cdrop_cli.recipe.grid import apart_from
from cdrop_cli.recipe.overrides import NAMED, axis_keys, covers
from cdrop_cli.render.labels import axis_label, row_titles, value_label


def against_schedule(rows: Sequence[Row], baseline: str = "constant") -> Verdict:
    titles = row_titles(rows)
    pairings = [
        Pairing(titles[row], label, row, arm, row.arms[baseline])
        for row in rows
        if baseline in row.arms
        for label, arm in row.arms.items()
        if label != baseline
    ]
    lacking = [titles[row] for row in rows if baseline not in row.arms and len(row.arms) > 1]
    notes = [f"No verdict for {', '.join(lacking)}: no baseline, since {baseline} was not run."] * bool(lacking)
    if not pairings and not lacking:
        hint = " `report --baseline KEY=VALUE` compares along another setting." * (len(rows) > 1)
        notes.append(f"No verdict: there is only one schedule, so no baseline to compare it with.{hint}")
    return judge("constant dropout" if baseline == "constant" else baseline, pairings, notes)


def _full_key(typed: str, rows: Sequence[Row]) -> str:
    keys = dict.fromkeys(key for row in rows for key in row.settings)
    named = f"{typed}.name" if typed in NAMED else typed
    matches = [key for key in keys if key == named] or [key for key in keys if key.endswith(f".{typed}")]
    if len(matches) != 1:
        raise InputError(f"--baseline: {unknown('setting', typed, matches or keys)}")
    return matches[0]


def _moves_with(key: str, row: Row) -> str:
    """The grid axis that sets a key, or the key itself where the rows come from separate sweeps."""
    axes = [axis for axis in row.role.cell if any(covers(moved, key) for moved in axis_keys(axis))]
    return next((axis for axis in axes if key in axis_keys(axis)), axes[0] if axes else key)


def against_setting(rows: Sequence[Row], typed: str, value: Any) -> Verdict:
    """Each row against the one that has `value` for this key and is otherwise the same, schedule by schedule."""
    if typed in ("schedule", "schedule.name"):
        labels = dict.fromkeys(label for row in rows for label in row.arms)
        if (label := normal_name(str(value))) not in labels:
            raise InputError(f"--baseline: {unknown('schedule', value, labels)}")
        return against_schedule(rows, label)
    key = _full_key(typed, rows)
    wanted = normal_name(value_label(value))
    groups: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        axis = _moves_with(key, row)
        others = as_key({other: at for other, at in row.role.cell.items() if other != axis})
        groups.setdefault(
            (row.recipe, others, as_key(apart_from(row.settings, axis_keys(axis), row.role.derived))), []
        ).append(row)

    titles, pairings = row_titles(rows), []
    for alike in groups.values():
        baselines = [row for row in alike if normal_name(value_label(row.settings.get(key))) == wanted]
        if len(baselines) > 1:
            names = " and ".join(titles[row] for row in baselines[:2])
            raise InputError(f"--baseline: {typed}={wanted} fits both {names}; name a setting that tells them apart")
        for row in (row for row in alike if baselines and row is not baselines[0]):
            if row.default_metric != baselines[0].default_metric:
                raise InputError(f"--baseline: along {key}, some rows have a validation split and some do not")
            axis = _moves_with(key, row)
            shared = [part for part in titles[row].split(" ") if part in titles[baselines[0]].split(" ")]
            name = f"{axis_label(axis)}={value_label(row.role.cell.get(axis, row.settings.get(key)))}"
            pairings += [
                Pairing(" ".join(shared + [label] * (len(row.arms) > 1)), name, row, arm, baselines[0].arms[label])
                for label, arm in row.arms.items()
                if label in baselines[0].arms
            ]
    if not pairings:
        values = ", ".join(dict.fromkeys(value_label(row.settings.get(key)) for row in rows))
        raise InputError(f"--baseline: no two rows differ only in {key} with one at {wanted}; its values are {values}")
    return judge(f"{axis_label(key)}={wanted}", pairings)
