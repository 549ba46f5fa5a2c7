"""Panels and the charts that hold them, before they are laid out as a figure or on a page."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from textwrap import wrap

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from cdrop_cli.analysis.rows import Row
from cdrop_cli.render.labels import axis_title, counted_range, listed
from cdrop_cli.render.table import printable

Values = NDArray[np.float64]


@dataclass(frozen=True)
class Panel:
    quantity: str
    """What is up the side, with its unit."""
    plot: Callable[[Axes], None]
    title: str = ""
    """Only what sets it apart in its chart."""

    def draw(self, axes: Axes) -> None:
        axes.set(title=folded(self.title, 44), ylabel=folded(self.quantity, 38))
        self.plot(axes)


@dataclass(frozen=True)
class Chart:
    """Panels with one title and one legend."""

    title: str
    panels: Sequence[Panel]
    legend: dict[str, str]
    """Each name's colour."""
    rows: Sequence[Row]


def first_panels(charts: Sequence[Chart], most: int) -> tuple[list[Chart], str]:
    """The charts cut to so many panels in all, and a sentence that says so if any were cut."""
    shown, room = [], most
    for chart in charts:
        if room > 0:
            shown.append(replace(chart, panels=chart.panels[:room]))
        room -= len(chart.panels)
    return shown, f"These are the first {most} of {most - room} panels." if room < 0 else ""


def folded(text: str, width: int) -> str:
    """In as few lines as fit, of about equal length."""
    fewest = len(wrap(text := printable(text), width))
    narrower = (wrap(text, room, break_long_words=False, break_on_hyphens=False) for room in range(width // 2, width))
    fitting = (lines for lines in narrower if len(lines) == fewest and all(len(line) <= width for line in lines))
    return "\n".join(next(fitting, wrap(text, width)))


def deviation(values: Values) -> Values:
    """Over seeds, which run along the first axis."""
    return values.std(0, ddof=min(1, len(values) - 1))


def score_title(row: Row, quantity: str, is_difference: bool = False) -> str:
    """A regression's score has no unit of its own, but that of its target."""
    score = row.data.score
    borrowed = f"units of {row.settings.get('dataset.target', 'the target')}" if score.root else ""
    return axis_title(quantity, (score.difference_unit if is_difference else score.unit) or borrowed)


def loss_title(row: Row, quantity: str) -> str:
    return axis_title(quantity, "nats" if row.data.score.loss == "cross-entropy" else "")


def spread_note(rows: Sequence[Row]) -> str:
    arms = [arm for row in rows for arm in row.arms.values()]
    seeds = {len(arm.finished) for arm in arms if arm.finished}
    note = f"Means over {counted_range(seeds, 'seed')}, ±1 standard deviation across seeds."
    note = note if max(seeds) > 1 else "One seed."
    lost = [f"{count} {trouble}" for trouble, count in sum((arm.troubles for arm in arms), Counter[str]()).items()]
    return f"{note} Left out: {listed(lost)}." if lost else note
