"""A run's score on each test example, at the evaluation that its default metric reads."""

import io
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class ExampleScores:
    example: NDArray[np.int32]
    """Each one's place in the data set that `DataFacts.source` names, before any split was drawn."""
    score: NDArray[np.float32]
    group: NDArray[np.int32] | None = None
    """Examples with the same number belong together and count as one. None if each stands alone."""

    def to_bytes(self) -> bytes:
        content = io.BytesIO()
        np.savez_compressed(content, **{name: array for name, array in vars(self).items() if array is not None})
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "ExampleScores":
        with np.load(io.BytesIO(content)) as arrays:
            return cls(**arrays)
