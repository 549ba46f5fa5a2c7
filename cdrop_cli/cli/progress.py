"""The progress display: a live line on a terminal, an occasional plain one in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from cdrop_cli.cli.console import note
from cdrop_cli.render.labels import clock_time, number, with_unit
from cdrop_cli.workers.progress import Progress

LOG_SECONDS = 30.0


class _Wording:
    def __init__(self) -> None:
        self._origin: tuple[float, float] | None = None

    def __call__(self, progress: Progress) -> str:
        now = time.monotonic()
        if self._origin is None or progress.fraction == self._origin[1]:  # waiting for a compiler is not the pace
            self._origin = now, progress.fraction
        began, at_first = self._origin
        parts = [f"{progress.runs_done}/{progress.runs} runs"] if progress.runs > 1 else []
        parts.append(f"step {progress.step:,}/{progress.steps:,}" if progress.steps else f"step {progress.step:,}")
        if progress.retain:
            parts.append("θ " + "–".join(dict.fromkeys(f"{retain:.2f}" for retain in progress.retain)))
        (loss, value), score = progress.latest or (None, None), progress.score
        if loss is not None:
            parts.append(f"loss {loss:.3f}")
        if value is not None:
            parts.append(f"{score.name} {with_unit(number(value, max(0, score.decimals - 1)), score.unit)}")
        if progress.fraction > at_first:
            parts += [f"{clock_time((now - began) * (1 - progress.fraction) / (progress.fraction - at_first))} left"]
        return "  ".join(filter(None, [*parts, progress.activity]))


@contextmanager
def progress_display() -> Iterator[Callable[[Progress], None]]:
    words = _Wording()
    if not sys.stderr.isatty():
        due = time.monotonic() + LOG_SECONDS

        def log_line(progress: Progress) -> None:
            nonlocal due
            line = words(progress)
            if time.monotonic() >= due:
                due = time.monotonic() + LOG_SECONDS
                note(line)

        yield log_line
        return
    console = Console(stderr=True, markup=False, highlight=False)
    with Live(Text(), console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:

        def redraw(progress: Progress) -> None:
            text, line = words(progress), Table.grid(padding=(0, 1))
            room = max(4, min(30, console.width - 81))
            line.add_row(ProgressBar(1, progress.fraction, width=room), Text(text, no_wrap=True))
            live.update(line, refresh=True)

        yield redraw
