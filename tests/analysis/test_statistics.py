import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cdrop_cli import InputError
from cdrop_cli.analysis.statistics import boost, estimate, holm, wilson_margin
from cdrop_cli.render.compose import compose
from cdrop_cli.render.records import to_json
from tests.stored import ERROR, in_folds, stored

WOBBLE = np.array([0.1, -0.1, 0.1, -0.1])


def outcomes(report):
    return {comparison.pairing.arm.label: comparison.outcome for comparison in report.verdict.comparisons}


def notes(report):
    return " ".join(note for table in report.tables() for note in table.notes)


def table_one(none, constant, curriculum, **options):
    """The curriculum's cell. The seeds of `constant` and `curriculum` differ a little."""
    arms = {"none": [none] * 4, "constant": constant + WOBBLE, "curriculum": curriculum + WOBBLE}
    runs = [run for name, arm in arms.items() for run in stored(name, arm, list(arm), recipe="quickstart", **options)]
    return compose(runs).results[0].body[0][-1]


def test_the_boost_is_the_papers():
    assert round(boost(1.42, 2.35), 1) == 65.5
    assert table_one(90, 91.42, 92.35) == "+2.35 (65.5%)"
    assert table_one(10, 8.58, 7.65, score=ERROR) == "-2.350 (65.5%)"


def test_there_is_no_boost_on_a_gain_that_is_noise_or_none_or_a_loss():
    assert table_one(90, 90.05, 90.4) == "+0.40 (n/a)"
    assert table_one(90, 89, 88) == "-2.00 (n/a)"
    assert table_one(90, 91, 92.63, metrics=["val-loss"]) == "+2.630 (n/a)"


@pytest.mark.parametrize("count", [2, 3, 10])
def test_intervals_and_p_values_agree_with_scipy(count):
    ours, baseline = np.random.default_rng(count).normal(90, 1, (2, count))
    (comparison,) = compose(stored("curriculum", ours) + stored("constant", baseline)).verdict.comparisons
    found, expected = comparison.difference, stats.ttest_rel(ours, baseline)
    assert (found.mean - found.margin, found.mean + found.margin) == pytest.approx(expected.confidence_interval())
    assert comparison.p == pytest.approx(expected.pvalue)


def test_the_test_sets_error_is_wilsons():
    low, high = stats.binomtest(930, 1000).proportion_ci(method="wilson")
    assert wilson_margin(0.93, 1000) == pytest.approx((high - low) / 2, rel=1e-5)


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_holm_lies_between_no_correction_and_bonferronis(p_values):
    assert all(p <= adjusted <= min(1, p * len(p_values)) for p, adjusted in zip(p_values, holm(p_values), strict=True))


@pytest.mark.parametrize("seeds", [2, 8])
def test_with_no_true_difference_at_most_one_report_in_twenty_claims_one(seeds):
    random, trials, claims = np.random.default_rng(0), 1200, 0
    for _ in range(trials):
        accuracies = (90 + random.normal(0, 0.1, seeds) + random.normal(0, 0.03, (5, seeds))).round(2)
        runs = [run for name, arm in zip(["constant", *"abcd"], accuracies, strict=True) for run in stored(name, arm)]
        claims += bool({"better", "worse"} & set(outcomes(compose(runs)).values()))
    assert claims / trials <= 0.05 + 2 * (0.05 * 0.95 / trials) ** 0.5
    assert claims / trials > 0.015 or seeds == 2  # the test has not simply gone blind


@pytest.mark.parametrize("seeds", [2, 3, 10])
def test_the_detectable_difference_is_found_four_times_in_five(seeds):
    random = np.random.default_rng(0)
    values = random.normal(0, 1, seeds)
    repeats = random.normal(estimate(values).detectable(comparisons=3), values.std(ddof=1), (20_000, seeds))
    assert np.mean(stats.ttest_1samp(repeats, 0, axis=1).pvalue < 0.05 / 3) == pytest.approx(0.8, abs=0.01)


