from math import exp

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cdrop_cli import Horizon, InputError
from cdrop_cli.base.durations import read_duration
from cdrop_cli.dropout.schedules import SCHEDULES, is_curriculum, retain_at, tabulate

T = 1000
FORMULAS = [
    ("none", {}, lambda t: 0),
    ("constant", {}, lambda t: 1),
    ("curriculum", {}, lambda t: 1 - exp(-10 * t / T)),
    ("curriculum", {"gamma": 1e-3}, lambda t: 1 - exp(-1e-3 * t)),
    ("poly", {}, lambda t: min(1, t / 500) ** 2),
    ("poly", {"degree": 5, "until": "8ep"}, lambda t: min(1, t / 400) ** 5),
    ("power", {}, lambda t: 1 - exp(-10 * (t / T) ** 2)),
    ("power", {"alpha": 1}, lambda t: 1 - exp(-10 * t / T)),
    ("switch", {}, lambda t: t >= 250),
    ("switch", {"at": 7}, lambda t: t >= 7),
    ("anti", {}, lambda t: exp(-10 * t / T)),
    ("annealed", {}, lambda t: 1 - t / T),
    ("annealed", {"until": "10%"}, lambda t: max(0, 1 - t / 100)),
]


@pytest.mark.parametrize(("name", "options", "formula"), FORMULAS)
def test_schedule_follows_its_formula(name, options, formula):
    table = tabulate(SCHEDULES[name](**options), name, Horizon(T, 50), T + 1)
    np.testing.assert_allclose(table, [formula(t) for t in range(T + 1)], atol=1e-12)


def test_every_schedule_has_a_formula_here():
    assert {name for name, _, _ in FORMULAS} == set(SCHEDULES) and len(SCHEDULES) == 8


def test_curriculum_is_the_papers_retain_probability():
    retain = retain_at(0.75, tabulate(SCHEDULES["curriculum"](), "", Horizon(T), T + 1))
    np.testing.assert_allclose(retain, 0.25 * np.exp(-10 / T * np.arange(T + 1)) + 0.75)
    assert abs(retain[-1] - 0.75) < 1e-4


def test_curriculum_functions_are_those_that_rise_from_nothing():
    found = {name for name, make in SCHEDULES.items() if is_curriculum(tabulate(make(), name, Horizon(T), T + 1))}
    assert found == {"curriculum", "poly", "power", "switch"}


@pytest.mark.parametrize(
    "schedule", [lambda t, h: 1.5, lambda t, h: float("nan"), lambda t, h: 1 / 0, lambda t, h: None]
)
def test_a_faulty_schedule_is_named(schedule):
    with pytest.raises(InputError, match="schedule mine"):
        tabulate(schedule, "mine", Horizon(10), 10)


@pytest.mark.parametrize(
    ("text", "steps"), [(500, 500), ("1e2", 100), ("10ep", 500), ("2.5 epochs", 125), ("25 %", 250)]
)
def test_durations(text, steps):
    assert Horizon(T, 50).resolve(read_duration(text)) == steps


@given(
    st.one_of(st.text(max_size=12), st.text("0123456789.e+-% p", max_size=8), st.floats(), st.integers(), st.booleans())
)
def test_any_duration_gives_steps_or_one_line(value):
    try:
        duration = read_duration(value)
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert 0 <= Horizon(T, 50).resolve(duration) < float("inf")
