"""Paired t intervals, Holm's correction, and the paper's boost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import fsum, sqrt
from statistics import fmean

from scipy.special import stdtr, stdtrit

ALPHA = 0.05
POWER = 0.8


@dataclass(frozen=True)
class Estimate:
    """A mean of at least two values."""

    mean: float
    error: float
    count: int

    @property
    def margin(self) -> float:
        """Half the width of the 95% t interval."""
        return float(stdtrit(self.count - 1, 1 - ALPHA / 2)) * self.error

    @property
    def p(self) -> float:
        """Two-sided, against a mean of 0."""
        return 2 * float(stdtr(self.count - 1, -abs(self.mean) / self.error))

    def detectable(self, comparisons: int) -> float:
        """The true difference that this many seeds would find four times in five, at Holm's strictest level."""
        quantiles = stdtrit(self.count - 1, [1 - ALPHA / 2 / comparisons, POWER])
        return float(quantiles.sum()) * self.error


def estimate(values: Sequence[float], resolution: float = 0.0) -> Estimate:
    """Accuracies move in steps of `resolution`, so a few can agree by chance; that is not a spread of zero."""
    mean = fmean(values)
    spread = sqrt(fsum((value - mean) ** 2 for value in values) / (len(values) - 1))
    if spread < resolution / 1000:
        spread = resolution
    return Estimate(mean, spread / sqrt(len(values)), len(values))


def paired(ours: Mapping[int, float], baseline: Mapping[int, float]) -> list[float]:
    """The differences for the seeds that both have."""
    return [value - baseline[seed] for seed, value in ours.items() if seed in baseline]


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that rejecting those under 0.05 makes any false claim at most 5% likely."""
    adjusted, running = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        running = adjusted[index] = max(running, min(1.0, (len(p_values) - rank) * p_values[index]))
    return adjusted


def boost(dropout: float | None, curriculum: float | None) -> float | None:
    """In percent, from the two gains over the unregularized network. None unless dropout gains something."""
    if dropout is None or curriculum is None or dropout <= 1e-9:
        return None
    return 100 * (curriculum - dropout) / dropout


def sampling_margin(accuracy: float, images: int) -> float:
    """Half the width of the 95% Wilson interval of an accuracy measured on this many images, in points."""
    share, z = accuracy / 100, 1.959964
    return 100 * z * sqrt(share * (1 - share) / images + (z / images / 2) ** 2) / (1 + z**2 / images)
