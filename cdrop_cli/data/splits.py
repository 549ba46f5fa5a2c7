"""Seeded, stratified splits and label noise. They depend on `split_seed` alone."""

import numpy as np

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.dataset import Array
from cdrop_cli.recipe.schema import Sampling

DEFAULT_TEST_SIZE = "20%"


def _draw(key: str, size: int | str, labels: Array, pool: Array, total: int, seed: list[int]) -> Array:
    """`size` of the indices in `pool`, each class in proportion. A share is a share of `total`."""
    shuffled = np.random.default_rng(seed).permutation(pool)
    classes = labels[shuffled]
    counts = np.bincount(classes)
    rank = np.empty(len(pool), np.int64)  # of each image within its class
    rank[np.argsort(classes, kind="stable")] = np.arange(len(pool)) - np.repeat(counts.cumsum() - counts, counts)
    if isinstance(size, str) and size.endswith("/class"):
        wanted = int(size.removesuffix("/class"))
        if wanted > (fewest := np.bincount(classes, minlength=labels.max() + 1)[np.unique(labels)].min()):
            raise InputError(f"dataset.{key}: {size} asked for, but the smallest class has {fewest:,} images left")
        return np.sort(shuffled[rank < wanted])
    count = max(1, round(float(size[:-1]) * total / 100)) if isinstance(size, str) else size
    if count > len(pool):
        raise InputError(f"dataset.{key}: {count:,} images asked for, but there are {len(pool):,} to take them from")
    return np.sort(shuffled[np.argsort((rank + 0.5) / counts[classes], kind="stable")[:count]])


def split(labels: Array, test_labels: Array | None, sampling: Sampling) -> tuple[Array, Array, Array]:
    """Indices of the training, validation and test images. Without `test_labels`, all three index `labels`."""
    seed = sampling.split_seed
    train = np.arange(len(labels))
    if test_labels is None:
        size = DEFAULT_TEST_SIZE if sampling.test_size is None else sampling.test_size
        test = _draw("test_size", size, labels, train, len(labels), [seed, 0])
        train = np.setdiff1d(train, test)
    else:
        test = np.arange(len(test_labels))
        if sampling.test_size is not None:
            test = _draw("test_size", sampling.test_size, test_labels, test, len(test), [seed, 0])
    if sampling.train_size is not None:
        train = _draw("train_size", sampling.train_size, labels, train, len(labels), [seed, 1])
    val = _draw("val_size", sampling.val_size or 0, labels, train, len(train), [seed, 2])
    train = np.setdiff1d(train, val)
    if not len(train) or not len(test):
        raise InputError(f"dataset: these sizes leave no {'test' if len(train) else 'training'} images")
    return train, val, test


def with_noise(labels: Array, share: float, classes: int, seed: list[int]) -> Array:
    """The labels with that share of them replaced by a different class."""
    random = np.random.default_rng(seed)
    chosen = random.permutation(len(labels))[: round(share * len(labels))]
    noisy = labels.copy()
    noisy[chosen] = (labels[chosen] + random.integers(1, classes, len(chosen))) % classes
    return noisy
