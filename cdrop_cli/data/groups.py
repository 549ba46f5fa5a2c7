"""Which examples belong together, and keeping them on one side of a data set's own splits.

A grouping gives each example the index of the first one that it belongs with.
"""

import hashlib
from collections.abc import Sequence

import numpy as np

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.dataset import Array
from cdrop_cli.data.splits import Places


def by_key(keys: Array) -> Array:
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return first[which]


def joined(count: int, links: Array) -> Array:
    """The grouping in which each of these pairs, 2×M, belongs together."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(links.shape[1], bool), tuple(links)), shape=(count, count))
    return by_key(connected_components(graph, directed=False)[1])


def merged(first: Array, second: Array) -> Array:
    if not has_groups(first) or not has_groups(second):
        return np.minimum(first, second)
    return joined(len(first), np.stack([np.tile(np.arange(len(first)), 2), np.concatenate([first, second])]))


def has_groups(grouping: Array) -> bool:
    return len(np.unique(grouping)) < len(grouping)


def find_copies(parts: Sequence[Array], labels: Array) -> Array:
    """The grouping of images with the same pixels."""
    copies = by_key(np.array([hashlib.sha256(image).digest() for images in parts for image in images]))
    if not copies.any():
        raise InputError(f"all {len(copies):,} images are alike, so there is nothing to learn from them")
    # A class that is one picture throughout, such as a blank tile, has nothing else to train or test on.
    pairs = np.unique(labels * len(copies) + copies)
    is_uniform = np.bincount(pairs // len(copies)) == 1
    return np.where(is_uniform[labels], np.arange(len(copies)), copies)


def kept_apart(own: Places, grouping: Array) -> Places:
    """Whatever belongs with a test example leaves the other splits, and with a validation example, training."""
    val = own.val[~np.isin(grouping[own.val], grouping[own.test])]
    train = own.train[~np.isin(grouping[own.train], grouping[np.concatenate([val, own.test])])]
    for name, before, after in (("training", own.train, train), ("validation", own.val, val)):
        if len(before) and not len(after):
            raise InputError(f"every {name} image has a copy, or another of its group, in a held-out split")
    return Places(train, val, own.test)
