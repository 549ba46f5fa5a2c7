"""A pack's evaluations, and the weights worth keeping. All of it is held in tensors, so a checkpoint takes it whole."""

import numpy as np
import torch
from torch import Tensor

from cdrop_cli.data.prepare import Splits
from cdrop_cli.engine.pack import Pack
from cdrop_cli.metrics import Curves


class History:
    def __init__(self, pack: Pack, data: Splits, every: int, keep_weights: bool) -> None:
        self._pack, self._data, self._every = pack, data, every
        runs, steps = len(pack.members), pack.training.horizon.steps
        self._steps = [*range(every, steps, every), steps]
        self._curves = torch.zeros(runs, len(self._steps), 4, dtype=torch.float64)  # loss, test, val, val loss
        self._best_val = torch.full((runs,), -1.0, dtype=torch.float64)
        self._hits = torch.zeros(runs, len(data.classes))
        self._evaluations = torch.zeros(runs, dtype=torch.int64)
        self.diverged_at = torch.zeros(runs, dtype=torch.int64)
        self._train_accuracy: list[float] = []
        self._kept = [pack.weights.of_run(run) for run in range(runs)]
        self._keeps_best = keep_weights and len(data.val) > 0
        if self._keeps_best:
            self._kept = [{name: tensor.clone() for name, tensor in live.items()} for live in self._kept]

    @property
    def is_due(self) -> bool:
        return self._pack.steps_done % self._every == 0 or self._pack.steps_done == self._steps[-1]

    def evaluate(self) -> None:
        pack, data = self._pack, self._data
        index = (pack.steps_done - 1) // self._every
        row = self._curves[:, index]
        row[:, 0] = pack.loss_sum.cpu() / (pack.steps_done - index * self._every)
        pack.loss_sum.zero_()
        hits, test_loss = pack.evaluate("test")
        row[:, 1] = _percent(hits, len(data.test))
        chosen = torch.ones(len(row), dtype=torch.bool)  # without a validation split, the last evaluation counts
        if len(data.val):
            val_hits, val_loss = pack.evaluate("val")
            row[:, 2], row[:, 3] = _percent(val_hits, len(data.val)), val_loss / len(data.val)
            chosen = row[:, 2] > self._best_val
            self._best_val[chosen] = row[chosen, 2]
        self._hits[chosen] = hits[chosen]
        for run in chosen.nonzero().flatten().tolist() if self._keeps_best else ():
            for name, live in pack.weights.of_run(run).items():
                self._kept[run][name].copy_(live)

        alive = self.diverged_at == 0
        finite = row.isfinite().all(1) & test_loss.isfinite()
        self.diverged_at[alive & ~finite] = pack.steps_done
        self._evaluations[alive & finite] = index + 1
        if pack.steps_done == self._steps[-1] and len(data.val):
            self._train_accuracy = _percent(pack.evaluate("train")[0], len(data.train)).tolist()

    def latest(self) -> tuple[float, float] | None:
        """The healthy runs' mean training loss and accuracy: on validation if there is one, else on test."""
        healthy = (self.diverged_at == 0) & (self._evaluations > 0)
        if not healthy.any():
            return None
        mean = self._curves[healthy, self._evaluations[healthy] - 1].mean(0).tolist()
        return mean[0], mean[2 if len(self._data.val) else 1]

    def curves(self, run: int) -> Curves:
        count = int(self._evaluations[run])
        loss, test, val, val_loss = self._curves[run, :count].T.round(decimals=6).tolist()
        totals = np.bincount(self._data.test.labels, minlength=len(self._data.classes)).tolist()
        recall = [
            100 * hit / total if total else None for hit, total in zip(self._hits[run].tolist(), totals, strict=True)
        ]
        finished = count == len(self._steps)
        return Curves(
            step=self._steps[:count],
            loss=loss,
            test=test,
            val=val if len(self._data.val) else [],
            val_loss=val_loss if len(self._data.val) else [],
            steps_per_epoch=len(self._data.train) // self._pack.training.batch_size,
            train_accuracy=self._train_accuracy[run] if finished and self._train_accuracy else None,
            recall=recall if finished else [],
        )

    def weights(self, run: int) -> dict[str, Tensor]:
        """The `state_dict` that the default metric refers to."""
        return self._pack.weights.state_dict(self._kept[run])

    def of_run(self, run: int) -> dict[str, Tensor]:
        """Live views of everything needed to resume one run, the pack's part included."""
        own = {
            "curves": self._curves,
            "best_val": self._best_val,
            "hits": self._hits,
            "evaluations": self._evaluations,
            "diverged_at": self.diverged_at,
        }
        kept = {f"kept.{name}": tensor for name, tensor in self._kept[run].items()} if self._keeps_best else {}
        return self._pack.of_run(run) | kept | {name: rows[run] for name, rows in own.items()}


def _percent(hits: Tensor, total: int) -> Tensor:
    return 100 * hits.double().sum(1) / total
