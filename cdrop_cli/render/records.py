"""A report as data: JSON for programs, CSV for spreadsheets, records for data frames."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from cdrop_cli.analysis.answer import Answer
from cdrop_cli.analysis.intervals import gain, level, sampling_margin
from cdrop_cli.analysis.rows import TROUBLES, Arm, Row, StoredRun
from cdrop_cli.analysis.tuned import Choice
from cdrop_cli.analysis.verdict import Comparison
from cdrop_cli.render.compose import Report
from cdrop_cli.render.labels import SEEDS_ONLY, configurations, dataset_title, model_title
from cdrop_cli.render.published import published_figure, published_line
from cdrop_cli.render.spreadsheet import csv_text
from cdrop_cli.render.verdicts import outcome_text


def _runs(rows: Sequence[Row]) -> Iterator[tuple[Row, Arm, StoredRun]]:
    for row in rows:
        for arm in row.arms.values():
            for _, run in sorted(arm.runs.items()):
                yield row, arm, run


def _run(row: Row, arm: Arm, run: StoredRun) -> dict[str, Any]:
    names = {"recipe": row.recipe, "schedule": arm.label, "seed": run.record.seed, "fold": run.record.data.fold}
    return names | {"status": run.status, "steps": run.record.result.steps, "folder": str(run.folder)}


def flat_records(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """One for each run in each row that it serves."""
    return [_run(row, arm, run) | run.metrics | row.settings for row, arm, run in _runs(rows)]


def _comparison(comparison: Comparison) -> dict[str, Any]:
    found = comparison.difference
    return {
        "pairs": found and found.count,
        "difference": found and found.mean,
        "low": found and found.mean - found.margin,
        "high": found and found.mean + found.margin,
        "p_holm": comparison.p,
        "detectable": comparison.detectable,
        "verdict": outcome_text(comparison),
        "limited_by": found and (found.limit or SEEDS_ONLY),
    }


def _summary(report: Report, row: Row, arm: Arm, metric: str) -> dict[str, Any]:
    found, troubles = level(arm, metric), arm.troubles
    summary = {
        "schedule": arm.label,
        "label": report.names[arm.label],
        "metric": metric,
        "mean": arm.mean(metric),
        "margin": found and found.margin,
        "margin_covers": found and ("seeds and examples" if found.limit else SEEDS_ONLY),
        "gain": gain(row, arm.label, metric) if arm.label != "none" else None,
        "boost": report.against_constant.boost(row, metric) if arm.label == "curriculum" else None,
        "mean_strength": arm.role.mean_strength,
        "done": len(arm.finished),
        **{trouble: troubles[trouble] for trouble in TROUBLES},
    }
    if report.published:
        summary["published"] = published_line(row).get(arm.label) or published_figure(row, metric)
    return summary


def _recommendation(answer: Answer, choice: Choice, places: dict[Row, int]) -> dict[str, Any]:
    names = {"recipe": choice.row.recipe, "row": places[choice.row], "schedule": choice.arm.label}
    return names | {"cell": choice.row.role.cell, "chosen_on": "validation" if answer.row.data.val else "test"}


def _choice(choice: Choice) -> dict[str, Any]:
    names = {"recipe": choice.row.recipe, "schedule": choice.arm.label, "cell": choice.row.role.cell}
    means = {"validation": choice.arm.mean("peak-val"), "test": choice.arm.mean("test-at-best-val")}
    return names | means | {"mean_strength": choice.arm.role.mean_strength, "at_edge": bool(choice.edges)}


def as_document(report: Report) -> dict[str, Any]:
    runs: dict[tuple[str, str, str, int], dict[str, Any]] = {}
    for row, arm, run in _runs(report.rows):
        result = run.record.result
        details = {"id": run.record.id, "metrics": run.metrics, "error": result.error, "settings": row.settings}
        runs.setdefault((row.recipe, arm.label, run.record.id, run.record.format), _run(row, arm, run) | details)
    rows = [
        {
            "recipe": row.recipe,
            "settings": row.settings,
            "score": row.data.score.model_dump(),
            "seeds_only": row.seeds_only,
            "folds": row.data.folds,
            "copies": row.data.copies,
            "unscheduled": row.role.unscheduled,
            "classes": row.data.classes,
            "majority": row.majority if row.data.score.grain and row.data.classes else None,
            "test_sampling_error": sampling_margin([row]),
            "arms": [
                _summary(report, row, arm, metric)
                | {"recall": arm.recalls, "runs": [run.record.id for run in arm.runs.values()]}
                for metric in report.metrics[row]
                for arm in row.arms.values()
            ],
        }
        for row in report.rows
    ]
    places = {row: place for place, row in enumerate(report.rows)}
    comparisons = [
        {
            "row": places[each.pairing.row],
            "name": report.wording.name(each.pairing) if report.verdict.key else each.pairing.arm.label,
            "label": report.wording.name(each.pairing),
            "schedule": each.pairing.arm.label,
            "metric": each.pairing.row.default_metric,
        }
        | _comparison(each)
        for each in report.verdict.comparisons
    ]
    use = [_recommendation(answer, answer.choice, places) for answer in report.answers if answer.choice]
    document = {
        "answer": {"text": "\n".join(report.opening), "use": use},
        "runs": list(runs.values()),
        "rows": rows,
        "baseline": report.wording.baseline,
        "comparisons": comparisons,
        "tuned": list(map(_choice, report.choices)),
        "notes": [note for table in report.tables() for note in table.notes],
    }
    return report.extended(document)


def to_json(report: Report) -> str:
    return json.dumps(as_document(report)) + "\n"


def _findings(report: Report) -> dict[tuple[Row, str], dict[str, Any]]:
    """By row and schedule, what the answer, the tuning and the verdict say of it."""
    findings: dict[tuple[Row, str], dict[str, Any]] = defaultdict(dict)
    for choice in filter(None, (answer.choice for answer in report.answers)):
        findings[choice.row, choice.arm.label] |= {"recommended": True}
    for choice in report.choices:
        findings[choice.row, choice.arm.label] |= {"tuned_best": True, "at_edge": bool(choice.edges)}
    for each in report.verdict.comparisons:
        against = {"baseline": report.wording.baseline, "verdict_metric": each.pairing.row.default_metric}
        findings[each.pairing.row, each.pairing.arm.label] |= against | _comparison(each)
    return findings


def to_csv(report: Report) -> str:
    """One line for each row, metric and schedule."""
    configuration, findings, lines = configurations(report.rows, with_size_rule=True), _findings(report), []
    for row in report.rows:
        names = {"recipe": row.recipe, "dataset": dataset_title(row), "model": model_title(row)}
        facts = {"test_sampling_error": sampling_margin([row]), "data_note": row.data.note, "copies": row.data.copies}
        lines += [
            names
            | {"configuration": configuration[row]}
            | _summary(report, row, arm, metric)
            | facts
            | {"unscheduled": ", ".join(row.role.unscheduled), "recommended": False}
            | {"score": row.data.score.name, "lower_is_better": row.data.score.lower_is_better}
            | findings[row, label]
            for metric in report.metrics[row]
            for label, arm in row.arms.items()
        ]
    header = list(dict.fromkeys(key for line in lines for key in line))
    decimals = max((arm.score.stored_decimals for row in report.rows for arm in row.arms.values()), default=0)
    cells = [
        [round(value, decimals) if isinstance(value := line.get(key), float) else value for key in header]
        for line in lines
    ]
    return csv_text([header, *cells])
