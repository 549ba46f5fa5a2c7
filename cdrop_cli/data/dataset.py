"""What a data set factory returns, and the one form that the rest of cdrop sees."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cdrop_cli.base.errors import InputError
from cdrop_cli.objectives.levels import FULL_SCALE

if TYPE_CHECKING:
    from cdrop_cli.objectives.objective import Objective

MAX_SIDE = 1024
MAX_INPUTS = 100_000
"""Numbers in one vector."""
_LARGEST_TARGET = 1e15
"""Its square is still far inside the range of float32."""
Array = NDArray[Any]


@dataclass(frozen=True)
class Dataset:
    """Images (N×H×W, N×H×W×C or N×C×H×W) or vectors (N×D), with their labels. Arrays or tensors.

    Labels index `classes` or, without any, are the numbers to predict.
    """

    images: ArrayLike
    labels: ArrayLike
    classes: Sequence[str] = ()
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
    objective: "Objective | None" = None
    """A loss and score of the data set's own. Inputs and labels are then any arrays, and reach it as they are."""

    @classmethod
    def of_splits(
        cls, inputs: Mapping[str, Array], labels: Mapping[str, Array], groups: Mapping[str, Array], **others: Any
    ) -> Self:
        """From arrays by split: `train` and, where the data have them, `val` and `test`."""
        return cls(
            inputs["train"],
            labels["train"],
            test_images=inputs.get("test"),
            test_labels=labels.get("test"),
            val_images=inputs.get("val"),
            val_labels=labels.get("val"),
            groups=groups.get("train"),
            val_groups=groups.get("val"),
            test_groups=groups.get("test"),
            **others,
        )

    @property
    def example(self) -> str:
        """What messages call one."""
        return self.objective.score.example if self.objective else "row" if np.ndim(self.images) == 2 else "image"

    def stored(self, parts: list[Array]) -> list[Array]:
        """The inputs of its splits, checked and in the one type that they are kept in."""
        if self.objective:
            return parts
        return checked_vectors(parts) if parts[0].ndim == 2 else _in_one_depth(parts)


@dataclass(frozen=True)
class Examples:
    """Inputs as their objective stores them, with their targets."""

    inputs: Array
    labels: Array

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Array) -> "Examples":
        whole = len(index) == len(self) and np.array_equal(index, np.arange(len(self)))
        return self if whole else Examples(self.inputs[index], self.labels[index])


def take(parts: Sequence[Array], places: Array) -> Array:
    """From the parts as if they were joined. One that is taken whole is not copied, so it can stay memory-mapped."""
    taken, start = None, 0
    for part in parts:
        inside = (places >= start) & (places < start + len(part))
        if inside.all():
            is_whole = len(places) == len(part) and np.array_equal(places - start, np.arange(len(part)))
            return part if is_whole else part[places - start]
        if inside.any():
            taken = np.empty((len(places), *part.shape[1:]), part.dtype) if taken is None else taken
            taken[inside] = part[places[inside] - start]
        start += len(part)
    assert taken is not None
    return taken


def overlaps(array: Array) -> bool:
    """Whether its examples are windows on the same memory."""
    low, high = np.lib.array_utils.byte_bounds(array)
    return high - low < array.nbytes


