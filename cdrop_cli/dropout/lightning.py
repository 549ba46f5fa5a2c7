"""A dropout schedule for Lightning's `Trainer`."""

from math import ceil, isfinite
from typing import Any

from cdrop_cli.base.errors import missing_extra
from cdrop_cli.dropout.scheduler import DropoutScheduler, ScheduleLike

try:
    from lightning.pytorch import Callback, LightningModule, Trainer
except ImportError as error:
    raise ImportError(str(missing_extra("The Lightning callback", "lightning"))) from error


class DropoutCallback(Callback):
    """Takes `DropoutScheduler`'s arguments, and the run's length from the trainer unless `total_steps` is given.

    It has no state: the rates follow the trainer's count of optimizer steps, which a checkpoint restores.
    """

    def __init__(self, schedule: ScheduleLike = "curriculum", total_steps: int | None = None, **options: Any) -> None:
        self._schedule, self._total_steps, self._options = schedule, total_steps, options
        self.scheduler: DropoutScheduler | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        batches = trainer.num_training_batches / trainer.accumulate_grad_batches
        options = {"steps_per_epoch": ceil(batches) if isfinite(batches) else None, **self._options}
        total_steps = self._total_steps or trainer.estimated_stepping_batches
        self.scheduler = DropoutScheduler(pl_module, self._schedule, total_steps, **options)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self.scheduler:
            self.scheduler.warn_if_evaluating()
            # global_step counts the steps of every optimizer.
            self.scheduler.set_step(trainer.global_step // max(1, len(trainer.optimizers)))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.scheduler:
            self.scheduler.remove()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.on_train_end(trainer, pl_module)
