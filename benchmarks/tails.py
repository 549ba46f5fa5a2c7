"""How often the 95% intervals of an RMSE hold the truth, in a simulation: `python -m benchmarks.tails`.

A model's error on an example is the target's noise, an error that all of its seeds make, and one of each seed's own.
"""

from collections.abc import Callable

import numpy as np
import typer
from numpy.random import Generator
from numpy.typing import NDArray

from cdrop_cli.analysis.statistics import Sample, estimate, spread
from cdrop_cli.cli.console import print_tables
from cdrop_cli.render.table import Table

Noise = Callable[[Generator, int], NDArray[np.float64]]
NOISES: dict[str, Noise] = {
    "normal": lambda random, count: random.normal(size=count),
    "Laplace": lambda random, count: random.laplace(size=count) / 2**0.5,
    "t(5)": lambda random, count: random.standard_t(5, count) * 0.6**0.5,
    "log-normal": lambda random, count: random.lognormal(size=count) * random.choice([-1, 1], count) / np.e,
    "t(3)": lambda random, count: random.standard_t(3, count) / 3**0.5,
}
"""Each has a variance of 1."""
SIZES = [(3, 200), (10, 200), (10, 2000)]
MODEL_ERRORS, SEED_ERROR = np.array([0.3, 0.4]), 0.2


def coverage(noise: Noise, seeds: int, examples: int, draws: int) -> NDArray[np.float64]:
    """In percent: of one model's RMSE, and of the difference between the two."""
    random, truths, held = np.random.default_rng(0), np.sqrt(1 + MODEL_ERRORS**2 + SEED_ERROR**2), []
    for _ in range(draws):
        errors = noise(random, examples) + MODEL_ERRORS[:, None, None] * random.normal(size=(2, 1, examples))
        squares = np.square(errors + SEED_ERROR * random.normal(size=(2, seeds, examples)))
        ours, theirs = (Sample(each, np.arange(examples)).under_root() for each in squares)
        misses = np.sqrt(squares.mean(2)) - truths[:, None]
        both = estimate(misses[0], over=spread(ours)), estimate(misses[0] - misses[1], over=spread(ours, theirs))
        held.append([abs(found.mean) <= found.margin for found in both])
    return 100 * np.mean(held, axis=0)


def main(draws: int = 1000) -> None:
    body = []
    for name, noise in NOISES.items():
        shares = np.array([coverage(noise, *size, draws) for size in SIZES])
        body.append([name, *(f"{each.min():.0f}–{each.max():.0f}%" for each in shares.T)])
    title = f"Coverage in {draws:,} draws; ranges over (seeds, test examples) of {SIZES}"
    print_tables([Table(title, ["Noise", "Scores held", "Differences held"], body, 1)])


if __name__ == "__main__":
    typer.run(main)
