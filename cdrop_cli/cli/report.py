"""`cdrop report`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from cdrop_cli.base.errors import InputError
from cdrop_cli.cli.console import deliver
from cdrop_cli.cli.options import Format

_BY_SUFFIX = {".json": "json", ".csv": "csv", ".md": "markdown", ".tex": "latex", ".html": "html"}
_METRIC_HELP = (
    "final, test-at-best-val, top10, balanced, final-val, peak-val, val-loss, discounted or gap. Default: the recipe's."
)


class Better(Enum):
    higher = "higher"
    lower = "lower"


def report(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[DIR|CSV]...", help="Folders of runs, or tables of scores made elsewhere. Default: runs."
        ),
    ] = None,
    metric: Annotated[str | None, typer.Option(metavar="NAME", help=_METRIC_HELP)] = None,
    form: Annotated[
        Format | None,
        typer.Option("--format", case_sensitive=False, help="Default: by the suffix of --out, else table."),
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report to a file.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Also draw a figure: PNG, SVG or PDF.")] = None,
    published: Annotated[bool, typer.Option("--published", help="Set the studies' figures beside yours.")] = False,
    tuned: Annotated[bool, typer.Option("--tuned", help="Compare each schedule's best cell on validation.")] = False,
    baseline: Annotated[
        str | None, typer.Option(metavar="KEY=VALUE", help="Compare along another setting, such as optimizer=sgd.")
    ] = None,
    better: Annotated[
        Better | None, typer.Option(case_sensitive=False, help="Which scores of a table are better. Default: higher.")
    ] = None,
) -> None:
    """Print stored runs as an answer, tables and a verdict.

    A table of scores has the columns schedule, seed and test, and may have val and settings.
    """
    from cdrop_cli.api import stored_runs
    from cdrop_cli.cli.output import write_report
    from cdrop_cli.recipe.overrides import read_override
    from cdrop_cli.render.compose import compose

    if out and out.suffix.lower() in (".pdf", ".png", ".svg"):
        raise InputError(f"--out writes text or HTML; for a figure, use --plot {out}")
    against = read_override(baseline, "--baseline") if baseline else None
    composed = compose(*stored_runs(folders or [], better.value if better else None), metric, published, tuned, against)
    if plot:
        from cdrop_cli.render.canvas import format_of, render
        from cdrop_cli.render.figures import results_figure

        deliver(render(results_figure(composed), format_of(plot)), plot)
    write_report(composed, form or Format(_BY_SUFFIX.get(out.suffix.lower() if out else "", "table")), out)
