"""Intervals where examples come in groups and nearly all of them are right."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from cdrop_cli.analysis.intervals import difference, level
from cdrop_cli.analysis.rows import gather
from cdrop_cli.analysis.statistics import Sample, estimate, spread
from tests.stored import stored


def intervals(ours, theirs, groups):
    """Of our score, and of its difference from theirs."""
    (row,) = gather(stored("anti", ours, groups=groups) + stored("constant", theirs, groups=groups))
    return level(row.arms["anti"], "final"), difference(row.arms["anti"], row.arms["constant"])


@pytest.mark.parametrize(("count", "size", "lost", "slips"), [(10, 40, 0.03, 0), (40, 10, 0.02, 0.005)])
def test_intervals_allow_for_groups_that_fail_whole_though_the_test_set_has_none(count, size, lost, slips):
    random, groups, held = np.random.default_rng(0), np.repeat(np.arange(count), size), []
    truths = 100 * (1 - lost) * (1 - slips), -100 * lost * (1 - slips)
    for _ in range(100):
        ours, theirs = 100.0 * (random.random((2, 3, len(groups))) >= slips)
        ours[:, (random.random(count) < lost)[groups]] = 0
        by_example = estimate(ours.mean(1), 100 / len(groups), spread(Sample(ours, groups)))
        found = zip((*intervals(ours, theirs, groups), by_example), (*truths, truths[0]), strict=True)
        held.append([abs(each.mean - truth) <= each.margin for each, truth in found])
    score, paired, with_a_floor_of_one_example = np.mean(held, axis=0)
    assert min(score, paired) >= 0.93 and with_a_floor_of_one_example < 0.7


def test_a_perfect_score_is_as_uncertain_as_on_one_example_from_each_group():
    perfect = np.full((5, 400), 100.0)
    for found in intervals(perfect, perfect, np.arange(400) // 10):
        assert found.margin == pytest.approx(stats.t.ppf(0.975, 39) * 100 / 40, rel=1e-4)


def test_a_gain_in_each_of_a_few_large_groups_is_still_found():
    random, groups = np.random.default_rng(0), np.arange(4000) // 500
    draws = random.random((5, 4000))
    score, paired = intervals(100.0 * (draws < 0.82), 100.0 * (draws < 0.8), groups)
    assert paired.p < 0.001 and score.margin < 2


@given(arrays(float, (2, 3, 8), elements=st.sampled_from([0, 100, 100])))
def test_examples_that_stand_alone_keep_a_floor_of_one_example(scores):
    ours, theirs = scores
    for found, table in zip(intervals(ours, theirs, None), (ours, ours - theirs), strict=True):
        assert found.margin == pytest.approx(
            estimate(table.mean(1), 100 / 8, spread(Sample(table, np.arange(8)))).margin
        )