def test_another_recipe_in_the_report_changes_no_verdict():
    def sweep(recipe, gains):
        return stored("constant", [0, 0, 0], recipe=recipe) + stored("anti", gains, recipe=recipe)

    others = [run for recipe in "bcd" for run in sweep(recipe, [1, -1, 0.5])]
    alone, among = (compose(sweep("a", [2, 3, 4]) + rest).verdict.comparisons[0] for rest in ([], others))
    assert (among.outcome, among.p, among.detectable) == ("better", alone.p, alone.detectable)


def test_the_verdict_pairs_the_seeds_that_both_arms_finished():
    report = compose(
        stored("constant", [80, 90, 70, 99]) + stored("curriculum", [81, 91.1, 70.9]) + stored("anti", [79, 91, 70])
    )
    assert outcomes(report) == {"anti": "no detectable difference", "curriculum": "better"}
    assert report.wording.table().body[0][-3] == f"±{report.verdict.comparisons[0].detectable:.2f}"
    assert report.verdict.comparisons[1].difference.mean == pytest.approx(1)


def test_two_seeds_that_agree_by_chance_prove_nothing():
    assert outcomes(compose(stored("constant", [90, 91]) + stored("anti", [90.01, 91.01]))) == {
        "anti": "no detectable difference"
    }


@pytest.mark.parametrize(
    ("runs", "why"),
    [
        (stored("constant", [1]) + stored("anti", [2]), "two seeds"),
        (stored("none", [1, 2]) + stored("anti", [2, 4]), "no baseline"),
        (stored("constant", [1, 2]) + stored("anti", [2, 4], status="diverged"), "diverged"),
    ],
)
def test_no_verdict_says_why(runs, why):
    assert why in " ".join(compose(runs).wording.table().notes)


def test_the_verdict_never_uses_top10():
    early_peak = stored("anti", [70, 71.1, 72], earlier=[99] * 10, metrics=["top10"])
    report = compose(stored("constant", [80, 81, 82], earlier=[50] * 10, metrics=["top10"]) + early_peak)
    assert report.results[0].title.startswith("top10") and report.results[0].body[0][-1].startswith("99.00")
    assert outcomes(report) == {"anti": "worse"} and report.answers[0].schedule == "constant"
    assert report.verdict.comparisons[0].difference.mean == pytest.approx(-9.967, abs=1e-3)


def test_a_run_too_short_for_top10_falls_back():
    assert "top10 needs ten evaluations, so this shows final" in notes(compose(stored("anti", [2], metrics=["top10"])))


def grid():
    """For both schedules, validation prefers one cell and test another."""
    cells = {0.5: ([80, 81], [95, 96]), 0.7: ([90, 91], [85, 86]), 0.9: ([70, 71], [75, 76])}
    runs = [run for kept, (val, test) in cells.items() for run in stored("constant", test, val, {"retain.fc": kept})]
    cells = {0.5: ([80, 81], [99, 99]), 0.7: ([70, 71], [97, 98]), 0.9: ([90, 91], [87, 88.1])}
    return runs + [
        run for kept, (val, test) in cells.items() for run in stored("curriculum", test, val, {"retain.fc": kept})
    ]


def test_tuning_picks_the_cell_that_is_best_on_validation_not_on_test():
    report = compose(grid(), tune=True)
    chosen = [
        (choice["cell"]["retain.fc"], choice["test"], choice["at_edge"])
        for choice in json.loads(to_json(report))["tuned"]
    ]
    assert chosen == [(0.7, 85.5, False), (0.9, 87.55, True)]
    assert report.verdict.comparisons[0].difference.mean == pytest.approx(2.05)
    assert "curriculum is best at the edge of the grid (retain.fc=0.9)" in notes(report)


def test_with_folds_each_is_tested_in_the_cell_that_its_own_validation_prefers():
    """The second fold's validation examples are the first one's test examples, and must not choose for it."""
    runs = []
    for kept, test, vals in ((0.5, 10, (60, 50)), (0.9, 20, (50, 90))):
        for fold, val in enumerate(vals):
            folds = in_folds("constant", np.full((2, 4), test), 2, vals=[val] * 2, cell={"retain.fc": kept})
            runs += [run for run in folds if run.record.data.fold == fold]
    (choice,) = json.loads(to_json(compose(runs, tune=True)))["tuned"]
    assert (choice["cell"], choice["test"]) == ({"retain.fc": 0.9}, 15)