def content_of(array: Array) -> list[object]:
    """For a digest. Overlapping windows give what they look onto, which is far less than their copy."""
    if not overlaps(array) or min(array.strides) < 0:
        return [array.shape, array.dtype.name, array.ravel().data]
    low, high = np.lib.array_utils.byte_bounds(array)
    under = np.lib.stride_tricks.as_strided(array, [(high - low) // array.itemsize], [array.itemsize], writeable=False)
    return [array.shape, array.dtype.name, array.strides, under.data]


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


def checked_vectors(parts: list[Array]) -> list[Array]:
    if (common := np.result_type(*parts)).kind not in "biuf":
        raise InputError(f"the inputs are {common}, not numbers")
    if (width := parts[0].shape[1]) > MAX_INPUTS:
        raise InputError(f"each row has {width:,} numbers; the limit is {MAX_INPUTS:,}")
    with np.errstate(over="ignore"):
        parts = [np.ascontiguousarray(part, np.float32) for part in parts]
    if not all(np.isfinite([part.min(), part.max()]).all() for part in parts):
        raise InputError("the inputs hold values that are not finite numbers; a table may have missing values")
    return parts


def _images(given: Array, split: str) -> Array:
    images = channels_last(given, f"the array of {split} images")
    if max(images.shape[1:3]) > MAX_SIDE:
        raise InputError(f"the images are {images.shape[1]}×{images.shape[2]}; the limit is {MAX_SIDE} a side")
    return images


def _labels(labels: Array, classes: int, split: str) -> Array:
    if not classes:
        if labels.dtype.kind not in "iuf" or not (np.abs(labels) < _LARGEST_TARGET).all():
            raise InputError(f"without classes, the {split} labels must be numbers within ±{_LARGEST_TARGET:g}")
        return labels.astype(np.float32)
    if labels.dtype.kind not in "iu" or labels.min() < 0 or labels.max() >= classes:
        raise InputError(f"the {split} labels must be whole numbers from 0 to {classes - 1}")
    return labels.astype(np.int64)


def _examples(dataset: Dataset, given: ArrayLike, given_labels: ArrayLike | None, split: str) -> Examples:
    inputs, labels = np.asarray(given), np.asarray(given_labels)
    if not dataset.objective and inputs.ndim != 2:
        inputs = _images(inputs, split)
    label_shape = labels.shape[:1] if dataset.objective else labels.shape
    if label_shape != inputs.shape[:1] or not inputs.size:
        raise InputError(f"there are {len(inputs):,} {split} {dataset.example}s and {labels.size:,} labels")
    if not dataset.objective:
        return Examples(inputs, _labels(labels, len(dataset.classes), split))
    if {inputs.dtype.kind, labels.dtype.kind} - set("biuf"):
        raise InputError(f"the {split} inputs and labels must be numbers, not {inputs.dtype} and {labels.dtype}")
    return Examples(inputs, labels)


def _group_names(parts: dict[str, Examples], dataset: Dataset) -> Array | None:
    given = {"training": dataset.groups, "test": dataset.test_groups, "validation": dataset.val_groups}
    if all(given[split] is None for split in parts):
        return None
    names = [np.ravel([] if (groups := given[split]) is None else groups) for split in parts]
    for (split, part), groups in zip(parts.items(), names, strict=True):
        if len(groups) != len(part):
            raise InputError(f"there are {len(part):,} {split} {dataset.example}s, but groups for {len(groups):,}")
    return np.concatenate(names).astype(str)


def checked_parts(dataset: object) -> tuple[dict[str, Examples], Array | None]:
    """Those of a factory's training, test and validation examples that it has, and the names of all their groups."""
    if not isinstance(dataset, Dataset):
        raise InputError(f"the factory returned a {type(dataset).__name__}, not a cdrop_cli.Dataset")
    if len(dataset.classes) == 1:
        raise InputError("found 1 class; at least two are needed")
    parts = {"training": _examples(dataset, dataset.images, dataset.labels, "training")}
    if dataset.test_images is not None:
        parts["test"] = _examples(dataset, dataset.test_images, dataset.test_labels, "test")
    if dataset.val_images is not None:
        parts["validation"] = _examples(dataset, dataset.val_images, dataset.val_labels, "validation")
    # An objective may cut its training examples from longer ones.
    for split, part in () if dataset.objective else parts.items():
        if (own := part.inputs.shape[1:]) != (shape := parts["training"].inputs.shape[1:]):
            raise InputError(f"training {dataset.example}s are {shape} but {split} {dataset.example}s are {own}")
    stored = dataset.stored([part.inputs for part in parts.values()])
    parts = {split: Examples(inputs, part.labels) for (split, part), inputs in zip(parts.items(), stored, strict=True)}
    return parts, _group_names(parts, dataset)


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
