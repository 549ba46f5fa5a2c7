"""Comparing a faster way of running lanes with the way that they run now.

Two right steps differ by rounding, and how much depends on the model: in bf16, a unit that tips over zero or a tie in
a pooling window moves a gradient by several percent. So the present step is taken twice, the second time from weights
nudged by one rounding error, and the faster one may stray a few times as far as that does.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor

from cdrop_cli.engine.lane import Lane, Routine

Effect = dict[str, dict[str, Tensor]]
"""What one evaluation and one step give, by kind and name, each as runs × values."""

_SETTLING_STEPS = 4  # Adam's first step is the gradient's sign, which no tolerance fits
_NUDGES = {torch.bfloat16: 2**-8, torch.float32: 2**-11}  # on a GPU, fp32 convolutions keep 10 bits
_TIMES_THE_NOISE = 3
_SLACK = 0.02


class Disagreement(Exception):
    pass


def _values(lane: Lane) -> Effect:
    return {
        kind: {name: tensor.float().reshape(len(tensor), -1) for name, tensor in tensors.items() if tensor.numel()}
        for kind, tensors in lane.learnt().items()
    }


def _effects(lanes: Sequence[Lane]) -> list[Effect]:
    """The lanes are all set going before any is waited for."""
    effects = [
        {kind: {name: -each for name, each in own.items()} for kind, own in _values(lane).items()} for lane in lanes
    ]
    for lane, effect in zip(lanes, effects, strict=True):
        effect["loss"]["sum"].zero_()  # an evaluation starts the sum again
        lane.wait()
    for work in ("evaluate", "step"):
        for lane in lanes:
            with lane.on_its_stream():
                getattr(lane.routine, work)()
    for lane, effect in zip(lanes, effects, strict=True):
        lane.wait()
        for kind, tensors in _values(lane).items():
            for name, after in tensors.items():
                effect[kind][name] += after
        losses = {split: measured[1] for split, measured in lane.history.measured.items()}
        effect["evaluation"] = {split: each - each.mean(1, keepdim=True) for split, each in losses.items()}
    return effects


def _nudge(lane: Lane) -> None:
    generator = torch.Generator(lane.training.device).manual_seed(0)
    size = _NUDGES[lane.training.dtype]
    for master in lane.weights.masters.values():
        master.mul_(torch.empty_like(master).uniform_(1 - size, 1 + size, generator=generator))
    lane.seek(lane.steps_done)


def _norms(tensors: dict[str, Tensor], less: dict[str, Tensor] | None = None) -> Tensor:
    """Tensors × runs."""
    return torch.stack([(each - less[name] if less else each).norm(dim=1) for name, each in tensors.items()]).cpu()


def excess(found: Effect, expected: Effect, noise: dict[str, Tensor]) -> dict[str, float]:
    """For each kind, the largest error as a share of what is allowed. A run that is diverging has no say."""
    healthy, shares = torch.cat(list(noise.values())).isfinite().all(0), dict[str, float]()
    if not healthy.any():
        return shares
    for kind in noise:
        wanted, own_noise = expected[kind], noise[kind][:, healthy]
        size, error = _norms(wanted)[:, healthy], _norms(found[kind], wanted)[:, healthy].nan_to_num(torch.inf)
        # A small tensor's noise is a poor estimate, and a tiny gradient is all noise, so each borrows from its kind.
        counts = torch.tensor([[each.shape[1]] for each in wanted.values()])
        scale = size.maximum(size.norm(dim=0) * (counts / counts.sum()).sqrt())
        relative_noise = (own_noise.norm(dim=0) / size.norm(dim=0)).nan_to_num(0).max()
        allowed = _TIMES_THE_NOISE * own_noise.maximum(relative_noise * scale) + _SLACK * scale
        shares[kind] = float((error / allowed.clamp(min=1e-12)).max())
    return shares


@contextmanager
def _running(lanes: Sequence[Lane], routines: Sequence[Routine], concurrent: bool) -> Iterator[None]:
    before = [(lane.routine, lane.concurrent) for lane in lanes]
    try:
        for lane, routine in zip(lanes, routines, strict=True):
            lane.routine, lane.concurrent = routine, concurrent
        yield
    finally:
        for lane, (routine, was_concurrent) in zip(lanes, before, strict=True):
            lane.routine, lane.concurrent = routine, was_concurrent


def _reference(lane: Lane) -> tuple[Effect, dict[str, Tensor]]:
    """Bring the lane to the middle of its run, where schedules drop and rates are up. Returns the effect and noise."""
    lane.seek(lane.training.horizon.steps // 2)
    for _ in range(_SETTLING_STEPS):
        lane.take_step()
    restore = lane.snapshot()
    (expected,) = _effects([lane])
    restore()
    _nudge(lane)
    (nudged,) = _effects([lane])
    restore()
    return expected, {kind: _norms(nudged[kind], wanted) for kind, wanted in expected.items() if wanted}


def require_agreement(lanes: Sequence[Lane], routines: Sequence[Routine], concurrent: bool) -> float:
    """Raise unless these routines do what the lanes' own do, one lane at a time. Returns the largest `excess`."""
    with ExitStack() as stack:
        for lane in lanes:
            stack.enter_context(lane.leaving_no_trace())
        with _running(lanes, [lane.routine for lane in lanes], concurrent=False):
            references = [_reference(lane) for lane in lanes]
        with _running(lanes, routines, concurrent):
            effects = _effects(lanes)
        shares: list[float] = []
        for lane, found, reference in zip(lanes, effects, references, strict=True):
            for kind, share in excess(found, *reference).items():
                if not share <= 1:
                    raise Disagreement(f"they differ in the {kind}")
                shares.append(share)
            _require_bookkeeping(lane)
    if not shares:
        raise Disagreement("no run has finite values to compare")
    return max(shares)


def _require_bookkeeping(lane: Lane) -> None:
    if int(lane.state.clock) != lane.steps_done + 1:
        raise Disagreement("they differ in the count of steps")
    for name, working in lane.weights.narrow.items():
        if not torch.allclose(working, lane.weights.masters[name].to(working.dtype), 0, 0, equal_nan=True):
            raise Disagreement("they differ in the working weights")
