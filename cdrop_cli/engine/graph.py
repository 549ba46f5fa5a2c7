"""Capturing a training step as one CUDA graph."""

from collections.abc import Callable

import torch

WARM_UP_STEPS = 3


def capture(step: Callable[[], None]) -> Callable[[], None]:
    """A function that replays `step` on the current device. Warming up really runs it: the caller undoes that."""
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            for _ in range(WARM_UP_STEPS):
                step()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            step()
    finally:
        torch.cuda.set_stream(main)  # a failed capture leaves its own stream current
        main.wait_stream(side)
    return graph.replay
