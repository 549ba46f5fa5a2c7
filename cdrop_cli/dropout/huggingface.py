"""A dropout schedule for the Hugging Face `Trainer`."""

from math import ceil
from typing import Any

from cdrop_cli.base.errors import missing_extra
from cdrop_cli.dropout.scheduler import DropoutScheduler, ScheduleLike

try:
    from transformers import TrainerCallback
except ImportError as error:
    raise ImportError(str(missing_extra("The Hugging Face callback", "transformers"))) from error


class DropoutCallback(TrainerCallback):  # type: ignore[misc]
    """Takes `DropoutScheduler`'s arguments, and the run's length from the trainer unless `total_steps` is given.

    It has no state: the rates follow the trainer's count of optimizer steps, which a checkpoint restores.
    """

    def __init__(self, schedule: ScheduleLike = "curriculum", total_steps: int | None = None, **options: Any) -> None:
        self._schedule, self._total_steps, self._options = schedule, total_steps, options
        self.scheduler: DropoutScheduler | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.on_train_end(args, state, control)  # an interrupted run never reached its end
        try:
            steps_per_epoch = ceil(len(kwargs["train_dataloader"]) / args.gradient_accumulation_steps)
        except TypeError:  # a stream has no length
            steps_per_epoch = None
        options = {"steps_per_epoch": steps_per_epoch, **self._options}
        total_steps = self._total_steps or state.max_steps
        self.scheduler = DropoutScheduler(kwargs["model"], self._schedule, total_steps, **options)

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.scheduler:
            self.scheduler.set_step(state.global_step)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.scheduler:
            self.scheduler.remove()
