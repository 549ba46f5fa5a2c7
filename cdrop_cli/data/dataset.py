"""What a data set factory returns, and the one form that the rest of cdrop sees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cdrop_cli.base.errors import InputError

MAX_SIDE = 1024
Array = NDArray[Any]


@dataclass(frozen=True)
class Dataset:
    """uint8 images (N×H×W, N×H×W×C or N×C×H×W) with labels that index `classes`. Arrays or tensors."""

    images: ArrayLike
    labels: ArrayLike
    classes: Sequence[str]
    test_images: ArrayLike | None = None
    test_labels: ArrayLike | None = None
    note: str | None = None
    """Shown with every result, to say that this is not the official copy, for example."""


@dataclass(frozen=True)
class Examples:
    """Inputs as their objective stores them, with int64 labels."""

    inputs: Array
    labels: Array

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Array) -> "Examples":
        whole = len(index) == len(self) and np.array_equal(index, np.arange(len(self)))
        return self if whole else Examples(self.inputs[index], self.labels[index])


def channels_last(images: Array, name: str) -> Array:
    if images.ndim == 3:
        return images[..., None]
    if images.ndim == 4:
        for usual in ((1, 3), (2, 4)):
            first, last = images.shape[1] in usual, images.shape[3] in usual
            if first != last:
                return images.transpose(0, 2, 3, 1) if first else images
        raise InputError(f"{name} has shape {images.shape}, in which it is unclear which axis holds the channels")
    raise InputError(f"{name} has shape {images.shape}; expected N×H×W, N×H×W×C or N×C×H×W")


def _examples(given_images: ArrayLike, given_labels: ArrayLike | None, classes: int, split: str) -> Examples:
    images, labels = channels_last(np.asarray(given_images), f"the array of {split} images"), np.asarray(given_labels)
    if images.dtype != np.uint8:
        raise InputError(f"the {split} images are {images.dtype}, not uint8")
    if labels.shape != images.shape[:1] or not images.size:
        raise InputError(f"there are {len(images):,} {split} images and {labels.size:,} labels")
    if max(images.shape[1:3]) > MAX_SIDE:
        raise InputError(f"the images are {images.shape[1]}×{images.shape[2]}; the limit is {MAX_SIDE} a side")
    if labels.dtype.kind not in "iu" or labels.min() < 0 or labels.max() >= classes:
        raise InputError(f"the {split} labels must be whole numbers from 0 to {classes - 1}")
    return Examples(np.ascontiguousarray(images), labels.astype(np.int64))


def checked(dataset: object) -> tuple[Examples, Examples | None]:
    """A factory's result as its training examples and, if it has them, its test examples."""
    if not isinstance(dataset, Dataset):
        raise InputError(f"the factory returned a {type(dataset).__name__}, not a cdrop_cli.Dataset")
    if len(dataset.classes) < 2:
        raise InputError(f"found {len(dataset.classes)} class; at least two are needed")
    train = _examples(dataset.images, dataset.labels, len(dataset.classes), "training")
    if dataset.test_images is None:
        return train, None
    test = _examples(dataset.test_images, dataset.test_labels, len(dataset.classes), "test")
    if train.inputs.shape[1:] != test.inputs.shape[1:]:
        raise InputError(f"training images are {train.inputs.shape[1:]} but test images are {test.inputs.shape[1:]}")
    return train, test


def unofficial(name: str, counts: tuple[int, ...], official: tuple[int, ...], same_bytes: bool = True) -> str | None:
    """The note for a copy that differs from the published one, in size or in content."""
    if counts == official:
        return None if same_bytes else f"not the official copy of {name}: its checksum differs"
    here, there = (" + ".join(f"{count:,}" for count in sizes) for sizes in (counts, official))
    return f"not the official copy of {name}: {here} images, where it has {there}"
