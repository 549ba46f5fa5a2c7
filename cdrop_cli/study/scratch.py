"""A script that saves `best.pt` and loads it again may, beside another run of itself, score the other's model."""

import platform
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

_WEIGHTS = {".bin", ".ckpt", ".pt", ".pth", ".tar"}
_TICK_NS = 10_000_000
"""Files are stamped by a clock that can be this far behind."""


def is_older(path: Path, began_ns: int) -> bool:
    """Whether a file is as it was before a run began."""
    return path.is_file() and path.stat().st_ctime_ns < began_ns - _TICK_NS


@dataclass(frozen=True)
class Scratch:
    """The weights files that a run loaded after they had been written in its own time."""

    files: frozenset[Path]
    host: str
    began_ns: int
    ended_ns: int

    @classmethod
    def among(cls, reads: Iterable[Path], began_ns: int) -> "Scratch":
        """Of a run that ends now."""
        files = frozenset(path for path in reads if path.suffix in _WEIGHTS and not is_older(path, began_ns))
        return cls(files, platform.node(), began_ns, time.time_ns())

    def shared_with(self, other: "Scratch") -> Path | None:
        """Only one machine's clock and paths can be compared."""
        overlaps = self.host == other.host and self.began_ns < other.ended_ns and other.began_ns < self.ended_ns
        return min(self.files & other.files, default=None) if overlaps else None
