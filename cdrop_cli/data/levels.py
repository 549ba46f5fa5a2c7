"""Bringing images of any depth to 8 bits, by a range that is fitted on the training split."""

import numpy as np

from cdrop_cli.data.dataset import Array
from cdrop_cli.objectives.levels import FULL_SCALE, Levels

_USUAL_WHITES = (1, 255, 65_535)
_LEAST_CONTRAST = 1 / 4
"""Of a usual range. Images that fill less of it are stretched."""
_SAMPLE = 2_000
_STRAY_PIXELS, _STRAY_IMAGES = 0.002, 0.02


def _bulk(images: Array) -> tuple[float, float]:
    """The range without the few most extreme images and, beyond 8 bits, without each image's hot or dead pixels."""
    sample = images[:: 1 + len(images) // _SAMPLE]
    values = sample.reshape(len(sample), -1)
    size = values.shape[1]
    stray = 0 if images.dtype == np.uint8 else min(int(np.ceil(_STRAY_PIXELS * size)), (size - 1) // 3)
    ends = [stray, size - 1 - stray]
    lows, highs = np.array([np.partition(row, ends)[ends] for row in values], np.float64).T
    low, high = np.quantile(lows, _STRAY_IMAGES, method="higher"), np.quantile(highs, 1 - _STRAY_IMAGES, method="lower")
    return float(low), float(high)


def fit_levels(images: Array) -> Levels:
    """A usual range if the images fill a fair part of one, and otherwise the range that they do fill."""
    least, most = float(images.min()), float(images.max())
    low, high = _bulk(images)
    if not 0 < high - low < (most - least) * _LEAST_CONTRAST:  # no outliers
        low, high = least, most
    depth, span = images.dtype.name, high - low
    for white in _USUAL_WHITES if depth == "float32" else [FULL_SCALE[depth]]:
        if not span or (low >= 0 and high <= white * 1.0001 and span >= white * _LEAST_CONTRAST):
            return Levels(depth=depth, black=0, white=white, unit=white)
    # With room on either side, outliers still stand out after they are clipped.
    return Levels(depth=depth, black=max(least, low - span), white=min(most, high + span), unit=FULL_SCALE[depth])


def to_bytes(images: Array, levels: Levels) -> Array:
    if levels == Levels():
        return images
    scaled = np.empty(images.shape, np.uint8)
    gain, step = 255 / (levels.white - levels.black), 1 + 2**20 * len(images) // max(1, images.size)
    for start in range(0, len(images), step):
        wide = images[start : start + step].astype(np.float64)
        scaled[start : start + step] = ((wide - levels.black) * gain).clip(0, 255).round()
    return scaled
