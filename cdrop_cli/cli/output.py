"""Writing a report in any format."""

from collections.abc import Sequence
from pathlib import Path

import typer

from cdrop_cli.analysis.rows import StoredRun
from cdrop_cli.cli.console import deliver, print_tables
from cdrop_cli.cli.options import Format
from cdrop_cli.render.compose import Report
from cdrop_cli.render.records import to_csv, to_json
from cdrop_cli.render.text import to_latex, to_markdown


def write_report(report: Report, form: Format, out: Path | None = None) -> None:
    if form == Format.table:
        print_tables(report.tables(), out)
    elif form == Format.html:
        from cdrop_cli.render.html import to_html

        deliver(to_html(report), out)
    elif form in (Format.json, Format.csv):
        deliver((to_json if form == Format.json else to_csv)(report), out)
    elif form == Format.markdown:
        deliver(to_markdown(report.tables()), out)
    else:
        deliver(to_latex(report.tables(), " ".join(sorted({row.recipe for row in report.rows}))), out)


def exit_if_any_failed(runs: Sequence[StoredRun]) -> None:
    if any(run.status in ("failed", "diverged") for run in runs):
        raise typer.Exit(1)
