"""The scripts that cdrop is compared with. They use nothing of cdrop's.

plain: a DataLoader, fp32, and `nn.Dropout` with `.p` set at each step.
tuned: data on the device, bf16 autocast where native, channels_last and a fused optimizer.
compiled: tuned under `torch.compile`, with the rate fixed so that it never compiles again.
"""

import json
import math
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.workloads import EVAL_EVERY, Workload

_CNNS = {"cnn1": ([32, 48], 2, [2048, 1024]), "cnn2": ([96, 128, 256], 3, [2048, 2048])}


def network(model: dict[str, Any], channels: int, side: int) -> nn.Sequential:
    if model["name"] == "mlp":
        maps, window, dense = [], 0, [model["width"]] * model["depth"]
    else:
        maps, window, dense = _CNNS.get(model["name"]) or (model["maps"], 2, [])
    padding = 2 if model["name"] in _CNNS else 0
    activation = nn.ELU if model.get("activation") == "elu" else nn.ReLU
    layers: list[nn.Module] = [nn.Dropout(0.1 if maps else 0.2)]
    for count in maps:
        layers += [nn.Conv2d(channels, count, 5, padding=padding), activation()]
        layers += [nn.MaxPool2d(window, 2, ceil_mode=window == 3), nn.Dropout(0.25)]
        channels, side = count, (side + 2 * padding - 4) // 2
    layers.append(nn.Flatten())
    inputs = channels * side * side
    for units in dense:
        layers += [nn.Linear(inputs, units), *([nn.BatchNorm1d(units, momentum=0.01)] if "batch_norm" in model else [])]
        layers += [activation(), nn.Dropout(0.5)]
        inputs = units
    layers.append(nn.Linear(inputs, 10))
    for layer in layers:
        if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
            nn.init.kaiming_normal_(layer.weight)
            nn.init.zeros_(layer.bias)
    return nn.Sequential(*layers)


@dataclass
class Peer:
    style: str
    workload: Workload
    data: Path
    device: str
    bf16: bool

    def __post_init__(self) -> None:
        arrays, self.tuned = np.load(self.data), self.style != "plain"
        self.splits = {}
        for split in ("train", "test"):
            images = torch.from_numpy(arrays[f"x_{split}"]).permute(0, 3, 1, 2) / 255
            labels = torch.from_numpy(arrays[f"y_{split}"]).long()
            if self.tuned:
                images = images.to(self.device, torch.bfloat16 if self.bf16 else torch.float32)
            self.splits[split] = (images, labels.to(self.device)) if self.tuned else (images.contiguous(), labels)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(torch.device(self.device).type, torch.bfloat16, enabled=self.tuned and self.bf16)

    def _batches(self) -> Iterator[list[Tensor]]:
        images, labels = self.splits["train"]
        size = self.workload.batch_size
        while True:
            if self.tuned:
                order = torch.randperm(len(labels), device=self.device)[: len(labels) // size * size]
                yield from ([images[chosen], labels[chosen]] for chosen in order.split(size))
            else:
                yield from DataLoader(TensorDataset(images, labels), size, shuffle=True, drop_last=True)

    def _optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        name, lr = self.workload.optimizer["name"], self.workload.optimizer["lr"]
        if name == "rmsprop":  # it has no fused form
            return torch.optim.RMSprop(model.parameters(), lr, alpha=0.999, foreach=self.tuned or None)
        if name == "sgd":
            return torch.optim.SGD(model.parameters(), lr, fused=self.tuned or None)
        return torch.optim.Adam(model.parameters(), lr, (0.95, 0.999), fused=self.tuned or None)

    @torch.inference_mode()
    def _accuracy(self, model: nn.Module) -> float:
        images, labels = self.splits["test"]
        # The fastest of the sizes tried: on a CPU, a convolution's activations should stay in the cache.
        size = 128 if self.device == "cpu" and self.workload.model["name"] != "mlp" else 1000
        chunks: Iterable[Any] = zip(images.split(size), labels.split(size), strict=True)
        chunks = chunks if self.tuned else DataLoader(TensorDataset(images, labels), size)
        model.eval()
        with self._autocast():
            hits = sum((model(x.to(self.device)).argmax(1) == y.to(self.device)).sum() for x, y in chunks)
        model.train()
        return 100 * float(hits) / len(labels)

    def train(self, schedule: str, seed: int, warm_up: int = 0) -> dict[str, float]:
        """One run of `none` or `curriculum`. The first `warm_up` steps are extra, and are not timed."""
        torch.manual_seed(seed)
        model = network(self.workload.model, *self.splits["train"][0].shape[1:3]).to(self.device)
        if self.tuned:
            model = model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        rates = {layer: layer.p * (schedule != "none") for layer in model if isinstance(layer, nn.Dropout)}
        for layer, rate in rates.items():
            layer.p = rate
        mode = "reduce-overhead" if self.device.startswith("cuda") else None
        forward = torch.compile(model, mode=mode) if self.style == "compiled" else model
        optimizer, steps, accuracy, began = self._optimizer(model), self.workload.steps, 0.0, 0.0
        for step, (images, labels) in zip(range(-warm_up, steps), self._batches(), strict=False):
            if step == 0:
                next(model.parameters()).sum().item()  # waits for the device
                began = time.perf_counter()
            if self.style != "compiled":
                for layer, rate in rates.items():
                    layer.p = rate * (1 - math.exp(-10 * max(0, step) / steps))
            optimizer.zero_grad()
            with self._autocast():
                loss = F.cross_entropy(forward(images.to(self.device)), labels.to(self.device))
            loss.backward()
            optimizer.step()
            if step >= 0 and ((step + 1) % EVAL_EVERY == 0 or step + 1 == steps):
                accuracy = self._accuracy(model)
        return {"seconds": time.perf_counter() - began, "accuracy": accuracy}


def main() -> None:
    order = json.loads(sys.argv[1])
    torch.backends.cudnn.benchmark = order["style"] != "plain"
    peer = Peer(order["style"], Workload(**order["workload"]), Path(order["data"]), order["device"], order["bf16"])
    print(json.dumps([peer.train(schedule, seed, order["warm_up"]) for schedule, seed in order["runs"]]))


if __name__ == "__main__":
    main()
