"""Rebuilds the tables and figures of docs/results.md from the runs in results/: `make results`.

The page has a pair of comments around each report. The first holds the report's arguments.
"""

import re
import shlex
from contextlib import chdir
from pathlib import Path

from typer.testing import CliRunner

from cdrop_cli.cli import app

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs/results.md"
_REPORT = re.compile(r"(<!-- cdrop report (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)


def _report(arguments: str, figures: bool) -> str:
    words = shlex.split(arguments if figures else re.sub(r" --plot \S+", "", arguments))
    with chdir(ROOT):
        result = CliRunner().invoke(app, ["report", *words, "--format", "markdown"], catch_exceptions=False)
    if result.exit_code:
        raise RuntimeError(result.output)
    return result.stdout


def rebuilt(page: str, figures: bool) -> str:
    return _REPORT.sub(lambda found: f"{found[1]}\n{_report(found[2], figures)}\n{found[3]}", page)


if __name__ == "__main__":
    PAGE.write_text(rebuilt(PAGE.read_text("utf-8"), figures=True), "utf-8")
