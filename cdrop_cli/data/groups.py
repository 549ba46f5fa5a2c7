"""Which examples belong together, and keeping them on one side of a data set's own splits.

A grouping gives each example the index of the first one that it belongs with.
"""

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


def _without(grouping: Array, places: Array, *others: Array) -> Array:
    return places[~np.isin(grouping[places], grouping[np.concatenate(others)])]


def kept_apart(own: Places, grouping: Array) -> Places:
    """What belongs with a test example leaves the other splits, and with a validation example, training."""
    return Places(_without(grouping, own.train, own.val, own.test), _without(grouping, own.val, own.test), own.test)


def copies_apart(own: Places, copies: Array) -> Places:
    """As `kept_apart`, except that held-out splits which hold a copy of all of training give it up."""
    if len((apart := kept_apart(own, copies)).train):
        return apart
    test = _without(copies, own.test, own.train)
    if len(own.test) and not len(test):
        raise InputError("every test example has a copy in the training split; set dataset.folds, which pools the two")
    return Places(own.train, _without(copies, own.val, own.train, test), test)


def require_training(
    given: Places, kept: Places, labels: Array, classes: Sequence[str], example: str, shared: str
) -> None:
    """Refuse splits that leave less than half of training, or none of a class, once they share no `shared`."""
    count, lost = len(given.train), len(given.train) - len(kept.train)
    if 2 * lost > count:
        loss = f"{lost:,} of {count:,} training {example}s"
    elif classes and len(emptied := np.setdiff1d(labels[given.train], labels[kept.train])):
        loss = f"every training {example} of class {classes[emptied[0]]!r}"
    else:
        return
    remedy = "set dataset.folds, which pools the training and test splits and divides them anew"
    if len(given.val):  # folds leave a data set's own validation split as it is
        remedy = f"move the validation {example}s into training" + (f" and {remedy}" if len(given.test) else "")
    raise InputError(f"its own splits share {shared}, and keeping those apart would discard {loss}; {remedy}")
