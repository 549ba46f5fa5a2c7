"""Intervals over seeds and test examples together."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from cdrop_cli import load_results, run_sweep
from cdrop_cli.analysis.intervals import difference, level, sampling_margin
from cdrop_cli.analysis.rows import gather
from cdrop_cli.analysis.statistics import Sample, estimate, spread
from cdrop_cli.render.compose import compose
from cdrop_cli.render.records import flat_records, to_json
from tests.stored import ERROR, in_folds, stored


def compared(runs, **options):
    (comparison,) = compose(runs, **options).verdict.comparisons
    return comparison.difference


def crossed(random, seeds, examples, by_seed=0.1, by_example=1.0):
    """Differences whose true mean is 0."""
    effects = random.normal(0, by_seed, (seeds, 1)) + random.normal(0, by_example, examples)
    return effects + random.normal(0, 1, (seeds, examples))


def test_the_interval_is_that_of_a_two_way_analysis_of_variance():
    table = crossed(np.random.default_rng(0), 8, 50, by_seed=0.4)
    a, b = table.mean(1).var(ddof=1) / 8, table.mean(0).var(ddof=1) / 50
    e = ((table - table.mean(0) - table.mean(1)[:, None] + table.mean()) ** 2).sum() / (7 * 49) / (8 * 50)
    freedom = (a + b - e) ** 2 / (a**2 / 7 + b**2 / 49 + e**2 / (7 * 49))
    found = compared(stored("anti", table, score=ERROR) + stored("constant", 0 * table, score=ERROR))
    assert found.margin == pytest.approx(stats.t.ppf(0.975, freedom) * (a + b - e) ** 0.5)
    assert found.p == pytest.approx(2 * stats.t.sf(abs(table.mean()) / (a + b - e) ** 0.5, freedom))


def plain(random, seeds):
    return crossed(random, seeds, 120), None


def in_groups(random, seeds):
    groups = np.repeat(np.arange(24), [1, 3, 11, 5] * 6)
    return crossed(random, seeds, 120, by_example=0.3) + random.normal(0, 1, 24)[groups], groups


def sharing_training_data(random, seeds):
    """As with noise: two examples in different folds move each other's score by the same amount."""
    pairs, folds = np.triu(random.normal(0, 0.1, (120, 120)), 1), np.arange(120) // 40
    return crossed(random, seeds, 120, by_example=0) + ((pairs + pairs.T) * (folds != folds[:, None])).sum(1), None


@pytest.mark.parametrize(("draw", "folds"), [(plain, 1), (in_groups, 1), (sharing_training_data, 3), (in_groups, 3)])
def test_intervals_hold_the_truth_where_those_over_seeds_alone_do_not(draw, folds):
    random, held = np.random.default_rng(1), []
    for _ in range(300):
        table, groups = draw(random, seeds=8)
        arms = (("anti", table), ("constant", 0 * table))
        (row,) = gather(run for name, scores in arms for run in in_folds(name, scores, folds, groups, score=ERROR))
        found = difference(row.arms["anti"], row.arms["constant"])
        held.append([abs(found.mean) <= each.margin for each in (found, estimate(table.mean(1)))])
    together, seeds_alone = np.mean(held, axis=0)
    assert 0.92 <= together < 1 and seeds_alone < 0.8


@pytest.mark.parametrize("seeds", [2, 3])
def test_a_few_seeds_that_happen_to_agree_do_not_narrow_the_interval(seeds):
    random, held = np.random.default_rng(2), []
    for _ in range(1500):
        table = crossed(random, seeds, 100, by_seed=0.8, by_example=0.8)
        found = estimate(table.mean(1), over=spread(Sample(table, np.arange(100))))
        held.append(abs(found.mean) <= found.margin)
    assert np.mean(held) >= 0.93


@settings(max_examples=40)
@given(arrays(float, (3, 6), elements=st.sampled_from([-100, 0, 100])), st.integers(2, 4))
def test_copies_in_a_group_add_nothing_and_examples_never_narrow_an_interval(table, copies):
    once = spread(Sample(table, np.arange(6)))
    repeated = spread(Sample(np.tile(table, copies), np.tile(np.arange(6), copies)))
    assert vars(repeated) == pytest.approx(vars(once), abs=1e-9)
    assert estimate(table.mean(1), over=once).margin >= estimate(table.mean(1)).margin


@pytest.mark.parametrize(("by_seed", "by_example", "limit"), [(1, 0, "seeds"), (0, 2, "test rows")])
def test_the_verdict_names_what_limits_it(by_seed, by_example, limit):
    table = crossed(np.random.default_rng(0), 6, 100, by_seed, by_example)
    report = compose(stored("anti", table, score=ERROR) + stored("constant", 0 * table, score=ERROR))
    assert report.wording.table().body[0][-2] == limit and f"limited by {limit}" in report.opening[0]


def test_a_test_split_that_is_one_group_gives_no_verdict():
    runs = [run for name in ("constant", "anti") for run in stored(name, [[0, 100]] * 2, groups=np.array([7, 7]))]
    assert "all one group" in compose(runs).opening[0]


