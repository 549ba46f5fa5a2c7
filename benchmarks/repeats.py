"""The same small sweep on many data sets, to count wrong verdicts: `python -m benchmarks.repeats noise --folds 5`.

On noise, every true difference is 0. On MNIST, the data sets are disjoint, and the truth is the mean over all of them.
"""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from statistics import fmean

import numpy as np
import typer
from numpy.typing import NDArray

from cdrop_cli.analysis.blocks import grouped
from cdrop_cli.analysis.intervals import level
from cdrop_cli.analysis.statistics import Estimate
from cdrop_cli.analysis.verdict import Finding
from cdrop_cli.api import finish_sweep, plan_sweep
from cdrop_cli.data.cache import default_data_folder
from cdrop_cli.data.sources.idx import mnist
from cdrop_cli.render.compose import Report, compose

EXAMPLES = 200
RECIPE = {
    "model": {"name": "mlp", "depth": 1, "width": 32},
    "retain": {"input": 0.8, "fc": 0.5},
    "optimizer": {"name": "adam", "lr": 0.01},
    "train": {"steps": 150, "batch_size": 32, "eval_every": 150, "precision": "fp32"},
}


class Source(StrEnum):
    noise = "noise"
    mnist = "mnist"


def data_sets(source: Source, count: int, data_dir: Path) -> Iterator[tuple[NDArray[np.uint8], NDArray[np.int64]]]:
    if source == Source.noise:
        for random in map(np.random.default_rng, range(count)):
            yield 255 * random.integers(2, size=(EXAMPLES, 8, 8), dtype=np.uint8), np.arange(EXAMPLES) % 2
        return
    data = mnist(data_dir)
    for start in range(0, count * EXAMPLES, EXAMPLES):
        yield (
            np.asarray(data.images)[start : start + EXAMPLES, ::2, ::2],
            np.asarray(data.labels)[start : start + EXAMPLES],
        )


def claims_something(report: Report) -> bool:
    """In its verdict, or in its answer."""
    comparisons = [*report.verdict.comparisons, *filter(None, (answer.help for answer in report.answers))]
    return any(each.outcome in (Finding.better, Finding.worse) for each in comparisons)


def how_many_hold(estimates: Sequence[Estimate], known: float | None) -> str:
    truth = fmean(each.mean for each in estimates) if known is None else known
    held = sum(abs(each.mean - truth) <= each.margin for each in estimates)
    return f"{held} of {len(estimates)} intervals hold the true {truth:.2f}."


def main(
    source: Source,
    count: int = 100,
    seeds: int = 5,
    folds: int = 1,
    data_dir: Path | None = None,
    out: Path = Path("runs/repeats"),
) -> None:
    reports, splitting = [], {"folds": folds} if folds > 1 else {"test_size": "30%"}
    out.mkdir(parents=True, exist_ok=True)
    for index, (images, labels) in enumerate(data_sets(source, count, data_dir or default_data_folder())):
        np.savez(path := out / f"{source}-{index}.npz", x_train=images, y_train=labels)
        recipe = RECIPE | {"dataset": {"name": "npz", "path": path, **splitting}, "sweep": {"seeds": seeds}}
        reports.append(compose(finish_sweep(plan_sweep([recipe], out=out / "runs"))))
    if source == Source.noise:
        typer.echo(f"{sum(map(claims_something, reports))} of {count} data sets get a verdict of better or worse.")
    comparisons = (comparison for report in reports for comparison in report.verdict.comparisons)
    for alike in grouped(comparisons, lambda comparison: comparison.pairing.arm.label):
        differences = [comparison.difference for comparison in alike if comparison.difference]
        truth = 0 if source == Source.noise else None
        typer.echo(f"{alike[0].pairing.arm.label} against constant: {how_many_hold(differences, truth)}")
    for arms in grouped((arm for report in reports for arm in report.rows[0].arms.values()), lambda arm: arm.label):
        scores = [found for arm in arms if (found := level(arm, "final"))]
        typer.echo(f"{arms[0].label}'s own score: {how_many_hold(scores, 50 if source == Source.noise else None)}")


if __name__ == "__main__":
    typer.run(main)
