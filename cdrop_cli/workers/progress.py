"""How far a sweep has come."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cdrop_cli.dropout.schedules import retain_at
from cdrop_cli.objectives.score import Score
from cdrop_cli.study.packing import PackPlan
from cdrop_cli.workers.job import Event


@dataclass(frozen=True)
class Progress:
    fraction: float
    """Of this command's work, by estimated cost."""
    runs_done: int
    runs: int
    step: int
    steps: int
    """This and what follows describe the pack that has been training for longest. 0 if its function has not said."""
    retain: tuple[float, float] | None
    """The lowest and highest θ among its runs, in each run's most strongly dropped layer."""
    score: Score
    latest: Sequence[float | None] | None
    """Its mean loss and score."""
    activity: str
    """What goes on beside the training, if anything."""


def _steps(pack: PackPlan, event: Event) -> int:
    return event.steps if pack.runs[0].settings.function else pack.runs[0].horizon.steps


def _retain(pack: PackPlan, event: Event) -> tuple[float, float] | None:
    if pack.runs[0].settings.function:
        return None if event.retain is None else (event.retain, event.retain)
    retains = [
        retain_at(min(run.network.targets.values(), default=1), float(run.strength[event.step])) for run in pack.runs
    ]
    return min(retains), max(retains)


class Tracker:
    def __init__(self, packs: Sequence[PackPlan], wanted: set[str], show: Callable[[Progress], None]) -> None:
        self._show = show
        self._cost = {
            run.id: pack.rough_seconds / len(pack.runs) for pack in packs for run in pack.runs if run.id in wanted
        }
        self._total = sum(self._cost.values())
        self._runs, self._spent = len(self._cost), 0.0
        self._flying: dict[str, tuple[PackPlan, Event]] = {}

    def advance(self, pack: PackPlan, event: Event) -> None:
        self._flying[pack.id] = pack, event
        partly = sum(
            self._cost.get(run.id, 0) * min(1, last.step / steps)
            for flying, last in self._flying.values()
            if (steps := _steps(flying, last))
            for run in flying.runs
        )
        pack, event = next(iter(self._flying.values()))
        self._show(
            Progress(
                (self._spent + partly) / self._total,
                self._runs - len(self._cost),
                self._runs,
                event.step,
                _steps(pack, event),
                _retain(pack, event),
                pack.runs[0].data.score,
                event.latest,
                event.text,
            )
        )

    def land(self, pack: PackPlan, finished: bool) -> None:
        self._flying.pop(pack.id, None)
        if finished:
            self._spent += sum(self._cost.pop(run.id, 0) for run in pack.runs)
