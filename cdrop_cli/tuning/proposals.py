"""New candidates: spread evenly at first, and then from Optuna's TPE. Each side also tries the other's best rates."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from math import ceil
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from scipy.stats.qmc import Halton

from cdrop_cli.store.journal import Candidate, Journal
from cdrop_cli.tuning.space import SCHEDULE, TIMING, Space, axis_of_group

_OPENING = 5
"""The fewest candidates a side that proposals learn from. Every schedule must also have had a turn."""
_TRIES_EACH = 5

Point = dict[str, Any]


def _spread_out(space: Space, constant: bool, first: int, count: int) -> Iterator[Point]:
    """Both sides get the same rates, and the schedules take turns."""
    sequence = Halton(len(space.start) + 2, scramble=False).fast_forward(first)
    for turn, *depths, timing in sequence.random(count).tolist():
        point: Point = dict(zip(map(axis_of_group, space.start), depths, strict=True))
        yield point if constant else point | {SCHEDULE: int(turn * len(space.schedules)), TIMING: timing}


def _borrowed(space: Space, constant: bool, journal: Journal) -> Iterator[Point]:
    """The rates of the other side's leader. Rates matter more than the schedule, so good ones mostly carry over."""
    timings = [{}] if constant else [{SCHEDULE: place, TIMING: 0.5} for place in range(len(space.schedules))]
    for leader in journal.leaders(not constant)[:1]:
        rates = {axis: leader.point[axis] for axis in map(axis_of_group, space.start)}
        yield from (rates | timing for timing in timings)


def _distributions(space: Space, constant: bool) -> dict[str, BaseDistribution]:
    rates: dict[str, BaseDistribution] = {axis_of_group(group): FloatDistribution(0, 1) for group in space.start}
    timed = {SCHEDULE: CategoricalDistribution(range(len(space.schedules))), TIMING: FloatDistribution(0, 1)}
    return rates if constant else rates | timed


@contextmanager
def _quietly() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(before)


def _promising(space: Space, constant: bool, journal: Journal, count: int) -> Iterator[Point]:
    """The study is made anew from the journal, so a resumed search proposes what an unbroken one would."""
    assert journal.score
    axes = _distributions(space, constant)
    sampler = optuna.samplers.TPESampler(
        n_startup_trials=0, multivariate=True, constant_liar=True, seed=len(journal.rounds)
    )
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for candidate in journal.side(constant):
        mean = candidate.mean(seeds=1)
        merit = float("-inf") if mean is None else journal.score.sign * mean
        study.add_trial(optuna.trial.create_trial(params=candidate.point, distributions=axes, value=merit))
    for _ in range(count):
        yield study.ask(axes).params


def _new(space: Space, journal: Journal, points: Iterator[Point], known: Sequence[Candidate]) -> Iterator[Candidate]:
    seen = list(known)
    for candidate in (space.at(point, journal.steps) for point in points):
        if min(candidate.retain.values()) < 1 and not any(map(candidate.repeats, seen)):
            seen.append(candidate)
            yield candidate


def propose(space: Space, journal: Journal, constant: bool, count: int) -> list[Candidate]:
    """This many untried candidates for one side, or fewer where few are left."""
    known, tries = journal.side(constant), count * _TRIES_EACH
    has_had_a_turn = {candidate.point[SCHEDULE] for candidate in journal.side(constant=False)}
    if len(known) < _OPENING or len(has_had_a_turn) < len(space.schedules):
        first = [] if known else [space.first("constant" if constant else space.schedules[0].name)]
        points = _spread_out(space, constant, max(1, len(known)), tries)
    else:
        first = list(islice(_new(space, journal, _borrowed(space, constant, journal), known), ceil(count / 2)))
        points = _promising(space, constant, journal, tries)
    with _quietly():
        return [*first, *islice(_new(space, journal, points, [*known, *first]), count - len(first))]
