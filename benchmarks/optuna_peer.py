"""The search that an expert would write: Optuna's TPE with its median pruner, a process a core, on tuned PyTorch.

It uses nothing of cdrop's.
"""

import json
import math
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import torch
from optuna.storages.journal import JournalFileBackend, JournalStorage
from torch import Tensor, nn
from torch.nn import functional as F


@dataclass(frozen=True)
class Training:
    """An MLP of two hidden layers, under Adam on a cosine, with an evaluation after each epoch."""

    width: int
    lr: float
    epochs: int
    batch_size: int = 128


def open_study(journal: Path, seed: int = 0) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(
        storage=JournalStorage(JournalFileBackend(str(journal))),
        sampler=optuna.samplers.TPESampler(seed=seed),
        pruner=optuna.pruners.MedianPruner(),
        study_name="dropout",
        direction="maximize",
        load_if_exists=True,
    )


def _suggest_schedule(trial: optuna.Trial, steps: int) -> dict[str, Any]:
    name = trial.suggest_categorical("schedule", ["constant", "curriculum", "annealed", "switch", "anti"])
    if name in ("curriculum", "anti"):
        low, high = (3, 40) if name == "curriculum" else (1, 10)
        return {"name": name, "gamma": trial.suggest_float(f"{name} speed", low, high, log=True) / steps}
    if name == "annealed":
        return {"name": name, "until": round(steps * trial.suggest_float("until", 0.3, 1.5, log=True))}
    if name == "switch":
        return {"name": name, "at": round(steps * trial.suggest_float("at", 0.05, 0.6, log=True))}
    return {"name": name}


def _strength(schedule: dict[str, Any], step: int) -> float:
    match schedule["name"]:
        case "curriculum":
            return 1 - math.exp(-schedule["gamma"] * step)
        case "anti":
            return math.exp(-schedule["gamma"] * step)
        case "annealed":
            return max(0.0, 1 - step / schedule["until"])
        case "switch":
            return float(step >= schedule["at"])
    return 1.0


class Trainer:
    def __init__(self, training: Training, data: Path, bf16: bool, deadline: float) -> None:
        self.training, self.bf16, self.deadline = training, bf16, deadline
        arrays, dtype = np.load(data), torch.bfloat16 if bf16 else torch.float32
        self.splits: dict[str, tuple[Tensor, Tensor]] = {}
        for split in ("train", "val"):
            inputs = torch.from_numpy(arrays[f"x_{split}"])
            inputs = inputs.flatten(1) / 255 if inputs.dtype == torch.uint8 else inputs
            self.splits[split] = inputs.to(dtype), torch.from_numpy(arrays[f"y_{split}"]).long()

    def _model(self) -> nn.Sequential:
        (inputs, labels), width = self.splits["train"], self.training.width
        sizes = [(inputs.shape[1], width), (width, width), (width, int(labels.max()) + 1)]
        layers = [nn.Linear(*size) for size in sizes]
        for layer in layers:
            nn.init.kaiming_normal_(layer.weight)
            nn.init.zeros_(layer.bias)
        return nn.Sequential(*(part for layer in layers for part in (nn.Dropout(), layer, nn.ReLU())))[:-1]

    def __call__(self, trial: optuna.Trial) -> float:
        """The best validation accuracy."""
        (inputs, labels), size = self.splits["train"], self.training.batch_size
        an_epoch = len(labels) // size
        steps, best = an_epoch * self.training.epochs, 0.0
        retain = {group: trial.suggest_float(group, 0.2, 1.0) for group in ("input", "fc")}
        schedule = _suggest_schedule(trial, steps)
        trial.set_user_attr("pick", {"schedule": schedule, "retain": retain})
        model = self._model()
        drops = dict(zip(model[::3], (retain["input"], retain["fc"], retain["fc"]), strict=True))
        optimizer = torch.optim.Adam(model.parameters(), self.training.lr, fused=True)
        for epoch in range(self.training.epochs):
            batches = torch.randperm(len(labels))[: an_epoch * size].split(size)
            for step, chosen in enumerate(batches, epoch * an_epoch):
                optimizer.param_groups[0]["lr"] = self.training.lr * (1 + math.cos(math.pi * step / steps)) / 2
                for layer, kept in drops.items():
                    layer.p = (1 - kept) * _strength(schedule, step)  # type: ignore[assignment]
                optimizer.zero_grad()
                with torch.autocast("cpu", torch.bfloat16, enabled=self.bf16):
                    loss = F.cross_entropy(model(inputs[chosen]), labels[chosen])
                loss.backward()
                optimizer.step()
            best = max(best, accuracy := self._accuracy(model))
            trial.report(accuracy, epoch)
            if trial.should_prune() or time.time() > self.deadline:
                raise optuna.TrialPruned
        return best

    @torch.no_grad()
    def _accuracy(self, model: nn.Module) -> float:
        inputs, labels = self.splits["val"]
        model.eval()
        with torch.autocast("cpu", torch.bfloat16, enabled=self.bf16):
            answers = torch.cat([model(chunk).argmax(1) for chunk in inputs.split(1000)])
        model.train()
        return 100 * float((answers == labels).float().mean())


def main() -> None:
    order = json.loads(sys.argv[1])
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(order["seed"])
    trainer = Trainer(Training(**order["training"]), Path(order["data"]), order["bf16"], order["deadline"])
    open_study(Path(order["journal"]), order["seed"]).optimize(trainer, timeout=order["deadline"] - time.time())


if __name__ == "__main__":
    main()
