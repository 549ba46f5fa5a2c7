"""What is timed."""

import csv
import gzip
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

EVAL_EVERY = 100
# Height and width, channels, training images, test images.
_SHAPES = {"mnist": (28, 1, 60_000, 10_000), "svhn": (32, 3, 6_000, 1_000), "photos": (128, 3, 512, 128)}
CONTEXT = 64
_ADULT_ROWS, _ADULT_WIDTH = (32_561, 16_281), 108
_CHARACTERS, _DIFFERENT_CHARACTERS = 1_115_394, 65
Labelled = tuple[NDArray[Any], NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Workload:
    title: str
    model: dict[str, Any]
    data: str = "mnist"
    steps: int = 200
    seeds: int = 1
    on_gpu: tuple[int, int] = (2, 1000)
    """Seeds and steps there."""
    batch_size: int = 128
    optimizer: dict[str, Any] = field(default_factory=lambda: {"name": "adam", "lr": 1e-4})
    precision: str = "auto"

    def on(self, device: str) -> "Workload":
        return self if device == "cpu" else replace(self, seeds=self.on_gpu[0], steps=self.on_gpu[1])

    def recipe(self, data: Path) -> dict[str, Any]:
        train = {"steps": self.steps, "batch_size": self.batch_size, "eval_every": EVAL_EVERY}
        source = {"name": "text", "context": CONTEXT} if self.data == "shakespeare" else {"name": "npz"}
        return {
            "dataset": source | {"path": str(data)},
            "model": self.model,
            "optimizer": self.optimizer,
            "train": train | {"precision": self.precision},
            "sweep": {"seeds": self.seeds},
        }


_SMALL = {"name": "mlp", "depth": 6, "width": 100}
_MEDIUM = {"name": "mlp", "depth": 3, "width": 512}
_TABULAR = {"name": "mlp", "depth": 2, "width": 128}
_GPT = {"name": "gpt", "depth": 4, "width": 128, "heads": 4}
MAIN = {
    "mlp-small": Workload("MLP 6×100", _SMALL, steps=1000, seeds=10, on_gpu=(10, 4000)),
    "mlp-small-bn": Workload(
        "MLP 6×100, batch norm", {**_SMALL, "batch_norm": "before"}, steps=1000, seeds=10, on_gpu=(10, 4000)
    ),
    "mlp-wide": Workload("MLP 2×2000", {"name": "mlp", "depth": 2, "width": 2000}, steps=400, on_gpu=(10, 1000)),
    "small-cnn": Workload("Small CNN [10, 10]", {"name": "small-cnn", "maps": [10, 10]}, steps=400, on_gpu=(2, 3000)),
    "cnn1": Workload("CNN-1, MNIST", {"name": "cnn1"}),
    "cnn2": Workload("CNN-2, SVHN", {"name": "cnn2"}, data="svhn", steps=100, on_gpu=(2, 500)),
    "vit": Workload("ViT 4×128", {"name": "vit", "depth": 4, "width": 128, "heads": 4}, "svhn", 100, on_gpu=(2, 500)),
    "adult": Workload("MLP 2×128, adult", _TABULAR, "adult", steps=1000, seeds=10, on_gpu=(10, 4000)),
    "gpt": Workload("GPT 4×128", _GPT, "shakespeare", steps=100, batch_size=12, on_gpu=(2, 1000)),
}
EXTRA = {
    "batch-32": Workload("MLP 3×512, batch 32", _MEDIUM, steps=400, seeds=3, batch_size=32),
    "batch-1024": Workload("MLP 3×512, batch 1024", _MEDIUM, batch_size=1024),
    "sgd": Workload("MLP 3×512, SGD", _MEDIUM, steps=400, seeds=2, optimizer={"name": "sgd", "lr": 0.01}),
    "rmsprop": Workload("MLP 3×512, RMSProp", _MEDIUM, steps=400, seeds=2, optimizer={"name": "rmsprop", "lr": 1e-4}),
    "fp32": Workload("MLP 3×512, fp32", _MEDIUM, steps=300, seeds=2, precision="fp32"),
    "elu": Workload("MLP 5×100, ELU", {**_SMALL, "depth": 5, "activation": "elu"}, steps=500, seeds=5, batch_size=100),
    "128px": Workload("CNN-1, 128×128", {"name": "cnn1"}, data="photos", steps=10, batch_size=32),
}


def _images(name: str, data_dir: Path | None) -> list[Labelled]:
    side, channels, *counts = _SHAPES[name]
    if data_dir and name != "photos":
        from cdrop_cli.data.dataset import checked
        from cdrop_cli.data.sources.catalogue import DATASETS

        parts = filter(None, checked(DATASETS[name](data_dir)))
        return [(part.inputs[:count], part.labels[:count]) for part, count in zip(parts, counts, strict=True)]
    random, shapes = np.random.default_rng(0), [(count, side, side, channels) for count in counts]
    return [(random.integers(256, size=shape, dtype=np.uint8), random.integers(10, size=shape[0])) for shape in shapes]


def _encoded(column: NDArray[np.str_], training: int) -> NDArray[Any]:
    """Numbers standardized and categories one-hot, both by the first `training` rows."""
    if not np.char.isdigit(column).all():
        return column[:, None] == np.unique(column[:training])
    numbers = column.astype(float)[:, None]
    return (numbers - numbers[:training].mean()) / numbers[:training].std()


def _adult(data_dir: Path | None) -> list[Labelled]:
    if data_dir is None:
        random, shapes = np.random.default_rng(0), [(count, _ADULT_WIDTH) for count in _ADULT_ROWS]
        return [(random.standard_normal(shape, np.float32), random.integers(2, size=shape[0])) for shape in shapes]
    splits = []
    for split in ("train", "test"):
        with gzip.open(data_dir / f"tables/adult-{split}.csv.gz", "rt") as file:
            splits.append(list(filter(None, csv.reader(file, skipinitialspace=True)))[1:])
    (*columns, income), training = np.concatenate(splits).T, len(splits[0])
    rows = np.hstack([_encoded(column, training) for column in columns], dtype=np.float32)
    labels = np.unique(income, return_inverse=True)[1]
    return [(rows[:training], labels[:training]), (rows[training:], labels[training:])]


def write_data(name: str, folder: Path, data_dir: Path | None) -> Path:
    """One file that every contestant reads: the real data if there is a data folder, else noise of its shape."""
    if name == "shakespeare" and data_dir:
        return data_dir / "text/shakespeare.txt"
    if name == "shakespeare":
        codes = ord("0") + np.random.default_rng(0).integers(_DIFFERENT_CHARACTERS, size=_CHARACTERS, dtype=np.uint8)
        codes.tofile(path := folder / f"{name}.txt")
    elif not (path := folder / f"{name}.npz").exists():
        (x_train, y_train), (x_test, y_test) = _adult(data_dir) if name == "adult" else _images(name, data_dir)
        np.savez(path, x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
    return path
