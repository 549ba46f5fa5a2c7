"""A run's checkpoints: safetensors files named by their step and their checksum."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from safetensors.numpy import load, save

from cdrop_cli.base.atomic import write_atomically
from cdrop_cli.base.digests import digest
from cdrop_cli.store.documents import Damaged


def checkpoints(folder: Path) -> dict[int, Path]:
    found = (path for path in folder.glob("checkpoint-*-*.safetensors") if path.name.split("-")[1].isdigit())
    return {int(path.name.split("-")[1]): path for path in found}


def write_checkpoint(folder: Path, step: int, arrays: Mapping[str, NDArray[Any]]) -> None:
    content = save(dict(arrays))
    path = folder / f"checkpoint-{step}-{digest(step, content)}.safetensors"
    write_atomically(path, content)
    for other in folder.glob(f"checkpoint-{step}-*"):
        if other != path:
            other.unlink(missing_ok=True)


def read_checkpoint(path: Path) -> dict[str, NDArray[Any]]:
    _, step, checksum = path.stem.split("-", 2)
    try:
        content = path.read_bytes()
    except OSError as error:
        raise Damaged(f"{path} cannot be read: {error.strerror}") from None
    if digest(int(step), content) != checksum:
        raise Damaged(f"{path} is damaged")
    return load(content)


def remove_checkpoints(folder: Path, but: Collection[int] = ()) -> None:
    for step, path in checkpoints(folder).items():
        if step not in but:
            path.unlink(missing_ok=True)
