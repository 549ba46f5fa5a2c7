"""Images sorted into one folder a class: the user's own, and the two Caltech sets."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from cdrop_cli.data.dataset import MAX_SIDE, Array, Dataset, unofficial
from cdrop_cli.data.sources.download import Download
from cdrop_cli.data.sources.names import check_pattern, groups_in
from cdrop_cli.data.sources.pictures.images import Shape, read_images
from cdrop_cli.data.sources.pictures.listing import Files, Listing
from cdrop_cli.recipe.schema import as_list

Side = Annotated[int, Field(ge=4, le=MAX_SIDE)]
GroupPattern = Annotated[str, AfterValidator(check_pattern)]
Patterns = Annotated[list[str], BeforeValidator(as_list)]

log = logging.getLogger(__name__)


def _dataset(splits: dict[str, Files], shape: Shape, group: str | None = None) -> Dataset:
    classes = list(splits["train"])
    paths: list[Path] = []
    below, labels, places = [], [], {}
    for split, files in splits.items():
        start = len(paths)
        for label, name in enumerate(classes):
            for path, rest in files.get(name, {}).items():
                paths.append(path)
                below.append(rest)
                labels.append(label)
        places[split] = slice(start, len(paths))
    groups = groups_in(below, group) if group else None
    if groups:
        log.info("%s groups; %s is in '%s'.", f"{len(set(groups)):,}", below[0], groups[0])
    images = read_images(paths, shape)

    def by_split(values: Array | Sequence[int] | Sequence[str]) -> dict[str, Array]:
        return {split: np.asarray(values[place]) for split, place in places.items()}

    return Dataset.of_splits(by_split(images), by_split(labels), by_split(groups) if groups else {}, classes=classes)


def folder(
    data_folder: Path,
    path: Path,
    image_size: Side = 64,
    colour: Literal["rgb", "grey"] = "rgb",
    group: GroupPattern | None = None,
    exclude: Patterns | None = None,
) -> Dataset:
    """Your images, one folder a class, with or without train/, val/ and test/ above them."""
    return _dataset(Listing(path, exclude or ()).splits(), (image_size, image_size, 3 if colour == "rgb" else 1), group)


def _caltech(download: Download, data_folder: Path, side: int, leave_out: str, official: int) -> Dataset:
    root = download.paths(data_folder)[0]
    files = Listing(root, [leave_out]).classes(root)
    note = unofficial(download.loader, (sum(map(len, files.values())),), (official,))
    return replace(_dataset({"train": files}, (side, side, 3)), note=note, standard=True)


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
