"""Double MNIST: two digits on one canvas, labelled by the unordered pair."""

from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from cdrop_cli.base.digests import digest
from cdrop_cli.data.cache import cached
from cdrop_cli.data.dataset import Array, Dataset
from cdrop_cli.data.sources.idx import mnist

SIDE = 64


def _draw(digits: Array, pairs: Array, corners: Array) -> Array:
    canvases = np.zeros((len(pairs), SIDE, SIDE), np.uint8)
    for canvas, pair, places in zip(canvases, pairs, corners, strict=True):
        for digit, (top, left) in zip(digits[pair], places, strict=True):
            patch = canvas[top : top + digit.shape[0], left : left + digit.shape[1]]
            patch += np.minimum(digit, 255 - patch)  # where strokes cross, the sum stops at white
    return canvases


def _pair_up(digits: Array, labels: Array, seed: list[int]) -> tuple[Array, Array]:
    random = np.random.default_rng(seed)
    pairs = random.integers(len(digits), size=(len(digits), 2))
    corners = random.integers(SIDE - np.array(digits.shape[1:]) + 1, size=(len(digits), 2, 2))
    images = cached(
        "double-mnist", digest(digits.data, pairs.data, corners.data), partial(_draw, digits, pairs, corners)
    )
    low, high = np.sort(labels[pairs].astype(np.int64), axis=1).T
    return images, high * (high + 1) // 2 + low


def double_mnist(folder: Path, seed: Annotated[int, Field(ge=0)] = 0) -> Dataset:
    """Two MNIST digits at random places on a 64×64 canvas; 55 classes."""
    single = mnist(folder)
    train = _pair_up(np.asarray(single.images), np.asarray(single.labels), [seed, 0])
    test = _pair_up(np.asarray(single.test_images), np.asarray(single.test_labels), [seed, 1])
    classes = [f"{high}+{low}" for high in range(10) for low in range(high + 1)]
    return Dataset(*train, classes, *test, single.note, standard=True)
