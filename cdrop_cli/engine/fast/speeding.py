"""Moving packs to a faster routine. Whatever fails leaves them as they were, with a note."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from cdrop_cli.base.errors import describe
from cdrop_cli.engine.fast import graph
from cdrop_cli.engine.fast.checking import Disagreement, require_agreement
from cdrop_cli.engine.fast.programs import Flat, bound, programs_of
from cdrop_cli.engine.lane import Lane
from cdrop_cli.engine.machine import is_out_of_memory
from cdrop_cli.engine.pack import Pack

_WORTH_CAPTURING_STEPS = 12
_WORTH_STREAMS_STEPS = 200


def _steps_left(lane: Lane) -> int:
    return lane.training.horizon.steps - lane.steps_done


def _can_be_captured(lane: Lane) -> bool:
    return lane.stream is not None and not lane.needs_host and _steps_left(lane) >= _WORTH_CAPTURING_STEPS


def _why(error: Exception) -> str:
    return str(error) if isinstance(error, Disagreement) else describe(error)


def capture(pack: Pack) -> None:
    """On CUDA, make each lane's step one graph, and its evaluation another."""
    if not _can_be_captured(pack.lanes[0]):
        return
    try:
        routines = [graph.captured(lane, lane.routine) for lane in pack.lanes]
    except Exception as error:
        if is_out_of_memory(error):
            raise
        pack.notes.append(f"The step cannot be captured as a CUDA graph, so it runs eagerly ({describe(error)}).")
        return
    for lane, routine in zip(pack.lanes, routines, strict=True):
        lane.routine = routine


def spread(packs: Sequence[Pack]) -> None:
    """Let the captured lanes of these packs run at the same time, each on its own stream."""
    lanes = [lane for pack in packs for lane in pack.lanes if lane.routine.captured]
    if len(lanes) < 2 or max(map(_steps_left, lanes)) < _WORTH_STREAMS_STEPS:
        return
    try:
        require_agreement(lanes, [lane.routine for lane in lanes], concurrent=True)
    except Exception as error:
        packs[0].notes.append(
            f"Runs take turns on the GPU, because running them at once failed a check ({_why(error)})."
        )
        return
    for lane in lanes:
        lane.concurrent = True


def adopt(pack: Pack, compiled: Callable[[int, str], Flat]) -> None:
    """Go on with the compiled form of each lane's programs, which `compiled` gives by the lane's index."""
    try:
        routines = []
        for index, lane in enumerate(pack.lanes):
            routine = replace(bound(lane, {name: compiled(index, name) for name in programs_of(lane)}), compiled=True)
            routines.append(graph.captured(lane, routine) if lane.routine.captured else routine)
        require_agreement(pack.lanes, routines, pack.lanes[0].concurrent)
    except Exception as error:
        pack.notes.append(f"The step stays uncompiled, because the compiled one failed a check ({_why(error)}).")
        return
    for lane, routine in zip(pack.lanes, routines, strict=True):
        lane.routine = routine
