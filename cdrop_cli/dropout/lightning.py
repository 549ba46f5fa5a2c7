"""A dropout schedule for Lightning's `Trainer`."""

from math import ceil, isfinite
from typing import Any

from cdrop_cli.base.errors import missing_extra
from cdrop_cli.dropout.callback import LOGGED_AS, SchedulingCallback

try:
    from lightning.pytorch import Callback, LightningModule, Trainer
except ImportError as error:
    raise ImportError(str(missing_extra("The Lightning callback", "lightning"))) from error


class DropoutCallback(SchedulingCallback, Callback):
    """Schedules the dropout of the module that is fitted. It takes `DropoutScheduler`'s arguments."""

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._accumulation = trainer.accumulate_grad_batches
        self._begin(pl_module, self._total_steps or trainer.estimated_stepping_batches, self._steps_per_epoch(trainer))

    def _steps_per_epoch(self, trainer: Trainer) -> int | None:
        batches = trainer.num_training_batches
        return ceil(batches / self._accumulation) if isfinite(batches) else None

    def _share_done(self, trainer: Trainer, batch: int) -> float:
        """By the nearer of the trainer's limits. How often optimizers step in an epoch is not known beforehand."""
        shares = [trainer.global_step / trainer.max_steps] if trainer.max_steps > 0 else []
        if (epochs := trainer.max_epochs or 0) > 0 and (steps := self._steps_per_epoch(trainer)):
            shares.append((trainer.current_epoch + batch // self._accumulation / steps) / epochs)
        return max(shares)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if not self.scheduler:
            return
        if self._total_steps:  # global_step counts the steps of every optimizer
            self.scheduler.set_step(trainer.global_step // max(1, len(trainer.optimizers)))
        else:
            self.scheduler.set_step(round(self._share_done(trainer, batch_idx) * self.scheduler.horizon.steps))
        if trainer.loggers:
            pl_module.log(LOGGED_AS, self.scheduler.strength, batch_size=1)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._after_step()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._end()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._end()
