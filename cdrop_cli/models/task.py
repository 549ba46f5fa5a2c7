"""What a model factory is told about its job."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Task:
    shape: tuple[int, ...]
    """Channels, height and width of one input."""
    classes: int
    retain: Mapping[str, float] = field(default_factory=dict)
    """The recipe's `retain`: only the groups that it names."""
