"""A report as one self-contained page."""

from base64 import b64encode
from html import escape
from pathlib import Path

from jinja2 import Environment
from matplotlib import rc_context
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from cdrop_cli import __version__
from cdrop_cli.analysis.blocks import grouped
from cdrop_cli.analysis.rows import Row
from cdrop_cli.render.canvas import render
from cdrop_cli.render.caveats import class_tables
from cdrop_cli.render.compose import Report
from cdrop_cli.render.figures import differences_figure, page_charts, panel_figure
from cdrop_cli.render.figures.charts import first_panels, spread_note
from cdrop_cli.render.labels import value_label
from cdrop_cli.render.table import COMMAND, Best, Table
from cdrop_cli.render.tuning.report import TunedReport

_MOST_PANELS = 90


def embedded(figure: Figure) -> str:
    """For an image's `src`. Its words stay text, since a browser has fonts for every script."""
    with rc_context({"svg.fonttype": "none"}):
        return "data:image/svg+xml;base64," + b64encode(render(figure, "svg")).decode()


def _prose(text: str) -> str:
    """As HTML, with the commands that it names as code."""
    return COMMAND.sub(r"<code>\1</code>", escape(text, quote=False))


def _settings(recipe: str, rows: list[Row]) -> Table:
    values: dict[str, dict[str, None]] = {}
    for row in rows:
        runs = [run.record for arm in row.arms.values() for run in arm.done]
        sizes = f"{row.data.train:,} training, {row.data.val:,} validation, {row.data.test:,} test"
        sizes += " in the first fold" if row.data.folds > 1 else ""
        facts = [(f"{row.data.score.example}s", sizes)] if row.data.train else []
        facts += [("steps", f"{run.total_steps:,}") for run in runs if run.total_steps]
        facts += [("device", run.result.device) for run in runs if run.result.device]
        facts += [("precision", run.placement.precision) for run in runs if run.placement]
        facts += [version for run in runs for version in run.result.versions.items()]
        for key, value in [*row.settings.items(), *facts]:
            values.setdefault(key, {})[value_label(value)] = None
    return Table(recipe, ["Setting", "Value"], [[key, "; ".join(seen)] for key, seen in values.items()], 2)


def to_html(report: Report) -> str:
    recipes = {rows[0].recipe: rows for rows in grouped(report.rows, lambda row: row.recipe)}
    charts, cut = first_panels(list(page_charts(report)), _MOST_PANELS)
    environment = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.tests["best"] = lambda cell: isinstance(cell, Best)
    environment.filters.update(embedded=embedded, alone=panel_figure, hex=to_hex, spread_note=spread_note, prose=_prose)
    return environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8")).render(
        title=", ".join(recipes),
        report=report,
        differences=differences_figure(report.wording),
        search=report.search_figure() if isinstance(report, TunedReport) else None,
        charts=charts,
        cut=cut,
        classes=class_tables(report.rows, None),
        settings=[_settings(recipe, rows) for recipe, rows in recipes.items()],
        version=__version__,
    )
