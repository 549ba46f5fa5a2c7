"""How long packs will take, from a few timed steps."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import ceil

import numpy as np
import torch

from cdrop_cli.engine.fast.speeding import capture
from cdrop_cli.engine.machine import settled_on
from cdrop_cli.study.packing import PackPlan
from cdrop_cli.workers.assembly import assemble
from cdrop_cli.workers.environment import Environment

_SAMPLE_SECONDS = 0.2
_SAMPLE_EXAMPLES = 512


def _seconds_each(work: Callable[[], object], wait: Callable[[], object]) -> float:
    work(), wait()
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < _SAMPLE_SECONDS:
        work(), wait()
        count += 1
    return elapsed / count


def _time_pack(plan: PackPlan, environment: Environment, device: str) -> float:
    run = plan.runs[0]
    registry, splits = environment.materials(run)
    sample = splits.test[np.arange(min(_SAMPLE_EXAMPLES, len(splits.test)))]
    capture(pack := assemble(plan, registry, replace(splits, test=sample, val=sample[np.arange(0)]), device))
    lanes = pack.lanes
    step = _seconds_each(lanes[0].routine.step, lanes[0].wait)
    example = _seconds_each(lanes[0].routine.evaluate, lanes[0].wait) / len(sample)
    examples = ceil(run.horizon.steps / run.eval_every) * (run.data.test + run.data.val)
    return len(lanes) * (run.horizon.steps * step + examples * example)


def estimate_seconds(packs: Sequence[PackPlan], environment: Environment, device: str, width: int) -> float | None:
    """The time until the last of `width` workers is done, if every pack starts at step 0. None for a function."""
    if any(pack.runs[0].settings.function for pack in packs):
        return None
    timed: dict[tuple[str, int], float] = {}
    busy = [0.0] * width
    for pack in packs:
        if (kind := (pack.runs[0].shape, len(pack.runs))) not in timed:
            with settled_on(torch.device(device), pack.threads):
                timed[kind] = _time_pack(pack, environment, device)
        busy[busy.index(min(busy))] += timed[kind]
    return max(busy, default=0.0)
