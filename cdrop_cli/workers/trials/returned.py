"""Checking what a user's function hands back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cdrop_cli.base.errors import InputError, unknown

_EXPECTED = 'return {"val": ..., "test": ...}, each a number or one score an example'
_LARGEST = 1e30
"""Scores are stored as float32."""


@dataclass(frozen=True)
class Returned:
    """Each split's scores. A single number is an array of one."""

    test: NDArray[np.float64]
    val: NDArray[np.float64] | None

    @property
    def not_finite(self) -> str | None:
        """The first split that has such a score."""
        splits = {"val": self.val, "test": self.test}
        return next((name for name, scores in splits.items() if scores is not None and not _is_finite(scores)), None)

    @property
    def grain(self) -> float:
        """The score of a right answer, if each test example is simply right or wrong; else 0."""
        tops = [top for top in (1, 100) if len(self.test) > 1 and np.isin(self.test, (0, top)).all()]
        return tops[0] if tops else 0


def _is_finite(scores: NDArray[np.float64]) -> bool:
    return bool((abs(scores) < _LARGEST).all())


def _plain(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.tolist()
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _scores(name: str, value: Any) -> NDArray[np.float64]:
    try:
        scores = np.asarray(_plain(value))
    except ValueError:
        raise InputError(f"the function's {name} has parts of different lengths; join its batches into one") from None
    if scores.dtype.kind not in "biuf":
        raise InputError(f"the function's {name} is {value!r:.60}; {_EXPECTED}")
    if scores.squeeze().ndim > 1 or not scores.size:
        raise InputError(f"the function's {name} has the shape {scores.shape}; {_EXPECTED}")
    return scores.astype(np.float64).reshape(-1)


def read_returned(value: Any) -> Returned:
    if not isinstance(value, Mapping):
        what = "nothing" if value is None else f"a {type(value).__name__}"
        raise InputError(f"the function returned {what}; {_EXPECTED}")
    for key in value:
        if key not in ("val", "test"):
            raise InputError(f"the function returned an {unknown('key', key, ['val', 'test'])}")
    if value.get("test") is None:
        raise InputError(f"the function returned no test score; {_EXPECTED}")
    return Returned(_scores("test", value["test"]), None if value.get("val") is None else _scores("val", value["val"]))
