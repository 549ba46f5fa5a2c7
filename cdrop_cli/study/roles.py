"""The place that a request's runs take in a report."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cdrop_cli.recipe.expand import Request
from cdrop_cli.recipe.grid import grid_name
from cdrop_cli.store.records import Role, sampled


def role_of(
    request: Request, row: dict[str, Any], derived: list[str], strength: NDArray[np.float32], **particulars: Any
) -> Role:
    """`particulars` are the fields that the engine and a function fill each in its own way."""
    return Role(
        recipe=request.recipe.name,
        settings=row,
        derived=derived,
        grid=grid_name(request.recipe.name, list(request.cell), row, derived),
        cell=request.cell,
        schedule=request.label,
        strengths=sampled(strength),
        mean_strength=float(strength.mean(dtype=np.float64)),
        metrics=list(request.metrics),
        **particulars,
    )
