"""Images sorted into one folder a class: the user's own, and the two Caltech sets."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.dataset import MAX_SIDE, Array, Dataset, unofficial
from cdrop_cli.data.sources.download import Download
from cdrop_cli.data.sources.images import SUFFIXES, Shape, read_images

Side = Annotated[int, Field(ge=4, le=MAX_SIDE)]
Files = dict[str, list[Path]]
"""Class name → its images."""

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")
_UNREADABLE = {".heic", ".heif", ".dng", ".cr2", ".nef", ".dcm"}
log = logging.getLogger(__name__)


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith(".") and path.name != "__MACOSX")


def _images_under(folder: Path) -> list[Path]:
    found = []
    for path in _visible(folder):
        if path.suffix.lower() in _UNREADABLE:
            raise InputError(f"the image {path} cannot be read; convert {path.suffix} files to JPEG or PNG")
        if path.is_dir():
            found += _images_under(path)
        elif path.suffix.lower() in SUFFIXES:
            found.append(path)
    return found


def _classes(folder: Path) -> Files:
    found = {path.name: _images_under(path) for path in _visible(folder) if path.is_dir()}
    return {name: files for name, files in found.items() if files}


def find_images(root: Path) -> tuple[Files, Files | None]:
    """The training files and, if they have a folder of their own, the test files."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder")
    parts = {_SPLITS.get(path.name.lower(), path.name): path for path in _visible(root) if path.is_dir()}
    # A folder `train` without class folders of its own holds pictures of trains.
    if not (train := _classes(parts["train"]) if "train" in parts else {}):
        for path in parts.values():
            if re.search(r"(?<![a-z])(train|test|valid)", path.name.lower()) and _classes(path):
                raise InputError(f"{path} looks like a split, not a class; name the splits train and test")
        if "train" in parts and parts.keys() <= set(_SPLITS.values()):
            raise InputError(f"{parts['train']} needs one folder of images for each class")
        train, parts = _classes(root), {}
    if len(train) < 2:
        raise InputError(f"{root} needs at least two class folders with images; it has {len(train)}")
    for name in sorted(parts.keys() - _SPLITS.values()):
        log.info("Ignoring %s, which is not train, val or test.", parts[name])
    held_out = {part: _classes(part) for name in ("test", "val") if (part := parts.get(name))}
    for part, files in held_out.items():
        if not files:
            raise InputError(f"{part} has no class folders; to split the labelled images, point at {parts['train']}")
        if strangers := sorted(files.keys() - train.keys()):
            raise InputError(f"{part / strangers[0]} is a class that {parts['train']} does not have")
    if len(held_out) == 2:
        log.info("%s joins the training images, from which val_size draws.", parts["val"])
        train = {name: files + held_out[parts["val"]].get(name, []) for name, files in train.items()}
    return train, next(iter(held_out.values()), None)


def _read(files: Files, classes: list[str], shape: Shape) -> tuple[Array, Array]:
    labels = [index for index, name in enumerate(classes) for _ in files.get(name, [])]
    return read_images([path for name in classes for path in files.get(name, [])], shape), np.array(labels)


def _dataset(train: Files, test: Files | None, shape: Shape) -> Dataset:
    classes = list(train)
    test_images, test_labels = _read(test, classes, shape) if test else (None, None)
    return Dataset(*_read(train, classes, shape), classes, test_images, test_labels)


def folder(data_folder: Path, path: Path, image_size: Side = 64, colour: Literal["rgb", "grey"] = "rgb") -> Dataset:
    """Your images, one folder a class, with or without train/ and test/ above them."""
    return _dataset(*find_images(path), (image_size, image_size, 3 if colour == "rgb" else 1))


def _caltech(download: Download, data_folder: Path, side: int, leave_out: str, official: int) -> Dataset:
    files = _classes(download.paths(data_folder)[0])
    files.pop(leave_out, None)
    note = unofficial(download.loader, (sum(map(len, files.values())),), (official,))
    return replace(_dataset(files, None, (side, side, 3)), note=note)


def caltech101(data_folder: Path, image_size: Side = 128) -> Dataset:
    """Photos of 101 kinds of object (Fei-Fei, Andreetto, Ranzato and Perona)."""
    url = "https://data.caltech.edu/records/mzrjq-6wc02"
    download = Download("Caltech101", url, ("caltech101/101_ObjectCategories",))
    return _caltech(download, data_folder, image_size, "BACKGROUND_Google", 8_677)


def caltech256(data_folder: Path, image_size: Side = 128) -> Dataset:
    """Photos of 256 kinds of object (Griffin, Holub and Perona)."""
    url = "https://data.caltech.edu/records/nyy15-4j048"
    download = Download("Caltech256", url, ("caltech256/256_ObjectCategories",))
    return _caltech(download, data_folder, image_size, "257.clutter", 29_780)
