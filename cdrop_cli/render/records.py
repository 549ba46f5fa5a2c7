"""A report as data: JSON for programs, CSV for spreadsheets, records for data frames."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from cdrop_cli.analysis.rows import Arm, Row, StoredRun
from cdrop_cli.analysis.statistics import estimate
from cdrop_cli.analysis.tuned import Choice
from cdrop_cli.analysis.verdict import Comparison
from cdrop_cli.render.caveats import margin_of_test_set, recalls
from cdrop_cli.render.compose import Report
from cdrop_cli.render.labels import configurations, dataset_title, model_title
from cdrop_cli.render.layouts import boost_of, gain
from cdrop_cli.render.published import published_figure, published_line
from cdrop_cli.render.spreadsheet import csv_text


def _runs(rows: Sequence[Row]) -> Iterator[tuple[Row, Arm, StoredRun]]:
    for row in rows:
        for arm in row.arms.values():
            for _, run in sorted(arm.runs.items()):
                yield row, arm, run


def _run(row: Row, arm: Arm, run: StoredRun) -> dict[str, Any]:
    names = {"recipe": row.recipe, "schedule": arm.label, "seed": run.record.seed}
    return names | {"status": run.status, "steps": run.record.result.steps, "folder": str(run.folder)}


def flat_records(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """One for each run in each row that it serves."""
    return [_run(row, arm, run) | run.metrics | row.settings for row, arm, run in _runs(rows)]


def _comparison(comparison: Comparison) -> dict[str, Any]:
    found = comparison.difference
    numbers = (found.count, found.mean, found.mean - found.margin, found.mean + found.margin) if found else (None,) * 4
    names = ("pairs", "difference", "low", "high", "p_holm", "detectable", "verdict")
    return dict(zip(names, (*numbers, comparison.p, comparison.detectable, comparison.outcome), strict=True))


def _summary(row: Row, arm: Arm, metric: str, published: bool) -> dict[str, Any]:
    values = list(arm.values(metric).values())
    return {
        "schedule": arm.label,
        "metric": metric,
        "mean": arm.mean(metric),
        "margin": estimate(values).margin if len(values) > 1 else None,
        "gain": gain(row, arm.label, metric) if arm.label != "none" else None,
        "boost": boost_of(row, metric) if arm.label == "curriculum" else None,
        "mean_strength": arm.role.mean_strength,
        "done": len(arm.done),
        **{status: arm.troubles[status] for status in ("diverged", "failed", "unfinished")},
        **({"published": published_line(row).get(arm.label) or published_figure(row, metric)} if published else {}),
    }


def _choice(choice: Choice) -> dict[str, Any]:
    names = {"recipe": choice.row.recipe, "schedule": choice.arm.label, "cell": choice.row.role.cell}
    means = {"validation": choice.arm.mean("peak-val"), "test": choice.arm.mean("test-at-best-val")}
    return names | means | {"mean_strength": choice.arm.role.mean_strength, "at_edge": bool(choice.edges)}


def to_json(report: Report) -> str:
    runs: dict[tuple[str, str, str], dict[str, Any]] = {}
    for row, arm, run in _runs(report.rows):
        result = run.record.result
        details = {"id": run.record.id, "metrics": run.metrics, "error": result.error, "settings": row.settings}
        runs.setdefault((row.recipe, arm.label, run.record.id), _run(row, arm, run) | details)
    rows = [
        {
            "recipe": row.recipe,
            "settings": row.settings,
            "classes": row.data.classes,
            "majority": row.data.majority,
            "test_sampling_error": margin_of_test_set([row]),
            "arms": [
                _summary(row, arm, metric, report.published)
                | {"recall": recalls(arm), "runs": [run.record.id for run in arm.runs.values()]}
                for metric in report.metrics[row]
                for arm in row.arms.values()
            ],
        }
        for row in report.rows
    ]
    index = {row: place for place, row in enumerate(report.rows)}
    comparisons = [
        {"row": index[each.pairing.row], "name": each.pairing.name, "metric": each.pairing.row.default_metric}
        | _comparison(each)
        for each in report.verdict.comparisons
    ]
    notes = [note for table in report.tables() for note in table.notes]
    document = {"runs": list(runs.values()), "rows": rows, "baseline": report.verdict.baseline}
    return (
        json.dumps(document | {"comparisons": comparisons, "tuned": list(map(_choice, report.choices)), "notes": notes})
        + "\n"
    )


def to_csv(report: Report) -> str:
    """One line for each row, metric and schedule."""
    configuration = configurations(report.rows)
    extras: dict[Arm, dict[str, Any]] = defaultdict(dict)
    for choice in report.choices:
        extras[choice.arm] |= {"tuned_best": True, "at_edge": bool(choice.edges)}
    for each in report.verdict.comparisons:
        against = {"baseline": report.verdict.baseline, "verdict_metric": each.pairing.row.default_metric}
        extras[each.pairing.arm] |= against | _comparison(each)
    lines = [
        {"recipe": row.recipe, "dataset": dataset_title(row), "model": model_title(row)}
        | {"configuration": configuration[row]}
        | _summary(row, arm, metric, report.published)
        | {"test_sampling_error": margin_of_test_set([row]), "data_note": row.data.note}
        | extras[arm]
        for row in report.rows
        for metric in report.metrics[row]
        for arm in row.arms.values()
    ]
    header = list(dict.fromkeys(key for line in lines for key in line))
    cells = [
        [round(value, 6) if isinstance(value := line.get(key), float) else value for key in header] for line in lines
    ]
    return csv_text([header, *cells])
