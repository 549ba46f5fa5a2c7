"""Arrays in a NumPy `.npz` file, named as Keras or MedMNIST names them."""

import logging
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.dataset import Array, Dataset, channels_last, checked_vectors
from cdrop_cli.data.sources.names import as_text
from cdrop_cli.data.sources.targets import TaskKind, plain_task

_SPLITS = {"train": "train|training", "val": "val|valid|validation", "test": "test|testing"}
_IMAGES, _LABELS, _GROUPS = "x|images?|embeddings?|features?", "y|labels?|targets?", "groups?"
_UNALIKE = 16
_MANY_CLASSES = 20
log = logging.getLogger(__name__)


def _keys(arrays: dict[str, Array], kind: str) -> dict[str, str]:
    """By split, the array named like `x_train` or `train_x`, or else like `x`, which is for training."""
    found = {}
    for split, words in _SPLITS.items():
        keys = [key for key in arrays if re.fullmatch(f"({kind})_?({words})|({words})_?({kind})", key)]
        if split == "train" and not keys:
            keys = [key for key in arrays if re.fullmatch(kind, key)]
        if len(keys) > 1:  # the wider names may be other arrays that are saved beside them
            keys = [key for key in keys if not re.search("embedding|feature|target", key)] or keys
        if len(keys) > 1:
            raise InputError(f"both {keys[0]} and {keys[1]} could be for the {split} split; keep one")
        if keys:
            found[split] = keys[0]
    return found


def _images(arrays: dict[str, Array]) -> list[Array]:
    """Training images first. They set the scale of all, so the others must be saved on the same one."""
    if next(iter(arrays.values())).ndim == 2:
        return list(arrays.values())
    images = [channels_last(array, key) for key, array in arrays.items()]
    if all(array.dtype.kind in "biuf" for array in images):
        peaks = [float(np.median(array.max((1, 2, 3)).astype(float) - array.min((1, 2, 3)))) for array in images]
        for key, peak in zip(arrays, peaks, strict=True):
            if 0 < min(peak, peaks[0]) < max(peak, peaks[0]) / _UNALIKE:
                raise InputError(
                    f"an image's values span about {peaks[0]:g} in {next(iter(arrays))} but {peak:g} in {key}; "
                    "scale them alike"
                )
    if all(array.dtype.kind in "biu" and array.min() >= 0 and array.max() <= 1 for array in images):
        return [array.astype(np.float32) for array in images]  # black and white, so 1 is white
    return images


def _text(values: Array) -> Array:
    distinct, which = np.unique(values, return_inverse=True)
    return np.array([as_text(value).strip() for value in distinct.tolist()])[which]


def _label_values(labels: Array, name: str) -> Array:
    if labels.ndim == 2 and labels.shape[1] > 1:
        if labels.dtype.kind not in "biuf" or not (np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all()):
            raise InputError(
                f"{name} has shape {labels.shape} but is not one-hot; each example needs exactly one class"
            )
        return labels.argmax(1)
    labels = labels.ravel()
    if labels.dtype.kind in "SU":
        labels = _text(labels)
        with suppress(ValueError):
            return labels.astype(np.int64)
        return labels
    if not np.isfinite(labels).all() or (labels % 1).any():
        raise InputError(f"{name} holds values that are not whole numbers, so they cannot be classes")
    return labels.astype(np.int64)


def _group_values(groups: Array) -> Array:
    """In one spelling, so that 7, 7.0 and "7" in different splits are one group."""
    if groups.dtype.kind in "SU":
        return _text(groups)
    if not np.isfinite(groups).all():
        raise InputError("some examples have no group: it is not a finite number")
    return groups.astype(str) if (groups % 1).any() else groups.astype(np.int64).astype(str)


def _is_regression(labels: Array, name: str) -> bool:
    if labels.dtype.kind not in "iuf" or labels.size != len(labels) or not np.isfinite(labels).all():
        return False
    task, distinct = plain_task(labels), len(np.unique(labels))
    if labels.dtype.kind != "f":  # integers are how classes are saved, unless few of them repeat
        return task == "regression" and distinct > max(_MANY_CLASSES, len(labels) / 5)
    if task is None and distinct > _MANY_CLASSES:
        raise InputError(
            f"the {distinct:,} whole numbers of {name} could be classes or a quantity; say which as `task`"
        )
    return task == "regression"


