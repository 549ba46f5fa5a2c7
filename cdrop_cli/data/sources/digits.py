"""The small set of digits that comes with scikit-learn."""

import string
from pathlib import Path

import numpy as np

from cdrop_cli.data.cache import cached
from cdrop_cli.data.dataset import Array, Dataset


def _table() -> Array:
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    return np.column_stack([np.rint(pixels * 255 / 16), labels]).astype(np.uint8)


def digits(folder: Path) -> Dataset:
    """1,797 handwritten digits, 8×8 (Alpaydin and Kaynak); needs no download."""
    table = cached("digits", None, _table)  # importing scikit-learn takes a second in every worker
    return Dataset(table[:, :64].reshape(-1, 8, 8), table[:, 64], list(string.digits), standard=True)
