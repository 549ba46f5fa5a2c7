"""A dropout schedule for the Hugging Face `Trainer`."""

from inspect import currentframe
from math import ceil
from traceback import walk_stack
from typing import Any

from cdrop_cli.base.errors import missing_extra
from cdrop_cli.dropout.callback import LOGGED_AS, SchedulingCallback

try:
    from transformers.trainer_callback import CallbackHandler, TrainerCallback
except ImportError as error:
    raise ImportError(str(missing_extra("The Hugging Face callback", "transformers"))) from error


class DropoutCallback(SchedulingCallback, TrainerCallback):  # type: ignore[misc]
    """Schedules the dropout of the model that is trained. It takes `DropoutScheduler`'s arguments."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        try:
            steps_per_epoch = ceil(len(kwargs["train_dataloader"]) / args.gradient_accumulation_steps)
        except TypeError:  # a stream has no length
            steps_per_epoch = None
        self._begin(kwargs["model"], state.max_steps, steps_per_epoch)
        self._go_first()

    def _go_first(self) -> None:
        """Reporters such as TensorBoard's come before a user's callbacks, and so would not see what this one logs.

        A callback is not told who holds the list, but that is who calls it.
        """
        for frame, _ in walk_stack(currentframe()):
            if isinstance(handler := frame.f_locals.get("self"), CallbackHandler):
                handler.callbacks = sorted(handler.callbacks, key=lambda callback: callback is not self)
                return

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.scheduler:
            self.scheduler.set_step(state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._after_step()

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self.scheduler and "loss" in kwargs["logs"]:
            kwargs["logs"][LOGGED_AS] = state.log_history[-1][LOGGED_AS] = self.scheduler.strength

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._end()