def _quantities(labels: Array, name: str) -> Array:
    if labels.size != len(labels):
        raise InputError(f"{name} has shape {labels.shape}; a regression has one number for each example")
    return labels.ravel()


def _classes(arrays: dict[str, Array], keys: dict[str, str]) -> tuple[list[str], dict[str, Array]]:
    """Their names, and each split's labels."""
    values = {split: _label_values(arrays[key], key) for split, key in keys.items()}
    classes = np.unique(values["train"])
    names = [str(name) for name in classes]
    for split, key in keys.items():
        if strangers := set(map(str, np.unique(values[split]))) - set(names):
            raise InputError(f"{key} has the class {min(strangers)}, which {keys['train']} does not have")
    return names, {split: np.searchsorted(classes, values[split].astype(classes.dtype)) for split in keys}


def _dataset(arrays: dict[str, Array], group: str | None, task: TaskKind | None) -> Dataset:
    x, y, g = (_keys(arrays, kind) for kind in (_IMAGES, _LABELS, re.escape(group.lower()) if group else _GROUPS))
    splits = [split for split in _SPLITS if split == "train" or split in x or split in y]
    needed = [("x", x), ("y", y), (group or "group", g)] if group or g else [("x", x), ("y", y)]
    for split in splits:
        for kind, keys in needed:
            if split not in keys or not arrays[keys[split]].size:
                name = keys.get(split, f"{kind}_{split}")
                raise InputError(f"{name} is missing or empty; the file has {', '.join(arrays) or 'no arrays'}")
    if unused := sorted(arrays.keys() - {*x.values(), *y.values(), *g.values()}):
        log.info("Ignoring %s: only inputs, labels and groups are read.", ", ".join(unused))
    images = dict(zip(splits, _images({x[split]: arrays[x[split]] for split in splits}), strict=True))
    groups = {split: _group_values(arrays[key]) for split, key in g.items()}
    names: list[str] = []
    if task == "regression" or (task is None and _is_regression(np.atleast_1d(arrays[y["train"]]), y["train"])):
        labels = {split: _quantities(arrays[key], key) for split, key in y.items()}
    else:
        names, labels = _classes(arrays, y)
    return Dataset.of_splits(images, labels, groups, classes=names)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        hint = " (save labels as numbers or strings, not as objects)" if "allow_pickle" in str(error) else ""
        raise InputError(f"{path}: {error}{hint}") from None


def _arrays(path: Path) -> dict[str, Array]:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not an .npz file" if path.exists() else f"{path} does not exist")
    with _reading(path), np.load(path) as file:
        return {key.lower(): np.asarray(file[key]) for key in file.files}


def vectors_in(path: Path, width: int) -> Array:
    """To predict for: an .npy file, or an .npz file's test inputs or only inputs."""
    arrays = {} if path.suffix.lower() == ".npy" else _arrays(path)
    with _reading(path):
        arrays = arrays or {"x": np.asarray(np.load(path))}
        keys = _keys(arrays, _IMAGES)
        key = keys.get("test") or keys.get("train") or (next(iter(arrays)) if len(arrays) == 1 else None)
        if key is None:
            raise InputError(f"name the inputs x; the file has {', '.join(arrays)}")
        if (rows := np.atleast_2d(arrays[key])).shape[1:] != (width,) or not len(rows):
            raise InputError(f"its inputs have shape {arrays[key].shape}, but this run takes N×{width}")
        return checked_vectors([rows])[0]


def npz(data_folder: Path, path: Path, group: str | None = None, task: TaskKind | None = None) -> Dataset:
    """Your images or vectors in one .npz file: x_train and y_train and, optionally, the same for val and test."""
    arrays = _arrays(path)
    with _reading(path):
        return _dataset(arrays, group, task)
