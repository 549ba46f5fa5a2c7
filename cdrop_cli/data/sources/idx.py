"""MNIST and its relatives, which come as IDX files."""

import gzip
import hashlib
import string
import zlib
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.dataset import Array, Dataset, unofficial
from cdrop_cli.data.sources.download import Download

MAX_BYTES = 4 << 30
_MNIST_MD5 = "bd3808b2414328cf71cc2764408ae4c5"  # of the four official files' contents, without their headers
_GARMENTS = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")


def read_idx(path: Path, dimensions: int) -> Array:
    """An IDX file of unsigned bytes, gzipped if its name says so."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            header = file.read(4 + 4 * dimensions)
            if len(header) < 4 + 4 * dimensions or header[:4] != bytes([0, 0, 8, dimensions]):
                raise InputError(f"{path} is not an IDX file of {'labels' if dimensions == 1 else 'images'}")
            shape = np.frombuffer(header[4:], ">u4").tolist()
            if not 0 < prod(shape) <= MAX_BYTES:
                raise InputError(f"{path} announces {prod(shape):,} bytes; the limit is 1 to {MAX_BYTES:,}")
            body = file.read(prod(shape) + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    if len(body) != prod(shape):
        fault = "is cut short" if len(body) < prod(shape) else "is too long"
        raise InputError(f"{path} {fault}: its header announces {prod(shape):,} bytes")
    return np.frombuffer(body, np.uint8).reshape(shape).copy()


def _read_pair(images_path: Path, labels_path: Path, classes: int) -> tuple[Array, Array]:
    images, labels = read_idx(images_path, 3), read_idx(labels_path, 1)
    if len(images) != len(labels):
        raise InputError(f"{images_path} has {len(images):,} images but {labels_path} has {len(labels):,} labels")
    if labels.max() >= classes:
        raise InputError(f"{labels_path} has the label {labels.max()}, but there are {classes} classes")
    return images, labels


def _download(loader: str, url: str, train: str = "train", test: str = "t10k", **arguments: str) -> Download:
    files = [f"{loader}/raw/{split}-{part}-ubyte" for split in (train, test) for part in ("images-idx3", "labels-idx1")]
    return Download(loader, url, tuple(files), (arguments,))


def _read(
    download: Download, folder: Path, classes: Sequence[str], official: tuple[int, int], md5: str = ""
) -> Dataset:
    paths = download.paths(folder)
    train, test = _read_pair(paths[0], paths[1], len(classes)), _read_pair(paths[2], paths[3], len(classes))
    hasher = hashlib.md5(usedforsecurity=False)
    for array in (*train, *test) if md5 else ():
        hasher.update(array.data)
    note = unofficial(download.loader, (len(train[0]), len(test[0])), official, md5 in ("", hasher.hexdigest()))
    return Dataset(*train, list(classes), *test, note, standard=True)


def mnist(folder: Path) -> Dataset:
    """Handwritten digits, 28×28 (LeCun, Cortes and Burges)."""
    download = _download("MNIST", "https://ossci-datasets.s3.amazonaws.com/mnist/")
    return _read(download, folder, string.digits, (60_000, 10_000), _MNIST_MD5)


def fashion_mnist(folder: Path) -> Dataset:
    """Clothes, 28×28 (Xiao, Rasul and Vollgraf)."""
    download = _download("FashionMNIST", "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/")
    return _read(download, folder, _GARMENTS, (60_000, 10_000))


def emnist(folder: Path) -> Dataset:
    """EMNIST Balanced: 47 handwritten digits and letters, 28×28 (Cohen, Afshar, Tapson and van Schaik)."""
    url = "https://biometrics.nist.gov/cs_links/EMNIST/gzip.zip"
    download = _download("EMNIST", url, "emnist-balanced-train", "emnist-balanced-test", split="balanced")
    stored = _read(download, folder, string.digits + string.ascii_uppercase + "abdefghnqrt", (112_800, 18_800))
    # The files hold every image transposed.
    upright = [np.swapaxes(np.asarray(images), 1, 2) for images in (stored.images, stored.test_images)]
    return replace(stored, images=upright[0], test_images=upright[1])
