"""Arrays in a NumPy `.npz` file, named as Keras names them."""

import logging
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.dataset import Array, Dataset, channels_last

log = logging.getLogger(__name__)


def _pixels(arrays: list[Array]) -> list[Array]:
    """Images as uint8. Fractions run from 0 to 1 or from 0 to 255, the same in every split."""
    if all(array.dtype == np.uint8 and array.max() > 1 for array in arrays):
        return arrays
    if any(array.dtype.kind not in "biuf" or not np.isfinite(array).all() for array in arrays):
        raise InputError("the images hold values that are not finite numbers")
    low, highs = min(array.min() for array in arrays), [float(array.max()) for array in arrays]
    if low < 0 or max(highs) > 255:
        raise InputError(f"pixels run from {low:g} to {max(highs):g}; save them from 0 to 255, or as 0 to 1")
    if min(highs) <= 1 < max(highs):
        raise InputError(f"x_train runs up to {highs[0]:g} but x_test up to {highs[1]:g}; scale them alike")
    if 1.0001 < max(highs) < 16 and any((array % 1).any() for array in arrays):
        raise InputError(f"pixels run up to {max(highs):g}, so it is unclear whether white is 1 or 255")
    scale = np.float32(255 if max(highs) <= 1.0001 else 1)
    return [np.rint(array * scale).astype(np.uint8) for array in arrays]


def _label_values(labels: Array, name: str) -> Array:
    if labels.ndim == 2 and labels.shape[1] > 1:
        if labels.dtype.kind not in "biuf" or not (np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all()):
            raise InputError(f"{name} has shape {labels.shape} but is not one-hot; each image needs exactly one class")
        return labels.argmax(1)
    labels = labels.ravel()
    if labels.dtype.kind in "SU":
        labels = np.strings.strip(np.strings.decode(labels, "utf-8") if labels.dtype.kind == "S" else labels)
        with suppress(ValueError):
            return labels.astype(np.int64)
        return labels
    if not np.isfinite(labels).all() or (labels % 1).any():
        raise InputError(f"{name} holds values that are not whole numbers, so they cannot be classes")
    return labels.astype(np.int64)


def _dataset(arrays: dict[str, Array]) -> Dataset:
    splits = ["train", "test"] if {"x_test", "y_test"} & arrays.keys() else ["train"]
    for key in (f"{part}_{split}" for split in splits for part in "xy"):
        if key not in arrays or not arrays[key].size:
            raise InputError(f"{key} is missing or empty; the file has {', '.join(arrays) or 'no arrays'}")
    if unused := sorted(arrays.keys() - {f"{part}_{split}" for split in splits for part in "xy"}):
        log.info("Ignoring %s: only x_train, y_train, x_test and y_test are read.", ", ".join(unused))
    images = _pixels([channels_last(arrays[f"x_{split}"], f"x_{split}") for split in splits])
    values = [_label_values(arrays[f"y_{split}"], f"y_{split}") for split in splits]
    classes, labels = np.unique(values[0], return_inverse=True)
    names = [str(name) for name in classes]
    if len(splits) == 1:
        return Dataset(images[0], labels, names)
    if strangers := set(map(str, np.unique(values[1]))) - set(names):
        raise InputError(f"y_test has the class {min(strangers)}, which y_train does not have")
    return Dataset(images[0], labels, names, images[1], np.searchsorted(classes, values[1].astype(classes.dtype)))


def npz(data_folder: Path, path: Path) -> Dataset:
    """Your arrays: x_train, y_train and, optionally, x_test and y_test in one .npz file."""
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not an .npz file" if path.exists() else f"{path} does not exist")
    try:
        with np.load(path) as file:
            return _dataset({key.lower(): np.asarray(file[key]) for key in file.files})
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        hint = " (save labels as numbers or strings, not as objects)" if "allow_pickle" in str(error) else ""
        raise InputError(f"{path}: {error}{hint}") from None
