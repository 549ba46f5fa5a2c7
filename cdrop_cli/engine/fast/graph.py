"""Capturing a lane's step and its evaluation as CUDA graphs."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch

from cdrop_cli.engine.lane import Lane, Routine


@dataclass(frozen=True)
class _Replay:
    graph: torch.cuda.CUDAGraph
    work: Callable[[], None]
    """A graph does not keep its tensors and kernels alive."""

    def __call__(self) -> None:
        self.graph.replay()


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """A step that reads a value cannot be captured, and a capture that fails can leave CUDA's allocator stuck in it."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


def _capture(lane: Lane, work: Callable[[], None], pool: object) -> _Replay:
    lane.graphs.append(graph := torch.cuda.CUDAGraph())
    graph.capture_begin(pool, capture_error_mode="thread_local")  # type: ignore[arg-type]
    try:
        work()
    finally:
        graph.capture_end()
    return _Replay(graph, work)


def captured(lane: Lane, routine: Routine) -> Routine:
    """The routine as replays. It must be given a lane's own stream: cuBLAS has one workspace for each."""
    with lane.leaving_no_trace(), torch.cuda.stream(lane.stream):
        routine.step()  # libraries choose their kernels at the first call, which cannot be captured
        routine.evaluate()
        with _refusing_to_wait():
            routine.step()
        lane.wait()
        torch.cuda.empty_cache()
        pool = torch.cuda.graph_pool_handle()  # the two never run at once
        step, evaluate = _capture(lane, routine.step, pool), _capture(lane, routine.evaluate, pool)
    return replace(routine, step=step, evaluate=evaluate, captured=True)
