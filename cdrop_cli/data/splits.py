"""Seeded, stratified splits, folds and label noise. They depend on `split_seed` alone."""

import heapq
from typing import NamedTuple

import numpy as np

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.dataset import Array
from cdrop_cli.recipe.schema import Sampling

DEFAULT_TEST_SIZE = "20%"


class Places(NamedTuple):
    """The sorted indices of each split's examples in the whole data set."""

    train: Array
    val: Array
    test: Array

    @classmethod
    def unsplit(cls, count: int) -> "Places":
        return cls(np.arange(count), np.arange(0), np.arange(0))


class _Units(NamedTuple):
    """What a split never cuts, in random order: the groups or, without any, single examples."""

    sizes: Array
    classes: Array
    """The commonest in each."""
    of_example: Array


def _units(labels: Array, groups: Array | None, pool: Array, seed: list[int]) -> _Units:
    keys = pool if groups is None else groups[pool]
    _, firsts, unit, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    base = labels.max() + 1
    pairs, votes = np.unique(unit * base + labels[pool], return_counts=True)
    ranked = pairs[np.lexsort((-votes, pairs // base))]
    classes = ranked[np.searchsorted(ranked // base, np.arange(len(sizes)))] % base
    # A unit takes its first example's turn, so that copies among some examples do not reshuffle all the others.
    turns = np.argsort(np.random.default_rng(seed).permutation(len(pool)))
    order = np.argsort(turns[firsts])
    return _Units(sizes[order], classes[order], np.argsort(order)[unit])


def _draw(key: str, size: int | str, labels: Array, pool: Array, whole: Array, units: _Units) -> Array:
    """As near to `size` of `pool` as its units allow, each class in proportion. A share is a share of `whole`."""
    sizes, classes = units.sizes, units.classes
    counts = np.bincount(classes, sizes)
    by_class = np.argsort(classes, kind="stable")
    before = np.empty(len(sizes))  # the examples of a unit's class that come before it
    before[by_class] = sizes[by_class].cumsum() - sizes[by_class] - (counts.cumsum() - counts)[classes[by_class]]
    if isinstance(size, str) and size.endswith("/class"):
        wanted = int(size.removesuffix("/class"))
        if wanted > (fewest := np.bincount(labels[pool], minlength=labels.max() + 1)[np.unique(labels[whole])].min()):
            raise InputError(f"dataset.{key}: {size} asked for, but the smallest class has {fewest:,} left")
        return pool[((before == 0) | (before + sizes / 2 < wanted))[units.of_example]]
    count = max(1, round(float(size[:-1]) * len(whole) / 100)) if isinstance(size, str) else size
    if count > len(pool):
        raise InputError(f"dataset.{key}: {count:,} asked for, but there are {len(pool):,} to take them from")
    queue = np.argsort((before + sizes / 2) / counts[classes], kind="stable")
    taken = np.count_nonzero(sizes[queue].cumsum() - sizes[queue] / 2 < count)
    return pool[np.isin(units.of_example, queue[: max(taken, min(count, 1))])]


def _deal(units: _Units, folds: int) -> Array:
    """Each example's fold. Class by class, the largest unit goes to the fold that has least of that class."""
    fold_of = np.empty(len(units.sizes), np.int64)
    loads = [(0, 0, fold) for fold in range(folds)]  # examples of this class, all examples, and the fold
    sizes, classes, current = units.sizes.tolist(), units.classes.tolist(), None
    for unit in np.lexsort((-units.sizes, units.classes)).tolist():
        if classes[unit] != current:
            current, loads = classes[unit], sorted((0, total, fold) for _, total, fold in loads)
        of_class, total, fold = loads[0]
        heapq.heapreplace(loads, (of_class + sizes[unit], total + sizes[unit], fold))
        fold_of[unit] = fold
    return fold_of[units.of_example]


def _around(test: Array, labels: Array, own: Places, sampling: Sampling, groups: Array | None) -> Places:
    """The training and validation splits, from what a test split leaves."""
    seed, train, val = sampling.split_seed, np.setdiff1d(own.train, test), own.val
    if sampling.train_size is not None:
        # Part of a group is still on one side, so this size is met exactly.
        units = _units(labels, None, train, [seed, 1])
        train = _draw("train_size", sampling.train_size, labels, train, own.train, units)
    if sampling.val_size and not len(val):
        val = _draw("val_size", sampling.val_size, labels, train, train, _units(labels, groups, train, [seed, 2]))
        train = np.setdiff1d(train, val)
    if groups is not None and len(test) and not np.isin(labels[test], labels[train]).any():
        raise InputError(
            f"dataset: the examples form {len(np.unique(groups)):,} groups or sets of copies, too few to train and "
            "test on different ones of a class"
        )
    if not len(train) or not len(test):
        raise InputError(f"dataset: these sizes leave no {'test' if len(train) else 'training'} examples")
    return Places(train, val, test)


def split(labels: Array, own: Places | None, sampling: Sampling, groups: Array | None = None) -> Places:
    """One division of a data set, within its `own` splits if it has any."""
    own, seed = own or Places.unsplit(len(labels)), [sampling.split_seed, 0]
    test = own.test
    if not len(test):
        size = DEFAULT_TEST_SIZE if sampling.test_size is None else sampling.test_size
        test = _draw("test_size", size, labels, own.train, own.train, _units(labels, groups, own.train, seed))
    elif sampling.test_size is not None:
        test = _draw("test_size", sampling.test_size, labels, test, test, _units(labels, None, test, seed))
    return _around(test, labels, own, sampling, groups)


def divide(labels: Array, own: Places, sampling: Sampling, groups: Array | None) -> list[Places]:
    """One division for each fold, whose test splits together hold every example of `own.train` once."""
    if sampling.folds is None:
        return [split(labels, own, sampling, groups)]
    units = _units(labels, groups, own.train, [sampling.split_seed, 0])
    if len(units.sizes) < sampling.folds:
        what = "examples" if groups is None else "groups or sets of copies"
        raise InputError(f"dataset.folds: {sampling.folds} folds need as many {what}, but there are {len(units.sizes)}")
    fold_of = _deal(units, sampling.folds)
    return [_around(own.train[fold_of == fold], labels, own, sampling, groups) for fold in range(sampling.folds)]


def with_noise(labels: Array, share: float, classes: int, seed: list[int]) -> Array:
    """The labels with that share of them replaced by a different class."""
    random = np.random.default_rng(seed)
    chosen = random.permutation(len(labels))[: round(share * len(labels))]
    noisy = labels.copy()
    noisy[chosen] = (labels[chosen] + random.integers(1, classes, len(chosen))) % classes
    return noisy
