"""What a data set factory returns, and the one form that the rest of cdrop sees."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cdrop_cli.base.errors import InputError
from cdrop_cli.objectives.levels import FULL_SCALE

MAX_SIDE = 1024
Array = NDArray[Any]


@dataclass(frozen=True)
class Dataset:
    """Images (N×H×W, N×H×W×C or N×C×H×W) with labels that index `classes`. Arrays or tensors."""

    images: ArrayLike
    labels: ArrayLike
    classes: Sequence[str]
    test_images: ArrayLike | None = None
    test_labels: ArrayLike | None = None
    note: str | None = None
    """Shown with every result, to say that this is not the official copy, for example."""
    _: KW_ONLY
    val_images: ArrayLike | None = None
    val_labels: ArrayLike | None = None
    groups: ArrayLike | None = None
    """A name or number for each image, such as its patient's. Images that share one stay on one side of a split."""
    val_groups: ArrayLike | None = None
    test_groups: ArrayLike | None = None
    standard: bool = False
    """A published set keeps its protocol: copies stay where they fall, and 8-bit pixels are never stretched."""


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


def take(parts: Sequence[Array], places: Array) -> Array:
    """From the parts as if they were joined. One that is taken whole is not copied, so it can stay memory-mapped."""
    taken, start = np.empty((len(places), *parts[0].shape[1:]), parts[0].dtype), 0
    for part in parts:
        inside = (places >= start) & (places < start + len(part))
        if inside.all():
            is_whole = len(places) == len(part) and np.array_equal(places - start, np.arange(len(part)))
            return part if is_whole else part[places - start]
        taken[inside] = part[places[inside] - start]
        start += len(part)
    return taken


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


def _in_one_depth(parts: list[Array]) -> list[Array]:
    """In the least of the depths of `FULL_SCALE` that holds them all."""
    common = np.result_type(*parts)
    if common.kind not in "biuf":
        raise InputError(f"the images are {common}, not numbers")
    depth = common.name if common.name in FULL_SCALE else "float32"
    if common.kind in "iu" and common.name not in FULL_SCALE and min(part.min() for part in parts) >= 0:
        most = max(int(part.max()) for part in parts)
        depth = next((name for name in ("uint8", "uint16") if most <= FULL_SCALE[name]), depth)
    with np.errstate(over="ignore"):
        parts = [np.ascontiguousarray(part, depth) for part in parts]
    if depth == "float32" and not all(np.isfinite([part.min(), part.max()]).all() for part in parts):
        raise InputError("the images hold values that are not finite numbers")
    return parts


def _examples(given_images: ArrayLike, given_labels: ArrayLike | None, classes: int, split: str) -> Examples:
    images, labels = channels_last(np.asarray(given_images), f"the array of {split} images"), np.asarray(given_labels)
    if labels.shape != images.shape[:1] or not images.size:
        raise InputError(f"there are {len(images):,} {split} images and {labels.size:,} labels")
    if max(images.shape[1:3]) > MAX_SIDE:
        raise InputError(f"the images are {images.shape[1]}×{images.shape[2]}; the limit is {MAX_SIDE} a side")
    if labels.dtype.kind not in "iu" or labels.min() < 0 or labels.max() >= classes:
        raise InputError(f"the {split} labels must be whole numbers from 0 to {classes - 1}")
    return Examples(images, labels.astype(np.int64))


def _group_names(parts: dict[str, Examples], given: dict[str, ArrayLike | None]) -> Array | None:
    if all(given[split] is None for split in parts):
        return None
    names = [np.ravel([] if (groups := given[split]) is None else groups) for split in parts]
    for (split, part), groups in zip(parts.items(), names, strict=True):
        if len(groups) != len(part):
            raise InputError(f"there are {len(part):,} {split} images, but groups for {len(groups):,}")
    return np.concatenate(names).astype(str)


def checked_parts(dataset: object) -> tuple[dict[str, Examples], Array | None]:
    """Those of a factory's training, test and validation examples that it has, and the names of all their groups."""
    if not isinstance(dataset, Dataset):
        raise InputError(f"the factory returned a {type(dataset).__name__}, not a cdrop_cli.Dataset")
    if (classes := len(dataset.classes)) < 2:
        raise InputError(f"found {classes} class; at least two are needed")
    parts = {"training": _examples(dataset.images, dataset.labels, classes, "training")}
    if dataset.test_images is not None:
        parts["test"] = _examples(dataset.test_images, dataset.test_labels, classes, "test")
    if dataset.val_images is not None:
        parts["validation"] = _examples(dataset.val_images, dataset.val_labels, classes, "validation")
    for split, part in parts.items():
        if part.inputs.shape[1:] != (shape := parts["training"].inputs.shape[1:]):
            raise InputError(f"training images are {shape} but {split} images are {part.inputs.shape[1:]}")
    inputs = dict(zip(parts, _in_one_depth([part.inputs for part in parts.values()]), strict=True))
    groups = {"training": dataset.groups, "test": dataset.test_groups, "validation": dataset.val_groups}
    return {split: Examples(inputs[split], part.labels) for split, part in parts.items()}, _group_names(parts, groups)


def checked(dataset: object) -> tuple[Examples, Examples | None]:
    """A factory's result as its training examples and, if it has them, its test examples."""
    parts, _ = checked_parts(dataset)
    return parts["training"], parts.get("test")


def unofficial(name: str, counts: tuple[int, ...], official: tuple[int, ...], same_bytes: bool = True) -> str | None:
    """The note for a copy that differs from the published one, in size or in content."""
    if counts == official:
        return None if same_bytes else f"not the official copy of {name}: its checksum differs"
    here, there = (" + ".join(f"{count:,}" for count in sizes) for sizes in (counts, official))
    return f"not the official copy of {name}: {here} images, where it has {there}"
