"""The scripts that cdrop is compared with. They use nothing of cdrop's.

plain: a DataLoader, fp32, and `nn.Dropout` with `.p` set at each step.
tuned: data on the device, bf16 autocast where native, channels_last and a fused optimizer.
compiled: tuned under `torch.compile`, with the rate fixed so that it never compiles again.
graphed: on CUDA, the compiled model and fused Adam, with the whole step in one CUDA graph and a compiled evaluation.
"""

import json
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.workloads import CONTEXT, EVAL_EVERY, Workload

STYLES = ("plain", "tuned", "compiled", "graphed")
_CNNS = {"cnn1": ([32, 48], 2, [2048, 1024]), "cnn2": ([96, 128, 256], 3, [2048, 2048])}
_CPU_CHUNKS = {"mlp": 1000, "gpt": 32}
Splits = dict[str, tuple[Tensor, Tensor]]


class _Block(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal, self.looks, self.drop = heads, causal, nn.Dropout(0.1), nn.Dropout(0.1)
        self.norm, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width), nn.Dropout(0.1)
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(self.norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        rate = self.looks.p if self.training else 0.0
        seen = F.scaled_dot_product_attention(query, key, value, dropout_p=rate, is_causal=self.causal)
        x = x + self.drop(self.out(seen.transpose(1, 2).flatten(2)))
        return x + self.mlp(x)


class _Vit(nn.Module):
    """On patches of 4×4 pixels, with torch's fused attention."""

    def __init__(self, channels: int, side: int, depth: int, width: int, heads: int) -> None:
        super().__init__()
        self.embed = nn.Linear(16 * channels, width)
        self.places = nn.Parameter(0.02 * torch.randn((side // 4) ** 2, width))
        self.blocks = nn.Sequential(
            *(_Block(width, heads, 2 * width, False) for _ in range(depth)), nn.LayerNorm(width)
        )
        self.head = nn.Linear(width, 10)

    def forward(self, x: Tensor) -> Tensor:
        patches = x.unflatten(3, (-1, 4)).unflatten(2, (-1, 4)).permute(0, 2, 4, 3, 5, 1).flatten(3).flatten(1, 2)
        return self.head(self.blocks(self.embed(patches) + self.places).mean(1))


class _Gpt(nn.Module):
    """With tied embeddings and torch's fused causal attention."""

    def __init__(self, vocabulary: int, depth: int, width: int, heads: int) -> None:
        super().__init__()
        self.tokens = nn.Parameter(0.02 * torch.randn(vocabulary, width))
        self.places = nn.Parameter(0.02 * torch.randn(CONTEXT, width))
        blocks = (_Block(width, heads, 4 * width, True) for _ in range(depth))
        self.blocks = nn.Sequential(nn.Dropout(0.1), *blocks, nn.LayerNorm(width))
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(self.blocks(F.embedding(x, self.tokens) + self.places), self.tokens)


def network(model: dict[str, Any], channels: int, side: int, classes: int = 10) -> nn.Module:
    if model["name"] == "vit":
        return _Vit(channels, side, model["depth"], model["width"], model["heads"])
    if model["name"] == "mlp":
        maps, window, dense = [], 0, [model["width"]] * model["depth"]
    else:
        maps, window, dense = _CNNS.get(model["name"]) or (model["maps"], 2, [])
    padding = 2 if model["name"] in _CNNS else 0
    activation = nn.ELU if model.get("activation") == "elu" else nn.ReLU
    layers: list[nn.Module] = [nn.Dropout(0.1 if maps else 0.2)]
    for outputs in maps:
        layers += [nn.Conv2d(channels, outputs, 5, padding=padding), activation()]
        layers += [nn.MaxPool2d(window, 2, ceil_mode=window == 3), nn.Dropout(0.25)]
        channels, side = outputs, (side + 2 * padding - 4) // 2
    layers.append(nn.Flatten())
    inputs = channels * side * side
    for units in dense:
        layers += [nn.Linear(inputs, units), *([nn.BatchNorm1d(units, momentum=0.01)] if "batch_norm" in model else [])]
        layers += [activation(), nn.Dropout(0.5)]
        inputs = units
    layers.append(nn.Linear(inputs, classes))
    for layer in layers:
        if isinstance(layer, nn.Linear | nn.Conv2d) and layer.bias is not None:
            nn.init.kaiming_normal_(layer.weight)
            nn.init.zeros_(layer.bias)
    return nn.Sequential(*layers)


def network_for(model: dict[str, Any], inputs: Tensor, classes: int) -> nn.Module:
    if model["name"] == "gpt":
        return _Gpt(classes, model["depth"], model["width"], model["heads"])
    return network(model, inputs.shape[1], inputs.shape[2] if inputs.ndim > 2 else 1, classes)


def _windows(data: Path, device: str) -> tuple[Splits, int]:
    """Views of the text: training windows at every offset, and the last tenth in windows side by side."""
    characters, codes = np.unique(np.fromfile(data, np.uint8), return_inverse=True)
    tokens, splits = torch.from_numpy(codes).to(device), {}
    for split, part, stride in zip(("train", "test"), tokens.split(len(codes) * 9 // 10), (1, CONTEXT), strict=True):
        splits[split] = part[:-1].unfold(0, CONTEXT, stride), part[1:].unfold(0, CONTEXT, stride)
    return splits, len(characters)


def load(data: Path, device: str = "cpu", dtype: torch.dtype = torch.float32) -> tuple[Splits, int]:
    """Each split as a model takes it, and the number of classes."""
    if data.suffix == ".txt":
        return _windows(data, device)
    arrays, splits = np.load(data), {}
    for split in ("train", "test"):
        inputs, labels = torch.from_numpy(arrays[f"x_{split}"]), torch.from_numpy(arrays[f"y_{split}"]).long()
        inputs = inputs.permute(0, 3, 1, 2) / 255 if inputs.ndim == 4 else inputs
        splits[split] = inputs.to(device, dtype), labels.to(device)
    return splits, int(arrays["y_train"].max()) + 1


@dataclass
class Peer:
    style: str
    workload: Workload
    data: Path
    device: str
    bf16: bool

    def __post_init__(self) -> None:
        self.tuned, self.is_text = self.style != "plain", self.data.suffix == ".txt"
        torch.backends.cudnn.benchmark = self.tuned
        if self.tuned:
            self.splits, self.classes = load(self.data, self.device, torch.bfloat16 if self.bf16 else torch.float32)
        else:
            splits, self.classes = load(self.data)
            self.splits = {split: (x if self.is_text else x.contiguous(), y) for split, (x, y) in splits.items()}

    def _autocast(self) -> torch.autocast:
        return torch.autocast(
            torch.device(self.device).type,
            torch.bfloat16,
            enabled=self.tuned and self.bf16,
            cache_enabled=self.style != "graphed",
        )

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
        return torch.optim.Adam(
            model.parameters(), lr, (0.95, 0.999), fused=self.tuned or None, capturable=self.style == "graphed"
        )

    @torch.no_grad()
    def _accuracy(self, model: nn.Module, forward: Callable[[Tensor], Tensor]) -> float:
        """For a text, nats a token."""
        images, labels = self.splits["test"]
        # The fastest of the sizes tried: on a CPU, a convolution's activations should stay in the cache.
        size = 2500 if self.device != "cpu" else _CPU_CHUNKS.get(self.workload.model["name"], 128)
        chunks: Iterable[Any] = zip(images.split(size), labels.split(size), strict=True)
        chunks = chunks if self.tuned else DataLoader(TensorDataset(images, labels), size)
        model.eval()
        with self._autocast():
            total = sum(self._summed_score(forward(x.to(self.device)), y.to(self.device)) for x, y in chunks)
        model.train()
        return float(total) / labels.numel()

    def _summed_score(self, outputs: Tensor, labels: Tensor) -> Tensor:
        if self.is_text:
            return F.cross_entropy(outputs.flatten(0, 1), labels.flatten(), reduction="sum")
        return 100 * (outputs.argmax(1) == labels).sum()

    def _stepper(self, model: nn.Module, forward: Callable[[Tensor], Tensor]) -> Callable[[], None]:
        optimizer = self._optimizer(model)

        def learn(images: Tensor, labels: Tensor) -> None:
            optimizer.zero_grad()
            with self._autocast():
                loss = F.cross_entropy(forward(images.to(self.device)).flatten(0, -2), labels.to(self.device).flatten())
            loss.backward()
            optimizer.step()

        if self.style == "graphed":
            return self._graphed(learn)
        batches = self._batches()
        return lambda: learn(*next(batches))

    def _graphed(self, learn: Callable[[Tensor, Tensor], None]) -> Callable[[], None]:
        (images, labels), size = self.splits["train"], self.workload.batch_size
        order = torch.zeros(len(labels) // size, size, dtype=torch.int64, device=self.device)
        clock, steps = torch.zeros(1, dtype=torch.int64, device=self.device), count()

        def step() -> None:
            chosen = order.index_select(0, clock)[0]
            learn(images[chosen], labels[chosen])
            clock.add_(1)

        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                step()
        with torch.cuda.graph(graph, stream=stream):
            step()

        def replay(captured: object = step) -> None:  # a graph does not keep its tensors alive
            if next(steps) % len(order) == 0:
                order.copy_(torch.randperm(len(labels), device=self.device)[: order.numel()].view_as(order))
                clock.zero_()
            graph.replay()

        return replay

    def train(
        self, schedule: str, seed: int, warm_up: int = 0, when_warm: Callable[[], None] = lambda: None
    ) -> dict[str, float]:
        """One run of `none` or `curriculum`. The first `warm_up` steps are extra, and are not timed."""
        torch.manual_seed(seed)
        model = network_for(self.workload.model, self.splits["train"][0], self.classes).to(self.device)
        if self.tuned:
            model = model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        layers = [layer for layer in model.modules() if isinstance(layer, nn.Dropout)]
        rates = {layer: 0.0 if schedule == "none" else layer.p for layer in layers}
        for layer, rate in rates.items():
            layer.p = rate
        is_compiled, steps, accuracy = self.style in ("compiled", "graphed"), self.workload.steps, 0.0
        mode = "reduce-overhead" if self.style == "compiled" and self.device != "cpu" else None
        forward = torch.compile(model, mode=mode, dynamic=False) if is_compiled else model
        take_step, scoring = self._stepper(model, forward), forward if self.style == "graphed" else model
        for _ in range(warm_up):
            take_step()
        if warm_up and self.device != "cpu":
            self._accuracy(model, scoring)
        when_warm()
        began = time.perf_counter()
        for step in range(steps):
            for layer, rate in () if is_compiled else rates.items():
                layer.p = rate * (1 - math.exp(-10 * step / steps))
            take_step()
            if (step + 1) % EVAL_EVERY == 0 or step + 1 == steps:
                accuracy = self._accuracy(model, scoring)
        return {"seconds": time.perf_counter() - began, "accuracy": accuracy}


def main() -> None:
    order = json.loads(sys.argv[1])
    peer = Peer(order["style"], Workload(**order["workload"]), Path(order["data"]), order["device"], order["bf16"])
    print(json.dumps([peer.train(schedule, seed, order["warm_up"]) for schedule, seed in order["runs"]]))


if __name__ == "__main__":
    main()
