"""Finding the copies among a data set's examples: the same values, or the same picture saved again."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.dataset import Array, take
from cdrop_cli.data.groups import by_key, joined

# A near copy differs from its original by less than these shares, of
_OF_CLASS = 0.12  # what the closer pairs of its class differ by, and of
_OF_CONTRAST = 0.25  # its own contrast, so that images are not copies merely because they are dark.
_PAIRS = 128
_SIDE = 32
_SKETCH, _NEIGHBOURS = 8, 3
_CHUNK = 2**20
"""Values at a time."""


def _shrunk(images: Array) -> Array:
    """Averaged over blocks, which hides what resizing or compressing a large picture changes."""
    count, height, width, channels = images.shape
    if (block := min(height, width) // _SIDE) < 2:
        return images
    rows, columns = height // block, width // block
    bands = images[:, : rows * block, : columns * block].reshape(count, rows, block, columns, block, channels)
    return np.stack([image.mean(1, dtype=np.float32).mean(2) for image in bands])


def _in_chunks(work: Callable[..., Array], parts: Sequence[Array], *places: Array) -> Array:
    """`work` of the images at each of these places, as rows of floats."""
    size = parts[0][0].size
    starts = range(0, len(places[0]), step := 1 + _CHUNK // size)
    chunks = ([take(parts, index[start : start + step]).reshape(-1, size) for index in places] for start in starts)
    return np.concatenate([work(*(rows.astype(np.float64) for rows in chunk)) for chunk in chunks])


def _distances(first: Array, second: Array) -> Array:
    return np.sqrt(np.square(first - second).mean(1))


def _are_near(limit: float, first: Array, second: Array) -> Array:
    return _distances(first, second) < np.minimum(limit, _OF_CONTRAST * first.std(1))


def _near_copies(parts: Sequence[Array], members: Array, sketches: Array) -> Array:
    """Pairs, 2×M, among one class's distinct images. Only neighbours by their sketches are compared in full."""
    from scipy.spatial import KDTree

    random = np.random.default_rng(0)
    first = random.integers(len(members), size=min(_PAIRS, len(members) ** 2 // 2))
    second = (first + random.integers(1, len(members), len(first))) % len(members)
    limit = _OF_CLASS * float(np.quantile(_in_chunks(_distances, parts, members[first], members[second]), 0.25))
    reach = 1.5 * limit * np.sqrt(_SKETCH * parts[0][0].size)  # a sketch keeps distances only roughly
    _, found = KDTree(sketches).query(sketches, 1 + _NEIGHBOURS, distance_upper_bound=reach)
    rows, columns = np.nonzero((found < len(members)) & (found != np.arange(len(members))[:, None]))
    pairs = members[np.unique(np.sort([rows, found[rows, columns]], axis=0), axis=1)]
    return pairs[:, _in_chunks(partial(_are_near, limit), parts, *pairs)] if pairs.size else pairs


def _exact_copies(parts: Sequence[Array], example: str) -> Array:
    chunks = (chunk for part in parts for chunk in np.array_split(part, 1 + part.size // _CHUNK))
    rows = (row for chunk in chunks for row in np.ascontiguousarray(chunk))
    exact = by_key(np.fromiter((hashlib.sha256(row).digest() for row in rows), "S16"))
    if not exact[: len(parts[0])].any():
        raise InputError(f"all {len(parts[0]):,} {example}s are alike, so there is nothing to learn from them")
    return exact


def _are_coincidences(rows: Array, among: Array) -> Array:
    """Whether columns drawn independently would give each row at least once in `among`."""
    expected, open_cases = np.full(len(rows), float(len(among))), np.arange(len(rows))
    for column in range(rows.shape[1]):
        ordered, values = np.sort(among[:, column]), rows[open_cases, column]
        expected[open_cases] *= (ordered.searchsorted(values, "right") - ordered.searchsorted(values)) / len(among)
        if not len(open_cases := open_cases[expected[open_cases] >= 1]):
            break
    return expected >= 1


def find_repeated_rows(parts: Sequence[Array]) -> Array:
    """The grouping of equal rows. With a few columns of few values, different cases are equal too, and stay apart."""
    parts = [part.reshape(len(part), -1) for part in parts]
    exact = _exact_copies(parts, "row")
    everyone = np.arange(len(exact))
    if len(repeats := np.flatnonzero(exact != everyone)):
        by_chance = repeats[_are_coincidences(take(parts, repeats), parts[0])]
        exact[by_chance] = by_chance
    return exact


def find_copies(parts: Sequence[Array], labels: Array) -> Array:
    """The grouping of copies among the parts, as if they were joined. The first is for training."""
    everyone, exact = np.arange(len(labels)), _exact_copies(parts, "image")
    parts = [_shrunk(images) for images in parts]
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (parts[0][0].size, _SKETCH))
    sketches = _in_chunks(lambda rows: rows @ signs, parts, everyone)
    links = [np.empty((2, 0), np.int64)]
    for members in np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()):
        # A class that is one picture throughout, such as a blank tile, has nothing else to train or test on.
        if len(distinct := np.unique(exact[members])) > 1:
            links += [np.stack([members, exact[members]]), _near_copies(parts, distinct, sketches[distinct])]
    return joined(len(labels), np.concatenate(links, axis=1))
