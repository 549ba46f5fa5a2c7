"""Telling classes from quantities, where the targets are numbers."""

from typing import Literal

import numpy as np

from cdrop_cli.data.dataset import Array

TaskKind = Literal["classification", "regression"]
_FEW = 20


def plain_task(targets: Array) -> TaskKind | None:
    """None where they could be either, as ratings and counts could."""
    distinct = np.unique(targets).astype(float)
    if (distinct % 1).any():
        return "regression"
    span = distinct[-1] - distinct[0] + 1
    are_indices = distinct[0] in (0, 1) and span == len(distinct)
    if len(distinct) <= 2 or (are_indices and len(distinct) <= min(_FEW, len(targets) / 2)):
        return "classification"
    if len(distinct) > len(targets) / 2 or (len(distinct) > _FEW and not are_indices):
        return "regression"
    return None
