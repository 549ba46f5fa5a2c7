"""CIFAR-10 and CIFAR-100, whose batches are pickles."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from cdrop_cli.base.errors import InputError, describe
from cdrop_cli.data.dataset import Array, Dataset, unofficial
from cdrop_cli.data.sources.download import Download

_SITE = "https://www.cs.toronto.edu/~kriz/"
_ARRAY_PARTS = {
    ("_codecs", "encode"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
}


class _ArraysOnly(pickle.Unpickler):
    """Builds lists, text, numbers and arrays, and can call nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return super().find_class(module, name)


def _text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _read(path: Path, *keys: str) -> list[Any]:
    try:
        with path.open("rb") as file:
            content = {_text(key): value for key, value in _ArraysOnly(file, encoding="latin1").load().items()}
        return [content[key] for key in keys]
    except Exception as error:
        raise InputError(f"{path} is not a CIFAR file: {describe(error)}") from None


def _batches(paths: list[Path], label_key: str) -> tuple[Array, Array]:
    batches = [_read(path, "data", label_key) for path in paths]
    for path, (images, labels) in zip(paths, batches, strict=True):
        if np.shape(images) != (len(labels), 3072):
            raise InputError(f"{path} has {len(labels):,} labels for images of shape {np.shape(images)}")
    images, labels = (np.concatenate(part) for part in zip(*batches, strict=True))
    return images.reshape(-1, 3, 32, 32), labels


def _cifar(classes: int, folder: Path, subfolder: str, files: list[str], label: str) -> Dataset:
    needs = tuple(f"{subfolder}/{file}" for file in files)
    meta, test_file, *train_files = Download(f"CIFAR{classes}", f"{_SITE}cifar-{classes}-python.tar.gz", needs).paths(
        folder
    )
    train, test = _batches(train_files, f"{label}s"), _batches([test_file], f"{label}s")
    names = [_text(name) for name in _read(meta, f"{label}_names")[0]]
    note = unofficial(f"CIFAR-{classes}", (len(train[0]), len(test[0])), (50_000, 10_000))
    return Dataset(*train, names, *test, note, standard=True)


def cifar10(folder: Path) -> Dataset:
    """Ten kinds of object, 32×32 colour (Krizhevsky, Nair and Hinton)."""
    files = ["batches.meta", "test_batch", *(f"data_batch_{number}" for number in range(1, 6))]
    return _cifar(10, folder, "cifar-10-batches-py", files, "label")


def cifar100(folder: Path) -> Dataset:
    """A hundred kinds of object, 32×32 colour (Krizhevsky, Nair and Hinton)."""
    return _cifar(100, folder, "cifar-100-python", ["meta", "test", "train"], "fine_label")
