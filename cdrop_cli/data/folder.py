"""Images sorted into one folder a class: the user's own, and the two Caltech sets."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from cdrop_cli.data.dataset import MAX_SIDE, Array, Dataset, unofficial
from cdrop_cli.data.download import Download
from cdrop_cli.data.images import SUFFIXES, Shape, read_images
from cdrop_cli.errors import InputError

Side = Annotated[int, Field(ge=4, le=MAX_SIDE)]
Files = dict[str, list[Path]]
"""Class name → its images."""

_VALIDATION = ("val", "valid", "validation")
_UNREADABLE = {".heic", ".heif", ".dng", ".cr2", ".nef", ".dcm"}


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
    parts = {path.name.lower(): path for path in _visible(root) if path.is_dir()}
    # A folder `train` without class folders of its own holds pictures of trains.
    train = _classes(parts["train"]) if "train" in parts else {}
    if not train:
        if "train" in parts and parts.keys() <= {"train", "test", *_VALIDATION}:
            raise InputError(f"{parts['train']} needs one folder of images for each class")
        train, parts = _classes(root), {}
    if len(train) < 2:
        raise InputError(f"{root} needs at least two class folders with images; it has {len(train)}")
    held_out = [parts[name] for name in ("test", *_VALIDATION) if name in parts]
    if not held_out:
        return train, None
    for part in held_out:
        if strangers := sorted(_classes(part).keys() - train.keys()):
            raise InputError(f"{part / strangers[0]} is a class that {parts['train']} does not have")
    for part in held_out[1:]:  # cdrop draws its own validation split from the training images
        for name, files in _classes(part).items():
            train[name] += files
    if not (test := _classes(held_out[0])):
        raise InputError(f"{held_out[0]} has no class folders with images")
    return train, test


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
