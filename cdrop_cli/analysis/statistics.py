"""Intervals over seeds and test examples, Holm's correction, and the paper's boost. docs/statistics.md derives them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import sqrt
from statistics import fmean
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import nctdtrinc, stdtr, stdtrit

ALPHA = 0.05
POWER = 0.8

Limit = Literal["seeds", "examples"]


@dataclass(frozen=True)
class Noise:
    """The variance of a mean, as estimated with some degrees of freedom."""

    variance: float
    freedom: float

    @property
    def margin(self) -> float:
        return float(stdtrit(self.freedom, 1 - ALPHA / 2)) * sqrt(self.variance)

    def p(self, mean: float) -> float:
        if not self.variance:
            return 0.0 if mean else 1.0
        return 2 * float(stdtr(self.freedom, -abs(mean) / sqrt(self.variance)))

    def detectable(self, alpha: float) -> float:
        critical = stdtrit(self.freedom, 1 - alpha / 2)
        return float(nctdtrinc(self.freedom, 1 - POWER, critical)) * sqrt(self.variance)


@dataclass(frozen=True)
class Estimate:
    """A mean over at least two seeds."""

    mean: float
    count: int
    """Of seeds."""
    noises: Sequence[Noise]
    """The mean has to stand out from each of these."""
    limit: Limit | None = None
    """What more of would narrow the interval most. None if the interval covers seeds only."""

    @property
    def margin(self) -> float:
        """Half the width of the 95% t interval."""
        return max(noise.margin for noise in self.noises)

    @property
    def p(self) -> float:
        """Two-sided, against a mean of 0."""
        return max(noise.p(self.mean) for noise in self.noises)

    def detectable(self, comparisons: int) -> float:
        """The true difference that these runs would find four times in five, at Holm's strictest level."""
        return max(noise.detectable(ALPHA / comparisons) for noise in self.noises)


@dataclass(frozen=True)
class Sample:
    """Some runs' scores on the same examples."""

    scores: NDArray[np.floating]
    """Seeds × examples."""
    units: NDArray[np.integer]
    """A number for each example. Those with the same one count as one, here and across the samples of a comparison."""
    long_tailed: bool = False
    """A few examples may hold most of the variance, which is then known only as well as from those few."""

    def under_root(self) -> "Sample":
        """For squared errors: what each does to the root of their mean, which is linear for a small change."""
        roots = np.sqrt(self.scores.mean(1, np.float64, keepdims=True))
        return Sample(self.scores / (2 * np.where(roots > 0, roots, 1)), self.units, long_tailed=True)


@dataclass(frozen=True)
class Spread:
    """What the choice of examples adds to the variance of a mean."""

    examples: float
    """The variance of the examples' means over their number."""
    residual: float
    """The part of that which more seeds would average away."""
    freedom: float

    @property
    def alone(self) -> Noise:
        return Noise(self.examples, self.freedom)

    def scaled(self, factor: float) -> "Spread":
        return Spread(self.examples * factor, self.residual * factor, self.freedom)

    def across_folds(self) -> "Spread":
        """Under folds, two examples each train the model that tests the other, so their errors go together.

        Such pairs can add as much variance again as the examples have alone, and on noise they do.
        """
        return Spread(self.examples + max(0.0, self.examples - self.residual), self.residual, self.freedom)


def _pulls(sample: Sample, places: NDArray[np.intp], units: int) -> NDArray[np.float64]:
    """Seeds × units: how far each unit moves each seed's mean. `places` are the examples' units, counted from 0."""
    residuals = (sample.scores - sample.scores.mean(1, np.float64, keepdims=True)) / len(places)
    if np.array_equal(places, np.arange(units)):
        return residuals
    return np.array([np.bincount(places, seed, units) for seed in residuals])


