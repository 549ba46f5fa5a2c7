"""Spending a budget: rounds that explore with one seed each, and then two races that give the best more seeds.

No run is stopped early. Schedules are at different strengths until late, so early scores would not compare.
"""

from itertools import takewhile
from math import ceil

from cdrop_cli.store.journal import SIDES, Candidate, Journal, Round
from cdrop_cli.tuning.budget import Budget
from cdrop_cli.tuning.proposals import propose
from cdrop_cli.tuning.space import Space

_RACES, _RACING_SHARE, _MOST_RACING_RUNS = 2, 0.4, 192
_FEWEST_RACERS, _MOST_RACERS = 2, 12
_EXPLORING_ROUNDS, _MOST_RUNS_A_SLOT = 3, 32


def _explore(space: Space, journal: Journal, runs: int) -> Round | None:
    first = len(journal.candidates)
    new = [each for constant in SIDES for each in propose(space, journal, constant, runs // len(SIDES))]
    journal.candidates += new
    return Round(kind="explore", entrants=list(range(first, first + len(new))), seeds=1, runs=len(new)) if new else None


def _race(journal: Journal, runs: int) -> Round | None:
    """A third of each side's leaders go on, and all of them get the same seeds."""
    sides, runs_a_side = [journal.leaders(constant) for constant in SIDES], runs // len(SIDES)
    count = min(max(_FEWEST_RACERS, ceil(max(map(len, sides)) / 3)), _MOST_RACERS, runs_a_side)
    if count < _FEWEST_RACERS:
        return None
    racers: list[Candidate] = [candidate for leaders in sides if len(leaders) > 1 for candidate in leaders[:count]]
    seeds = journal.rounds[-1].seeds + runs_a_side // count
    entrants = [journal.candidates.index(candidate) for candidate in racers]
    missing = sum(max(0, seeds - len(candidate.scores)) for candidate in racers)
    return Round(kind="race", entrants=entrants, seeds=seeds, runs=missing) if racers else None


def _plan(space: Space, journal: Journal, budget: Budget, slots: int) -> Round | None:
    left = budget.runs_left(journal)
    if not journal.rounds:  # a run for each slot, which also shows how long one takes
        return _explore(space, journal, max(len(SIDES), min(slots, left // _EXPLORING_ROUNDS)))
    total = journal.runs + left
    for_races = min(int(_RACING_SHARE * total), _MOST_RACING_RUNS)
    if for_races < _FEWEST_RACERS * len(SIDES):
        for_races = 0
    if (to_explore := left - for_races) >= len(SIDES):
        most = min(max(2 * len(SIDES), (total - for_races) / _EXPLORING_ROUNDS), _MOST_RUNS_A_SLOT * slots)
        if explored := _explore(space, journal, to_explore // max(1, round(to_explore / most))):
            return explored
    # A budget that has grown too little to explore again goes to further races.
    latest_first = (each for each in reversed(journal.rounds) if each.budget == str(budget))
    raced = len(list(takewhile(lambda each: each.kind == "race", latest_first)))
    if raced >= _RACES:
        return None
    return _race(journal, min(left, for_races) // (_RACES - raced)) or _race(journal, min(left, for_races))


def next_round(space: Space, journal: Journal, budget: Budget, slots: int) -> Round | None:
    """None once the budget is spent. New candidates are added to the journal."""
    coming = _plan(space, journal, budget, slots)
    return coming and coming.model_copy(update={"budget": str(budget)})
