"""A lower bound on a step: its arithmetic and its optimizer's memory traffic, at this machine's measured ceilings."""

import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.peer import load, network_for
from benchmarks.workloads import EVAL_EVERY, Workload

# Read and written for each parameter: the weight and the moments in fp32, the gradient and the working copy in bf16.
_BYTES = {"adam": 28, "rmsprop": 20, "sgd": 12}


def best_seconds(work: Callable[[], Tensor], repeats: int = 8) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = work()
        result[(0,) * result.ndim].item()  # waits for the device
        times.append(time.perf_counter() - began)
    return min(times)


@cache
def ceilings(device: str, bf16: bool) -> tuple[float, float]:
    """FLOP/s, the better of a large matrix product and a large convolution; and bytes/s of an in-place update."""
    dtype, scale = torch.bfloat16 if bf16 else torch.float32, 1 if device == "cpu" else 4
    matrix = torch.randn(2048 * scale, 2048 * scale, device=device).to(dtype)
    images, kernel = (
        torch.randn(shape, device=device).to(dtype, memory_format=torch.channels_last)
        for shape in [(32 * scale**2, 128, 16, 16), (256, 128, 5, 5)]
    )
    products = 2 * len(matrix) ** 3 / best_seconds(lambda: matrix @ matrix)
    convolutions = 2 * kernel.numel() * len(images) * 12 * 12 / best_seconds(lambda: F.conv2d(images, kernel))
    block = torch.zeros(scale << 25, device=device)
    return max(products, convolutions), 2 * block.nbytes / best_seconds(lambda: block.add_(1))


def floor_ms(workload: Workload, data: Path, device: str, bf16: bool) -> float:
    splits, classes = load(data)
    test_inputs, _ = splits["test"]
    model = network_for(workload.model, test_inputs, classes)
    with FlopCounterMode(display=False) as counter:
        loss = model(test_inputs[:2]).sum()
        forward = counter.get_total_flops() / 2
        loss.backward()
    training = counter.get_total_flops() / 2 * workload.batch_size
    evaluation = forward * len(test_inputs) / min(EVAL_EVERY, workload.steps)
    traffic = _BYTES[workload.optimizer["name"]] * sum(parameter.numel() for parameter in model.parameters())
    flops, bandwidth = ceilings(device, bf16)
    return 1000 * ((training + evaluation) / flops + traffic / bandwidth)
