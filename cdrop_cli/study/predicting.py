"""A trained run's answers for new files."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.dataset import Array
from cdrop_cli.data.sources.npz import vectors_in
from cdrop_cli.data.sources.pictures import clutter
from cdrop_cli.data.sources.pictures.images import read_image
from cdrop_cli.store.records import DataFacts
from cdrop_cli.study.trained import PathLike, encode, layers_of, open_buildable

_IMAGES_AT_ONCE = 32
_VALUES_AT_ONCE = 2**22
_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".csv.gz", ".tsv.gz", ".parquet.gz")
log = logging.getLogger(__name__)

Origin = dict[str, str | int]
"""The image that an answer is for, or the file and its row."""
_Batch = tuple[list[Origin], Tensor]


@dataclass(frozen=True)
class Prediction:
    origin: Origin
    value: float | None = None
    """Of a regression."""
    ranked: Sequence[tuple[str, float]] = ()
    """Classes with their probabilities, the likeliest first."""


def _files(paths: Sequence[Path], what: str, is_one: Callable[[Path], bool]) -> list[Path]:
    """A folder stands for the files of the right kind in it and below it."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        shown = (file for file in path.rglob("*") if not any(map(clutter.is_hidden, file.relative_to(path).parts)))
        if not (found := sorted(file for file in shown if file.is_file() and is_one(file))):
            raise InputError(f"{path} has no {what}, which this run takes")
        files += found
    return files


def _image_batches(paths: Sequence[Path], data: DataFacts) -> Iterator[_Batch]:
    if data.image_shape[2] not in (1, 3):
        raise InputError(f"this run takes {data.image_shape[2]} channels, so it cannot read image files")
    files = _files(paths, "images", clutter.is_image)
    for start in range(0, len(files), _IMAGES_AT_ONCE):
        batch = files[start : start + _IMAGES_AT_ONCE]
        pixels = np.stack([read_image(file, data.image_shape, data.levels) for file in batch])
        yield [{"image": str(file)} for file in batch], torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255


def _row_batches(files: Sequence[Path], read: Callable[[Path], Array | Tensor], width: int) -> Iterator[_Batch]:
    size = min(4096, 1 + _VALUES_AT_ONCE // width)
    for file in files:
        for index, rows in enumerate(torch.as_tensor(read(file)).split(size)):
            yield [{"file": str(file), "row": index * size + row + 1} for row in range(len(rows))], rows


def input_kind(data: DataFacts) -> str | None:
    """What `predict` reads for a run on these data, if anything."""
    return "table" if data.encoding else "array" if data.takes_vectors else "image" if any(data.image_shape) else None


def _batches(paths: Sequence[Path], data: DataFacts) -> Iterator[_Batch]:
    width = data.input_shape[0]
    if encoding := data.encoding:
        files = _files(paths, "tables", lambda file: file.name.lower().endswith(_TABLE_SUFFIXES))
        return _row_batches(files, lambda file: encode(encoding, file), width)
    if data.takes_vectors:
        files = _files(paths, ".npz or .npy files", lambda file: file.suffix.lower() in (".npz", ".npy"))
        return _row_batches(files, lambda file: vectors_in(file, width), width)
    if any(data.image_shape):
        return _image_batches(paths, data)
    takes = "tokens" if data.vocabulary else "the inputs of its own objective"
    raise InputError(
        f"`predict` reads images, tables and vectors, but this run takes {takes}; use cdrop_cli.load_model"
    )


def predict(
    run: str, paths: Sequence[Path], top: int, plugins: Iterable[PathLike] = (), runs: Path | None = None
) -> Iterator[Prediction]:
    """One for each image or row, with the `top` likeliest classes."""
    folder, record = open_buildable(run, runs)
    batches, classes = _batches(paths, record.data), record.data.classes
    model = nn.Sequential(*layers_of(folder, record, plugins)).eval()
    for origins, inputs in batches:
        with torch.inference_mode():
            outputs = model(inputs)
        if record.data.target:
            # By way of text, so that a value shows only the digits that float32 has.
            yield from map(Prediction, origins, map(float, outputs[:, 0].numpy().astype(str)))
            continue
        chances, indices = (part[:, :top].tolist() for part in outputs.softmax(1).sort(descending=True, stable=True))
        for origin, likeliest, own in zip(origins, indices, chances, strict=True):
            yield Prediction(origin, ranked=[(classes[index], p) for index, p in zip(likeliest, own, strict=True)])