def spread(ours: Sample, baseline: Sample | None = None) -> Spread | None:
    """For a sample's mean, or its difference from a baseline with the same seeds. None if either is a single unit.

    A unit that both samples hold is paired, and any other counts against its own sample alone.
    """
    if baseline is not None and np.array_equal(ours.units, baseline.units):
        return spread(replace(ours, scores=ours.scores - baseline.scores))
    samples = [ours] if baseline is None else [ours, Sample(-baseline.scores, baseline.units)]
    units, inverse = np.unique(np.concatenate([sample.units for sample in samples]), return_inverse=True)
    places = np.split(inverse, [len(ours.units)])[: len(samples)]
    shares = np.array([np.bincount(own, minlength=len(units)) / len(own) for own in places])
    if shares.max() == 1:
        return None
    pulls = reduce(np.add, (_pulls(sample, own, len(units)) for sample, own in zip(samples, places, strict=True)))
    bessel = 1 / (1 - shares.max(0))  # for units of any size
    seeds = len(pulls)
    residual = bessel @ pulls.var(0, ddof=1) / seeds if seeds > 1 else 0
    effective_units = 1 / np.square(shares).sum(1).max()
    terms, freedom = np.square(pulls.mean(0)), float(effective_units) - 1
    if ours.long_tailed and terms.any():  # Satterthwaite's, with one degree of freedom in each unit's term
        freedom = min(freedom, float(1 / np.square(terms / terms.sum()).sum()))
    return Spread(float(bessel @ terms), float(residual), max(1.0, freedom))


def clump(ours: Sample, baseline: Sample | None = None) -> float:
    """How many examples may go wrong together, for all that these scores show. 1 where each stands alone.

    A group that is all right, or on which two arms agree, adds nothing to the spread, though the next might fail
    whole. So this is the size of an example's group, on average, with other groups counted as 0.
    """
    if baseline is not None:
        if np.array_equal(ours.units, baseline.units):
            return clump(replace(ours, scores=ours.scores - baseline.scores))
        return max(clump(ours), clump(baseline))
    _, places, sizes = np.unique(ours.units, return_inverse=True, return_counts=True)
    if sizes.max() == 1:
        return 1.0
    unusual = ours.scores != np.median(ours.scores)
    uniform = np.mean([np.bincount(places, seed) == 0 for seed in unusual], axis=0)
    return max(1.0, float(uniform @ np.square(sizes)) / len(places))


def estimate(
    values: Sequence[float], resolution: float = 0.0, over: Spread | None = None, clump: float = 1.0
) -> Estimate:
    """The mean of one value for each seed. With `over`, its interval covers the choice of examples too.

    Scores that move in steps of `resolution` can agree by chance, which is not a spread of zero. Over seeds it is
    at least one such step, and over examples `clump` of them.
    """
    count, mean = len(values), fmean(values)
    seeds = Noise(float(np.var(values, ddof=1)) / count, count - 1)
    if sqrt(seeds.variance * count) < resolution / 1000:
        seeds = Noise(resolution**2 / count, count - 1)
    if over is None:
        return Estimate(mean, count, [seeds])

    examples = Noise(max(over.examples, (clump * resolution) ** 2), over.freedom)
    residual = Noise(over.residual, seeds.freedom * examples.freedom)
    variance = max(seeds.variance + over.examples - over.residual, seeds.variance, examples.variance)
    doubt = sum(part.variance**2 / part.freedom for part in (seeds, examples, residual))
    satterthwaite = variance**2 / doubt if doubt else 0
    together = Noise(variance, max(satterthwaite, min(seeds.freedom, examples.freedom)))
    # Two or three seeds that happen to agree inflate those degrees of freedom, so each source also counts alone.
    limit: Limit = "seeds" if seeds.margin > examples.margin else "examples"
    return Estimate(mean, count, [together, seeds, examples], limit)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that rejecting those under 0.05 makes any false claim at most 5% likely."""
    adjusted, running = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        running = adjusted[index] = max(running, min(1.0, (len(p_values) - rank) * p_values[index]))
    return adjusted


def boost(dropout: float, curriculum: float) -> float | None:
    """In percent, from the two gains over the unregularized network. None unless dropout gains something."""
    return 100 * (curriculum - dropout) / dropout if dropout > 1e-9 else None


def wilson_margin(share: float, trials: float) -> float:
    """Half the width of the 95% Wilson interval of a share of successes."""
    z = 1.959964
    return z * sqrt(share * (1 - share) / trials + (z / trials / 2) ** 2) / (1 + z**2 / trials)