def test_a_grid_over_a_models_own_rate_is_tuned_and_labelled_by_that_rate_alone():
    runs = []
    for rate in (0.2, 0.5):
        own = {"cell": {"model.rate": rate}, "settings": {"retain.fc": 1 - rate}, "role": {"derived": ["retain.fc"]}}
        runs += stored("none", [1, 2], [1, 1], **own) + stored("constant", [3, 5], [rate, rate], **own)
    scores, tuning = compose(runs, tune=True).results
    assert [line[2] for line in scores.body] == ["rate=0.2", "rate=0.5"]
    assert [line[:2] for line in tuning.body] == [["none", "any"], ["constant", "rate=0.5"]]


def test_tuning_is_refused_without_a_validation_split():
    with pytest.raises(InputError, match="no validation split"):
        compose(stored("constant", [1, 2], cell={"retain.fc": 0.5}), tune=True)


def test_a_pivot_marks_the_best_on_validation_and_nothing_without_it():
    (table,) = compose(grid()[:6]).results
    assert [type(line[1]).__name__ for line in table.body] == ["str", "Best", "str"]
    (table,) = compose(
        [run for kept in (0.5, 0.7) for run in stored("constant", [kept], cell={"retain.fc": kept})]
    ).results
    assert [type(line[1]).__name__ for line in table.body] == ["str", "str"]


def test_a_baseline_along_an_axis_pairs_rows_that_are_otherwise_the_same():
    runs = []
    for depth in (1, 2):
        for name, lr, gain in (("sgd", 0.1, 0), ("adam", 0.001, depth)):
            cell, flat = (
                {"optimizer": {"name": name, "lr": lr}, "model.depth": depth},
                {"optimizer.name": name, "optimizer.lr": lr},
            )
            runs += stored("constant", [10 * depth + gain, 10 * depth + 5 + gain * 1.1], cell=cell, settings=flat)
    for baseline, expected in ((("optimizer", "SGD"), [1.05, 2.1]), (("depth", 1), [10, 11.05])):
        comparisons = compose(runs, baseline=baseline).verdict.comparisons
        assert [comparison.difference.mean for comparison in comparisons] == pytest.approx(expected)
    with pytest.raises(InputError, match="its values are sgd, adam"):
        compose(runs, baseline=("optimizer", "rmsprop"))


def test_arms_are_ranked_on_the_seeds_that_all_of_them_finished():
    (table,) = compose(stored("constant", [1, 1, 1], [90, 50, 50]) + stored("anti", [1], [80])).results
    assert [type(cell).__name__ for cell in table.body[0][2:]] == ["Best", "str"]


def test_a_cell_added_by_pinning_takes_part_in_the_tuning_and_no_run_is_compared_with_itself(cdrop, tiny):
    recipe = tiny(sweep={"seeds": 2, "schedules": ["none", "constant"], "grid": {"retain.fc": [0.5, 0.9]}})
    for pins in ([], ["--set=retain.fc=0.7"]):
        cdrop("sweep", recipe, "--set=dataset.val_size=50", *pins)
    assert "best of 3 cells" in cdrop("report", "--tuned").stdout
    shown = cdrop("report", "--baseline=retain.fc=0.5").stdout
    assert shown.count("no verdict: they are the same runs") == 2 and "over 2 comparisons" in shown


def test_different_data_are_never_ranked(cdrop, tiny):
    recipe = tiny(sweep={"seeds": 1, "schedules": "constant", "grid": {"dataset.label_noise": [0, 0.3]}})
    cdrop("sweep", recipe, "--set=dataset.val_size=50", "--set=dataset.train_size=150")
    shown = cdrop("report").stdout
    assert "Best" not in shown and "digits label_noise=0.3: 200 test images" in shown and "imbalanced" not in shown
