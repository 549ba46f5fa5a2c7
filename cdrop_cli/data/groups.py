"""Which examples belong together, and keeping them on one side of a data set's own splits.

A grouping gives each example the index of the first one that it belongs with.
"""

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


def kept_apart(own: Places, grouping: Array) -> Places:
    """What belongs with a test example leaves the other splits, and with a validation example, training.

    Where that would leave nothing to train on, the held-out examples give way instead.
    """

    def without(places: Array, *others: Array) -> Array:
        return places[~np.isin(grouping[places], grouping[np.concatenate(others)])]

    if len(train := without(own.train, own.val, own.test)):
        return Places(train, without(own.val, own.test), own.test)
    test = without(own.test, own.train)
    if len(own.test) and not len(test):
        raise InputError("every test example has a copy, or another of its group, in the training split")
    return Places(own.train, without(own.val, own.train, test), test)
