"""A lane's evaluations, and the weights worth keeping.

All of it is held in tensors on the device, so recording waits for nothing and a checkpoint takes it whole.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cdrop_cli.data.prepare import Splits
from cdrop_cli.engine.spec import Training
from cdrop_cli.engine.weights import Weights
from cdrop_cli.objectives.metrics import Curves


class History:
    def __init__(self, runs: int, weights: Weights, data: Splits, training: Training) -> None:
        self._weights, self._data, self._training = weights, data, training
        every, steps, device = training.eval_every, training.horizon.steps, training.device
        self._steps = [*range(every, steps, every), steps]
        self._exact = torch.float32 if device.type == "mps" else torch.float64
        self._validates = len(data.val) > 0
        self._score = data.objective.score
        self.measured = {
            name: torch.zeros(2, runs, len(part), device=device)
            for name, part in (("test", data.test), ("val", data.val))
            if len(part)
        }
        """For each split, the latest scores and losses."""
        self.carried = {
            "curves": torch.zeros(
                runs, len(self._steps), 4, dtype=self._exact, device=device
            ),  # loss, test, val, val loss
            "evaluations": torch.zeros(runs, dtype=torch.int64, device=device),
            "diverged_at": torch.zeros(runs, dtype=torch.int64, device=device),
        }
        """What a checkpoint must hold, each with a first axis of runs."""
        self._scores, self._kept = self.measured["test"][0], weights.all  # without validation, the last ones count
        if self._validates:
            self._scores = self.carried["scores"] = self._scores.clone()
            self.carried["best_val"] = torch.full((runs,), -torch.inf, dtype=self._exact, device=device)
        if self._validates and training.keep_weights:
            self._kept = {name: tensor.clone() for name, tensor in weights.all.items()}
            self.carried |= {f"kept.model.{name}": tensor for name, tensor in self._kept.items()}
        self.train_scores: Tensor | None = None

    def is_due(self, step: int) -> bool:
        return step % self._training.eval_every == 0 or step == self._steps[-1]

    def record(self, clock: Tensor, loss_sum: Tensor) -> None:
        """Enter what was just measured, and start a new sum of training losses."""
        every, carried = self._training.eval_every, self.carried
        index = ((clock - 1) // every).clamp(0, len(self._steps) - 1)
        test = self.measured["test"].mean(2, dtype=self._exact)
        val = self.measured["val"].mean(2, dtype=self._exact) if self._validates else torch.zeros_like(test)
        loss, val_score = loss_sum.to(self._exact) / (clock - index * every), self._score.from_mean(val[0])
        row = torch.stack([loss, self._score.from_mean(test[0]), val_score, val[1]], dim=1)
        carried["curves"].index_copy_(1, index, row[:, None])
        loss_sum.zero_()
        if self._validates:
            self._keep_if_best(self._score.sign * val_score.round(decimals=self._score.stored_decimals))
        alive, finite = carried["diverged_at"] == 0, row.isfinite().all(1) & test[1].isfinite()
        _copy_where(alive & ~finite, clock, carried["diverged_at"])
        _copy_where(alive & finite, index + 1, carried["evaluations"])

    def _keep_if_best(self, merit: Tensor) -> None:
        better = merit > self.carried["best_val"]
        _copy_where(better, merit, self.carried["best_val"])
        _copy_where(better, self.measured["test"][0], self._scores)
        if self._kept is not self._weights.all:
            for name, live in self._weights.all.items():
                _copy_where(better, live, self._kept[name])

    def latest(self) -> list[tuple[float, float]]:
        """Each healthy run's training loss and score: on validation if there is one, else on test."""
        counts, diverged = self.carried["evaluations"].tolist(), self.carried["diverged_at"].tolist()
        if not any(counts):
            return []
        rows = self.carried["curves"][:, max(counts) - 1].tolist()
        return [(row[0], row[2 if self._validates else 1]) for row, at in zip(rows, diverged, strict=True) if not at]

    def curves(self, run: int) -> Curves:
        count = int(self.carried["evaluations"][run])
        rows = self.carried["curves"][run, :count].cpu().double()
        loss, test, val, val_loss = rows.T.round(decimals=self._score.stored_decimals).tolist()
        curves = Curves(step=self._steps[:count], loss=loss, test=test)
        own_epoch = len(self._data.train) // self._training.batch_size
        curves.steps_per_epoch = self._training.horizon.steps_per_epoch or own_epoch  # folds share the shortest
        if self._validates:
            curves.val, curves.val_loss = val, val_loss
        if count == len(self._steps):
            curves.recall = self._data.objective.by_class(self.scores(run), self._data.test.labels)
            if self.train_scores is not None:
                curves.train_score = self._score.from_mean(self.train_scores[run].mean(dtype=self._exact).item())
        return curves

    def scores(self, run: int) -> NDArray[np.float32]:
        """On each test example, at the evaluation that the default metric reads."""
        return self._scores[run].cpu().numpy().copy()

    def weights(self, run: int) -> dict[str, Tensor]:
        """The `state_dict` at that evaluation."""
        return self._weights.state_dict(self._kept, run)


def _copy_where(runs: Tensor, values: Tensor, into: Tensor) -> None:
    torch.where(runs.view(-1, *[1] * (into.ndim - 1)), values, into, out=into)
