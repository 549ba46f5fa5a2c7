"""Predicting a number for each example: trained by squared error, scored by its root in the target's units."""

from torch import Tensor

from cdrop_cli.objectives.objective import Objective
from cdrop_cli.objectives.score import Score, decimals_for


class Regression(Objective):
    """Targets are stored in their own units. The model's one output is the target, standardized."""

    def __init__(self, mean: float, spread: float, example: str = "row") -> None:
        """`mean` and `spread`, a standard deviation above 0, are those of the training targets."""
        self.mean, self.spread = float(mean), float(spread)
        self.score = Score(
            name="RMSE",
            unit="",
            difference_unit="",
            lower_is_better=True,
            decimals=decimals_for(spread),
            grain=0,
            example=example,
            loss="standardized squared error",
            root=True,
        )

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (1,)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs[..., 0].float() - ((targets - self.mean) / self.spread).float()).square()

    def scores(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.losses(outputs, targets) * self.spread**2

    def predictions(self, outputs: Tensor) -> Tensor:
        """One number for each example, in the target's units."""
        return outputs[..., 0] * self.spread + self.mean
