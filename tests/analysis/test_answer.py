"""The answer that opens a report, and what it says to use."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cdrop_cli.analysis.verdict import Finding
from cdrop_cli.render.compose import compose
from cdrop_cli.render.records import to_json
from tests.stored import ERROR, stored

NAMES = ("none", "constant", "anti", "curriculum")
WOBBLE = 0.1 * np.array([[1, -1, 0, 0], [0, 1, -1, 0], [0, 0, 1, -1], [-1, 0, 0, 1]])


def sweep(tests, vals=(None,) * 4, **options):
    """Four seeds of each schedule that has a score. A difference of 1 is beyond doubt, and one of 0.1 is noise."""
    return [
        run
        for name, test, val, wobble in zip(NAMES, tests, vals, WOBBLE, strict=True)
        if test is not None
        for run in stored(name, test + wobble, val and [val] * 4, **options)
    ]


def used(report):
    return [each["schedule"] for each in json.loads(to_json(report))["answer"]["use"]]


@pytest.mark.parametrize(
    ("tests", "use", "words"),
    [
        ((80, 90, 85, 90.1), "constant", ["Dropout helps: constant beats none by 10.00 ±", "curriculum ties with it"]),
        ((80, 90, 85, 92), "curriculum", ["A schedule beats constant dropout: curriculum is better by 2.00 ±"]),
        ((90, 90.1, 90, 90.1), "none", ["Dropout makes no detectable difference", "Use none, the simpler choice"]),
        ((90, 90.1, 90, 92), "curriculum", ["Dropout helps: curriculum beats none by 2.00"]),
        ((90, 80, 90.1, 85), "none", ["Constant dropout hurts: none beats constant by 10.00"]),
        ((80, 90, 85, 86), "constant", ["No schedule beats constant dropout: curriculum is worse by 4.00"]),
        ((None, 90, None, 90.1), "constant", ["Use constant, the simpler choice"]),
        ((90, None, None, 92), "curriculum", ["Dropout helps: curriculum beats none"]),
    ],
)
def test_the_answer_says_what_helps_by_how_much_and_what_to_use(tests, use, words):
    report = compose(sweep(tests))
    (text,) = report.opening
    assert used(report) == [use] and f"Use {use}" in text and all(part in text for part in words), text
    mirrored = compose(sweep([test and 100 - test for test in tests], score=ERROR))
    assert used(mirrored) == [use] and " kg" in mirrored.opening[0]


@pytest.mark.parametrize(
    ("tests", "vals", "use", "why"),
    [
        ((80, 90, 92, 95), (1, 2, 4, 3), "anti", "the best on validation"),
        ((80, 90, 85, 95), (1, 4, 2, 3), "constant", "the best on validation"),
        ((80, 90, 85, 90.1), (1, 2, 3, 4), "constant", "curriculum leads on validation, but is no better on test"),
        ((90, 90, 90, 90), (1, 4, 2, 3), "none", "the simpler choice"),
        ((80, 90, 85, 95), (4, 1, 2, 3), "constant", "Use constant: none leads on validation, but is worse on test"),
        ((90, 90.1, 85, 90), (4, 1, 2, 3), "none", "the best on validation"),
    ],
)
def test_validation_names_the_best_and_a_tie_goes_to_the_simpler(tests, vals, use, why):
    report = compose(sweep(tests, vals))
    assert used(report) == [use] and why in report.opening[0]


@settings(max_examples=40)
@given(st.lists(st.sampled_from([80, 80.1, 85, 90]), min_size=4, max_size=4), st.permutations([1, 2, 3, 4]))
def test_no_test_result_promotes_what_validation_did_not_choose(tests, vals):
    best = NAMES[vals.index(4)]
    (answer,) = compose(sweep(tests, vals)).answers
    assert answer.schedule in ("none", "constant", best)
    outcomes = {label: comparison.outcome for label, comparison in answer.against_constant.items()}
    assert outcomes.get(answer.schedule) != "worse"
    if best == "none":
        assert answer.schedule == ("constant" if outcomes["none"] == "worse" else "none")


def test_a_tie_does_not_send_the_best_back_to_constant_dropout_that_hurts():
    noise, wobble = np.array([3, -3, 3, -3]), WOBBLE[0]
    runs = stored("none", 89 + noise, [2] * 4) + stored("curriculum", 91 + noise + wobble, [3] * 4)
    # Only the seeds that `none` lacks hide the lead of the curriculum over constant dropout.
    runs += stored("constant", [*(87 + noise - wobble), 99], [1] * 5) + stored("curriculum", [70] * 5, [3] * 5)[4:]
    (answer,) = compose(runs).answers
    assert [answer.against_constant[name].outcome for name in ("none", "curriculum")] == ["better", Finding.tie]
    assert answer.schedule == "curriculum"


def test_one_seed_names_a_choice_only_on_validation():
    assert used(compose(stored("constant", [1]) + stored("anti", [2]))) == []
    report = compose(stored("constant", [2], [1]) + stored("anti", [1], [2]))
    assert used(report) == ["anti"] and report.opening[0].startswith("There is no verdict: it takes two seeds")


def test_a_lone_run_does_not_win_over_schedules_with_many_seeds():
    assert used(compose(sweep((80, 90, 85, 90), (1, 4, 2, 3)) + stored("poly", [95], [9]))) == ["constant"]


def test_a_grid_is_answered_with_each_schedule_at_its_best():
    """At the high rate the curriculum beats constant dropout, but the lower rate does as well."""
    runs = sweep((None, 85, None, 90.1), (None, 1, None, 4), cell={"retain.fc": 0.5})
    runs += sweep((None, 90, None, 89), (None, 3, None, 2), cell={"retain.fc": 0.9})
    assert compose(runs).opening == compose(runs, tune=True).opening
    assert "Use constant with retain.fc=0.9, the simpler choice" in compose(runs).opening[0]


def test_many_settings_are_summed_up_and_none_is_chosen_on_test():
    runs = [run for width in range(4) for run in sweep((80, 80 + width, None, 80), cell={"model.width": width})]
    assert compose(runs).opening == [
        "Of 4 settings, dropout helps in 3 (by 1.00 to 3.00 points) and a schedule beats constant in 0. Use constant "
        "in 3 and none in 1. Choosing among the settings takes a validation split; set dataset.val_size."
    ]


def test_each_recipe_has_an_answer_of_its_own():
    report = compose(sweep((80, 90, 85, 92), recipe="a") + sweep((90, 90, 90, 90), recipe="b"))
    assert [text[:16] for text in report.opening] == ["a: Dropout helps", "b: Dropout makes"]


def test_a_baseline_is_answered_along_its_setting():
    runs = [
        run
        for name, tests in (("relu", (80, 90)), ("elu", (82, 90)), ("selu", (70, 85)))
        for run in sweep((*tests, None, None), cell={"model.activation": name})
    ]
    assert compose(runs, baseline=("activation", "relu")).opening == [
        "Against activation=relu, activation=elu is better in 1 of 2 (by 2.00 points) and ties in 1 of 2; "
        "activation=selu is worse in 2 of 2 (by 5.00 to 10.00 points)."
    ]
