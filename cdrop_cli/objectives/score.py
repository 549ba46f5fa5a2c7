"""What a result is measured in. Stored with each run, so that reports need neither torch nor the objective."""

from math import floor, log10
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict

Values = TypeVar("Values", bound=Any)
"""A number, an array or a tensor."""
_DIGITS = 4


def decimals_for(size: float) -> int:
    """As many as show a positive number of this size with four digits."""
    return max(0, _DIGITS - 1 - floor(log10(size)))


class Score(BaseModel):
    """A split's score is the mean of its examples' scores, or the root of that mean."""

    model_config = ConfigDict(frozen=True)

    name: str
    unit: str
    difference_unit: str
    """What a difference between two scores is counted in."""
    lower_is_better: bool
    decimals: int
    grain: float
    """The least by which one example's score can change; 0 if it is continuous."""
    example: str
    """What one example is called."""
    loss: str
    """The name of the loss that training lowers."""
    root: bool = False
    """Examples' scores are squares, and a split's is the root of their mean."""

    @property
    def sign(self) -> int:
        """A score times this is higher where it is better."""
        return -1 if self.lower_is_better else 1

    @property
    def stored_decimals(self) -> int:
        """Well past those shown, but few enough that equal scores tie whatever the order of their sums."""
        return max(6, self.decimals + 4)

    def from_mean(self, mean: Values) -> Values:
        """A split's score, from the mean of its examples' scores."""
        return mean**0.5 if self.root else mean

    def to_mean(self, score: Values) -> Values:
        return score**2 if self.root else score


ACCURACY = Score(
    name="accuracy",
    unit="%",
    difference_unit="points",
    lower_is_better=False,
    decimals=2,
    grain=100,
    example="image",
    loss="cross-entropy",
)
