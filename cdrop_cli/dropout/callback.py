"""What the callbacks for Lightning and Hugging Face have in common."""

import warnings
from typing import Any

from torch import nn

from cdrop_cli.dropout.scheduler import DropoutScheduler, ScheduleLike
from cdrop_cli.dropout.sites import some_of

LOGGED_AS = "dropout_strength"


class SchedulingCallback:
    """Takes `DropoutScheduler`'s arguments, and the run's length from the trainer unless `total_steps` is given.

    It has no state: the rates follow the trainer's progress, which a checkpoint restores.
    """

    def __init__(self, schedule: ScheduleLike = "curriculum", total_steps: int | None = None, **options: Any) -> None:
        self._schedule, self._total_steps, self._options = schedule, total_steps, options
        self.scheduler: DropoutScheduler | None = None
        self._has_shown = False

    def _begin(self, model: nn.Module, total_steps: float, steps_per_epoch: int | None) -> None:
        options = {"steps_per_epoch": steps_per_epoch, **self._options}
        self.scheduler = DropoutScheduler(model, self._schedule, self._total_steps or total_steps, **options)
        self._has_shown = False

    def _after_step(self) -> None:
        if self.scheduler:
            self.scheduler.check_step()
            if not self._has_shown and (others := self.scheduler.not_covered):
                warnings.warn(f"No schedule reaches {some_of(others)}", stacklevel=2)
            self._has_shown = True

    def _end(self) -> None:
        if self.scheduler:
            self.scheduler.remove()