def along_the_data(ours, theirs, **options):
    cells = [{"cell": {"dataset.split_seed": seed}, "settings": {"dataset.content": str(seed)}} for seed in (0, 1)]
    runs = stored("constant", theirs, score=ERROR, **cells[0])
    return compared(runs + stored("constant", ours, score=ERROR, **cells[1], **options), baseline=("split_seed", 0))


def test_rows_are_paired_on_the_test_examples_that_they_share_and_no_others():
    scores = np.random.default_rng(0).normal(0, 1, 400) + np.zeros((30, 1))
    order = np.random.default_rng(1).permutation(400)
    assert along_the_data(scores[:, order], scores, examples=order).margin < 1e-6
    unpaired = stats.t.ppf(0.975, 399) * (2 * scores[0].var(ddof=1) / 400) ** 0.5
    assert along_the_data(scores, scores, examples=np.arange(400, 800)).margin == pytest.approx(unpaired)
    assert along_the_data(scores, scores, source="another").margin == pytest.approx(unpaired)
    half = np.concatenate([np.arange(200), np.arange(400, 600)])
    assert along_the_data(scores, scores, examples=half).margin == pytest.approx(unpaired / 2**0.5, rel=0.1)


def test_a_scores_own_interval_covers_its_examples_on_test_and_on_validation():
    right = 100.0 * (np.arange(400) < 300)
    (row,) = gather(stored("constant", [right] * 30, [70] * 30))
    margins = [level(row.arms["constant"], metric).margin for metric in ("final", "peak-val")]
    assert margins == pytest.approx([196 * (0.75 * 0.25 / size) ** 0.5 for size in (400, 100)], rel=0.01)
    assert compose(row.runs, metric="val-loss").results[0].notes == ["± is the 95% interval over seeds only."]


@pytest.mark.parametrize(("format", "metric"), [(1, "final"), (2, "final"), (2, "balanced")])
def test_tied_seeds_have_one_margin_in_the_table_and_in_json(format, metric):
    report = compose(stored("constant", [90, 90], format=format), metric=metric)
    (arm,) = json.loads(to_json(report))["rows"][0]["arms"]
    assert arm["margin"] >= 0.01 and report.results[0].body[0][-1] == f"90.00 ±{arm['margin']:.2f}"


def test_folds_make_one_row_and_a_seed_counts_once_it_has_them_all():
    scores = 100.0 * (np.random.default_rng(0).random((3, 11)) < 0.7)
    runs = in_folds("constant", scores, 3)
    report = compose(runs)
    assert report.rows[0].arms["constant"].values("final") == pytest.approx(dict(enumerate(scores.mean(1))))
    assert "3 seeds, 3 folds" in report.results[0].title and "11 test images" in report.notes[0]
    assert [(each["seed"], each["fold"]) for each in flat_records(report.rows)][:4] == [(0, 0), (0, 1), (0, 2), (1, 0)]
    (cell,) = compose(runs[:-1]).results[0].body[0][2:]
    assert cell.startswith(f"{scores[:2].mean():.2f} ±") and cell.endswith("1 unfinished")


def test_runs_of_format_1_are_a_row_of_their_own_and_yield_the_answer():
    table = crossed(np.random.default_rng(0), 5, 100, by_seed=0)
    old, new = (
        stored("anti", table - table.mean() + 0.2, format=format, score=ERROR)
        + stored("constant", 0 * table, format=format, score=ERROR)
        for format in (1, 2)
    )
    report = compose(old + new)
    assert [line[2] for line in report.results[0].body] == ["seeds only", ""]
    assert [(line[-2], line[-1][:5]) for line in report.wording.table().body] == [
        ("seeds only", "worse"),
        ("test rows", "no de"),
    ]
    assert report.opening == compose(new).opening and compose(old).opening[0].startswith("made-up (seeds only): ")
    assert len(json.loads(to_json(report))["runs"]) == 20


def test_damaged_scores_are_named_and_left_out(cdrop, tiny):
    path = Path(run_sweep(tiny(sweep={"seeds": 3}))[0]["folder"], "scores.npz")
    path.write_bytes(path.read_bytes()[:-9])
    report = json.loads(cdrop("report", "--format=json").stdout)
    assert f"{path} is damaged" in report["notes"][-1] and len(load_results()) == 12
    assert [each["pairs"] for each in report["comparisons"]] == [2, 3, 3]
    assert "1 damaged" in cdrop("report", path.parent).stdout


def test_the_sampling_error_of_groups_rests_on_every_model_and_is_never_zero():
    groups = np.arange(80) // 2
    perfect, poor = np.full(80, 100), np.where(groups % 2, 100, 0)

    def margin(*seeds):
        return sampling_margin(gather(stored("none", seeds, groups=groups)))

    assert margin(perfect, poor) == margin(poor, perfect) == pytest.approx(margin(poor, poor) / np.sqrt(2))
    assert margin(perfect, perfect) == pytest.approx(
        50 * (1 - stats.binomtest(40, 40).proportion_ci(method="wilson").low)
    )
