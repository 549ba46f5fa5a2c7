"""The search's decisions, with a formula in the place of training."""

from collections import Counter
from math import inf

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cdrop_cli.base.durations import Horizon
from cdrop_cli.dropout.schedules import tabulate
from cdrop_cli.objectives.score import ACCURACY
from cdrop_cli.recipe.settings import read_schedule
from cdrop_cli.registry.discovery import load_registry
from cdrop_cli.store.journal import Journal
from cdrop_cli.tuning.budget import Budget
from cdrop_cli.tuning.proposals import propose
from cdrop_cli.tuning.rounds import next_round
from cdrop_cli.tuning.space import Space

SCHEDULES = [
    read_schedule(name, load_registry()) for name in ["curriculum", "annealed", "switch", "anti", "poly", "power"]
]
SPACE = Space({"input": 0.9, "fc": 0.5}, SCHEDULES[:4])
ERROR = ACCURACY.model_copy(update={"lower_is_better": True})


def truth(candidate):
    kept = candidate.retain
    return 90 - 20 * (kept["input"] - 0.6) ** 2 - 10 * (kept["fc"] - 0.85) ** 2 + (candidate.schedule == "annealed")


def search(budget, slots=2, measure=truth, score=ACCURACY, seconds_a_run=1.0, journal=None, space=SPACE):
    journal = journal or Journal(recipe="made-up", score=score, steps=1000)
    while current := next_round(space, journal, budget, slots):
        journal.rounds.append(current)
        for candidate in journal.entrants(current):
            candidate.scores += [measure(candidate) for _ in range(len(candidate.scores), current.seeds)]
        current.seconds, current.pace = seconds_a_run * current.runs, seconds_a_run
        journal = Journal.model_validate_json(journal.model_dump_json())
    return journal


@settings(max_examples=15)
@example(8, 2)
@given(st.integers(2, 90), st.sampled_from([1, 2, 16]))
def test_the_budget_is_kept_and_halved_between_constant_and_the_schedules(runs, slots):
    journal = search(Budget(inf, runs), slots)
    spent = Counter(candidate.is_constant for candidate in journal.candidates for _ in candidate.scores)
    assert spent[True] == spent[False] and 0.7 * runs - 1 <= spent.total() == journal.runs <= runs
    assert len({(each.schedule, str(each.options), str(each.retain)) for each in journal.candidates}) == len(
        journal.candidates
    )


@pytest.mark.parametrize("seconds_a_run", [0.3, 4.0])
def test_time_is_used_but_not_overrun(seconds_a_run):
    assert 0.8 * 60 <= search(Budget(60, 2000), seconds_a_run=seconds_a_run).seconds <= 60


@pytest.mark.parametrize(("score", "sign"), [(ACCURACY, 1), (ERROR, -1)])
def test_it_finds_the_best_through_noise_and_gives_that_more_seeds(score, sign):
    noise = np.random.default_rng(0)
    journal = search(Budget(inf, 160), measure=lambda each: sign * (truth(each) + noise.normal(0, 0.2)), score=score)
    constant, scheduled = journal.leaders(True)[0], journal.leaders(False)[0]
    assert truth(constant) > 89.85 and truth(scheduled) > 90.7
    assert len(constant.scores) == len(scheduled.scores) == max(len(each.scores) for each in journal.candidates) > 3
    explored = [truth(each) for each in journal.side(constant=True)]
    assert np.mean(explored[-10:]) > np.mean(explored[:10]) + 0.5  # proposals learn


@pytest.mark.parametrize("constant", [True, False])
def test_each_side_tries_the_others_best_rates(constant):
    journal = search(Budget(inf, 60))
    best_rates = {"retain.input": 0.123, "retain.fc": 0.456}
    leader = journal.leaders(not constant)[0]
    leader.point |= best_rates
    expected = SPACE.at(best_rates, journal.steps).retain
    borrowed = [each.schedule for each in propose(SPACE, journal, constant, 6) if each.retain == expected]
    assert borrowed == (["constant"] if constant else ["curriculum", "annealed", "switch"])


def test_every_schedule_has_a_turn_before_the_search_narrows():
    journal = search(Budget(inf, 26), space=Space(SPACE.start, SCHEDULES))
    assert {each.schedule for each in journal.side(constant=False)} == {spec.name for spec in SCHEDULES}


def test_a_candidate_that_diverges_with_any_seed_cannot_win():
    def fragile(candidate):
        return None if candidate.retain["input"] < 0.7 and candidate.scores else truth(candidate)

    journal = search(Budget(inf, 80), measure=fragile)
    assert any(None in candidate.scores for candidate in journal.candidates)
    assert None not in journal.leaders(True)[0].scores + journal.leaders(False)[0].scores


def test_a_larger_budget_goes_on_and_the_same_one_does_nothing():
    first = search(Budget(inf, 30))
    assert search(Budget(inf, 30), journal=first.model_copy(deep=True)) == first
    longer = search(Budget(inf, 80), journal=first.model_copy(deep=True))
    assert longer.rounds[: len(first.rounds)] == first.rounds and 60 < longer.runs <= 80
    assert longer.rounds[-1].kind == "race"


def test_the_winner_of_a_smaller_budget_races_again_whatever_its_first_seed_gave():
    first = search(Budget(inf, 30))
    winner = first.leaders(True)[0]
    winner.scores = [0.0, *(200.0 for _ in winner.scores[1:])]
    longer = search(Budget(inf, 80), journal=first)
    race = next(each for each in longer.rounds if each.kind == "race" and each.budget == "80 runs")
    assert any(map(winner.repeats, longer.entrants(race)))


@pytest.mark.parametrize(("first", "then"), [(Budget(inf, 40), Budget(inf, 60)), (Budget(40, 2000), Budget(60, 2000))])
def test_a_budget_that_is_only_a_little_larger_is_spent_too(first, then):
    longer = search(then, journal=search(first))
    assert 52 <= longer.runs <= 60 and search(then, journal=longer.model_copy(deep=True)) == longer


@given(st.floats(0, 1), st.integers(0, len(SCHEDULES) - 1), st.floats(0, 1), st.integers(2, 300))
def test_every_point_is_a_valid_schedule_that_drops(depth, schedule, timing, steps):
    candidate = Space({"*": 0.9}, SCHEDULES).at({"retain.*": depth, "schedule": schedule, "timing": timing}, steps)
    spec = read_schedule({"name": candidate.schedule, **candidate.options}, load_registry())
    assert 0.2 <= candidate.retain["*"] <= 1 and candidate.options
    assert tabulate(load_registry().make("schedule", spec), spec.name, Horizon(steps), steps + 1).any()
