"""What a model factory is told about its job."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from cdrop_cli.base.errors import InputError


@dataclass(frozen=True)
class Task:
    shape: tuple[int, ...]
    """Of one input: an image's channels, height and width; a row's numbers, 1 and 1; or a text's context alone."""
    classes: int
    """How many outputs the model has: one for each class or possible next token, or 1 for a regression."""
    retain: Mapping[str, float] = field(default_factory=dict)
    """The recipe's `retain`: only the groups that it names."""
    vocabulary: int = 0
    """Where the inputs are tokens, how many different ones there are."""

    def image_shape(self) -> tuple[int, int, int]:
        """For a model that takes nothing but channels × height × width."""
        if self.vocabulary:
            raise InputError("this model takes images or rows, and cannot read text; use model gpt")
        channels, height, width = self.shape
        return channels, height, width
