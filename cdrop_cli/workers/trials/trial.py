"""What a user's function is handed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, SupportsFloat

import torch
from torch import nn

from cdrop_cli.base.errors import InputError
from cdrop_cli.dropout.scheduler import Assignment, DropoutScheduler


@dataclass(frozen=True)
class Trial:
    """One run of a function. Python's, NumPy's and torch's generators have been seeded with `seed`."""

    seed: int
    options: dict[str, Any]
    """The recipe's `function.options`, as this run's cell of the grid has them."""
    device: torch.device
    schedule: Assignment
    """This run's schedule with the recipe's `retain`, for a `DropoutCallback` or a `DropoutScheduler`."""
    _note: Callable[[int, dict[str, float]], None] = field(repr=False)

    def scheduler(
        self,
        model: nn.Module,
        total_steps: float | None = None,
        *,
        steps_per_epoch: int | None = None,
        targets: str | Sequence[str] | None = None,
        retain: dict[str, float] | None = None,
    ) -> DropoutScheduler:
        """Put the model's dropout on this run's schedule. Call its `step()` after each optimizer step."""
        return DropoutScheduler(
            model, self.schedule, total_steps, steps_per_epoch=steps_per_epoch, targets=targets, retain=retain
        )

    def log(self, step: int, **values: SupportsFloat | None) -> None:
        """Add a point to the run's curves. Progress and figures show `loss`, `val`, `val_loss` and `test`."""
        numbers = {}
        for name, value in {"step": step, **values}.items():
            try:
                if value is not None:
                    numbers[name] = float(value.detach() if isinstance(value, torch.Tensor) else value)
            except (TypeError, ValueError, RuntimeError):
                raise InputError(f"trial.log: {name} must be one number, not {value!r:.60}") from None
        self._note(int(numbers.pop("step")), numbers)
