"""How often a 95% interval holds the true difference, on MNIST: `python -m benchmarks.coverage`.

The truth is the mean over 30 seeds and 58,000 unseen images. Each draw takes seeds and images from those at random.
"""

from pathlib import Path

import numpy as np
import typer
from numpy.typing import NDArray

from cdrop_cli import run_sweep
from cdrop_cli.analysis.rows import gather, load_runs
from cdrop_cli.analysis.statistics import Sample, estimate, spread
from cdrop_cli.cli.console import print_tables
from cdrop_cli.data.cache import default_data_folder
from cdrop_cli.data.sources.idx import mnist
from cdrop_cli.render.table import Table

TRAINING_IMAGES = 2000
SIZES = [(3, 1000), (10, 200), (10, 1000), (30, 1000), (10, 10_000)]
RECIPE = {
    "model": {"name": "mlp", "depth": 1, "width": 128},
    "retain": {"input": 0.8, "fc": 0.5},
    "optimizer": {"name": "adam", "lr": 1e-3},
    "train": {"steps": 1000, "batch_size": 64, "eval_every": 1000, "precision": "fp32"},
    "sweep": {"schedules": ["none", "constant", "curriculum", "annealed"], "seeds": 30},
}
Scores = NDArray[np.float32]


def differences_from_constant(data_dir: Path, out: Path) -> list[Scores]:
    """For each other schedule, seeds × images."""
    data, cut = mnist(data_dir), TRAINING_IMAGES
    images, labels = np.asarray(data.images), np.asarray(data.labels)
    out.mkdir(parents=True, exist_ok=True)
    np.savez(out / "mnist.npz", x_train=images[:cut], y_train=labels[:cut], x_test=images[cut:], y_test=labels[cut:])
    records = run_sweep(RECIPE | {"dataset": {"name": "npz", "path": out / "mnist.npz"}}, out=out / "runs")
    (row,) = gather(load_runs(Path(record["folder"]) for record in records)[0])
    scores = {label: np.array([run.scores.score for run in arm.done if run.scores]) for label, arm in row.arms.items()}
    baseline = scores.pop("constant")
    return [ours - baseline for ours in scores.values()]


def coverage(differences: Scores, seeds: int, images: int, draws: int) -> NDArray[np.float64]:
    """In percent: of intervals over seeds only, and of those over seeds and images."""
    random, truth, held = np.random.default_rng(0), differences.mean(dtype=np.float64), []
    for _ in range(draws):
        drawn = differences[np.ix_(*map(random.choice, differences.shape, (seeds, images)))]
        means, over = drawn.mean(1, dtype=np.float64).tolist(), spread(Sample(drawn, np.arange(images)))
        both = estimate(means, 100 / images), estimate(means, 100 / images, over)
        held.append([abs(found.mean - truth) <= found.margin for found in both])
    return 100 * np.mean(held, axis=0)


def main(data_dir: Path | None = None, out: Path = Path("runs/coverage"), draws: int = 600) -> None:
    schedules, body = differences_from_constant(data_dir or default_data_folder(), out), []
    for seeds, images in SIZES:
        shares = np.array([coverage(differences, seeds, images, draws) for differences in schedules])
        body.append([str(seeds), f"{images:,}", *(f"{each.min():.1f}–{each.max():.1f}%" for each in shares.T)])
    title = f"Coverage in {draws} draws; ranges over none, curriculum and annealed against constant"
    print_tables([Table(title, ["Seeds", "Test images", "Seeds only", "Seeds and images"], body, 0)])


if __name__ == "__main__":
    typer.run(main)
