"""Scores that are the root of a mean, as RMSE is."""

import numpy as np
import pytest
from scipy import stats

from cdrop_cli.analysis.intervals import difference, level
from cdrop_cli.analysis.rows import gather
from cdrop_cli.render.compose import compose
from cdrop_cli.render.figures import results_figure
from cdrop_cli.render.records import to_csv
from tests.stored import RMSE, in_folds, stored


def squared_errors(random, noise, own_error, seeds=4):
    """The target's noise, an error that all of an arm's seeds make, and a smaller one of each seed's own."""
    shared = noise + own_error * random.normal(size=len(noise))
    return (shared + 0.2 * random.normal(size=(seeds, len(noise)))) ** 2


def test_folds_pool_their_squared_errors():
    squares = np.repeat([[1.0, 49.0]] * 2, 10, axis=1)
    report = compose(in_folds("none", squares, 2, score=RMSE))
    assert report.rows[0].arms["none"].mean("final") == 5
    assert list(results_figure(report).axes[0].lines[0].get_ydata()) == [5]


def test_the_interval_of_a_difference_is_near_the_bootstraps():
    random = np.random.default_rng(0)
    noise = random.normal(size=1000)
    ours, theirs = (1e8 * squared_errors(random, noise, own, seeds=1)[0] for own in (0.3, 0.6))
    (row,) = gather(stored("anti", [ours] * 3, score=RMSE) + stored("constant", [theirs] * 3, score=RMSE))
    found = difference(row.arms["anti"], row.arms["constant"])
    resampled = stats.bootstrap(
        (ours, theirs), lambda a, b: a.mean() ** 0.5 - b.mean() ** 0.5, paired=True, n_resamples=1000, random_state=0
    )
    assert found.mean == pytest.approx(ours.mean() ** 0.5 - theirs.mean() ** 0.5)
    assert found.margin == pytest.approx(1.96 * resampled.standard_error, rel=0.1)


def test_intervals_hold_the_truth_under_heavy_tailed_errors():
    """The noise is Student's t with five degrees of freedom, scaled to a variance of 1."""
    random, held = np.random.default_rng(0), []
    truths = {own: (1 + own**2 + 0.2**2) ** 0.5 for own in (0.3, 0.5)}
    for _ in range(400):
        noise = random.standard_t(5, 200) * 0.6**0.5
        arms = {"anti": squared_errors(random, noise, 0.5), "constant": squared_errors(random, noise, 0.3)}
        (row,) = gather(run for name, squares in arms.items() for run in stored(name, squares, score=RMSE))
        alone, paired = level(row.arms["anti"], "final"), difference(row.arms["anti"], row.arms["constant"])
        misses = [alone.mean - truths[0.5], paired.mean - (truths[0.5] - truths[0.3])]
        held.append(np.abs(misses) <= [alone.margin, paired.margin])
    assert all(0.935 <= share <= 0.99 for share in np.mean(held, 0)), np.mean(held, 0)


@pytest.mark.parametrize(
    ("error", "shown", "gain"), [(53_000, "53,000 ±", "5,300 ±"), (0.003, "0.003000 ±", "0.000300 ±")]
)
def test_decimals_suit_the_error(error, shown, gain):
    score = RMSE.model_copy(update={"decimals": 0 if error > 1 else 3})
    arms = {"none": [(1.1 * error) ** 2] * 3, "constant": [error**2] * 3}
    report = compose([run for name, squares in arms.items() for run in stored(name, squares, score=score)])
    assert report.results[0].body[0][-1].startswith(shown) and "lower is better" in report.results[0].title
    assert f"Dropout helps: constant beats none by {gain}" in report.opening[0] and "in RMSE" in report.opening[0]
    assert f",final,{float(error)}," in to_csv(report)


def test_a_perfect_fit_has_an_interval():
    (row,) = gather(stored("none", np.zeros((3, 10)), score=RMSE))
    assert level(row.arms["none"], "final").margin == 0
