"""A report as one self-contained page."""

from base64 import b64encode
from pathlib import Path

from jinja2 import Environment
from matplotlib.figure import Figure

from cdrop_cli import __version__
from cdrop_cli.analysis.blocks import grouped
from cdrop_cli.analysis.rows import Row
from cdrop_cli.render.canvas import render
from cdrop_cli.render.caveats import class_tables
from cdrop_cli.render.compose import Report
from cdrop_cli.render.figures import differences_figure, results_figure
from cdrop_cli.render.labels import value_label
from cdrop_cli.render.table import Best, Table


def _embedded(figure: Figure | None) -> str | None:
    return "data:image/svg+xml;base64," + b64encode(render(figure, "svg")).decode() if figure else None


def _settings(recipe: str, rows: list[Row]) -> Table:
    values: dict[str, dict[str, None]] = {}
    for row in rows:
        runs = [run.record for arm in row.arms.values() for run in arm.done]
        sizes = f"{row.data.train:,} training, {row.data.val:,} validation, {row.data.test:,} test"
        facts = [(f"{row.data.score.example}s", f"{sizes} in the first fold" if row.data.folds > 1 else sizes)]
        facts += [("steps", f"{row.record.total_steps:,}"), *(("device", str(run.result.device)) for run in runs)]
        facts += [("precision", run.placement.precision) for run in runs if run.placement]
        facts += [version for run in runs for version in run.result.versions.items()]
        for key, value in [*row.settings.items(), *facts]:
            values.setdefault(key, {})[value_label(value)] = None
    return Table(recipe, ["Setting", "Value"], [[key, "; ".join(seen)] for key, seen in values.items()], 2)


def to_html(report: Report) -> str:
    recipes = {rows[0].recipe: rows for rows in grouped(report.rows, lambda row: row.recipe)}
    finished = any(row.has_results for row in report.rows)
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.tests["best"] = lambda cell: isinstance(cell, Best)
    return environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8")).render(
        title=", ".join(recipes),
        report=report,
        differences=_embedded(differences_figure(report.wording)),
        curves=_embedded(results_figure(report) if finished else None),
        classes=class_tables(report.rows, None),
        settings=[_settings(recipe, rows) for recipe, rows in recipes.items()],
        version=__version__,
    )
