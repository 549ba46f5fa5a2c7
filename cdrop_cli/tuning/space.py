"""The rates and schedules that are searched. A point gives each of its coordinates a number from 0 to 1."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import sqrt
from typing import Any

from cdrop_cli.base.options import Spec
from cdrop_cli.store.journal import Candidate

MOST_DROPPED = 0.8
SCHEDULE, TIMING = "schedule", "timing"
ALWAYS_TRIED = ("curriculum", "annealed", "switch")


def _between(low: float, high: float, timing: float) -> float:
    """On a logarithmic scale."""
    return low * (high / low) ** timing


def _gamma(fastest: float, slowest: float, timing: float, steps: int | None) -> dict[str, Any]:
    return {"gamma": float(f"{_between(fastest, slowest, timing) / steps:.2g}")} if steps else {}


def _share(low: float, high: float, timing: float) -> str:
    return f"{_between(low, high, timing):.0f}%"


# Each schedule's option, given the run's length. The larger `timing` is, the later the strength changes.
_OPTIONS: dict[str, Callable[[float, int | None], dict[str, Any]]] = {
    "curriculum": lambda timing, steps: _gamma(40, 3, timing, steps),
    "anti": lambda timing, steps: _gamma(10, 1, timing, steps),
    "annealed": lambda timing, _: {"until": _share(30, 150, timing)},
    "switch": lambda timing, _: {"at": _share(5, 60, timing)},
    "poly": lambda timing, _: {"until": _share(15, 100, timing)},
    "power": lambda timing, _: {"alpha": round(_between(1.2, 5, timing), 1)},
}


def distinct(schedules: Sequence[Spec]) -> list[Spec]:
    """One whose timing is searched counts once, and any other once for each setting of its options."""
    found: dict[str | Spec, Spec] = {}
    for spec in schedules:
        found.setdefault(spec.name if spec.name in _OPTIONS else spec, spec)
    return list(found.values())


def axis_of_group(group: str) -> str:
    return f"retain.{group}"


@dataclass(frozen=True)
class Space:
    start: Mapping[str, float]
    """Each group, with the recipe's own θ̄."""
    schedules: Sequence[Spec]
    """Other than `none` and `constant`. A plugin's keeps the options that the recipe gives it."""

    def first(self, schedule: str) -> Candidate:
        """The recipe's own rates, under a schedule as it comes."""
        depths = (min(1.0, sqrt((1 - kept) / MOST_DROPPED)) for kept in self.start.values())
        point = dict(zip(map(axis_of_group, self.start), depths, strict=True))
        timing = {} if schedule == "constant" else {SCHEDULE: 0, TIMING: 0.5}
        return Candidate(schedule=schedule, retain=dict(self.start), point=point | timing)

    def at(self, point: Mapping[str, Any], steps: int | None) -> Candidate:
        # Squared, because the best rates are mostly small, and there a little matters.
        retain = {group: round(1 - MOST_DROPPED * point[axis_of_group(group)] ** 2, 2) for group in self.start}
        if SCHEDULE not in point:
            return Candidate(schedule="constant", retain=retain, point=dict(point))
        spec = self.schedules[point[SCHEDULE]]
        timed = _OPTIONS[spec.name](point[TIMING], steps) if spec.name in _OPTIONS else {}
        given = {option: value for option, value in spec.options.items() if value is not None}
        return Candidate(schedule=spec.name, options=given | timed, retain=retain, point=dict(point))
