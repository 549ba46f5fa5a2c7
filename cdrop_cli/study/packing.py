"""Deciding which runs share a pack, and how many packs train at a time."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from math import ceil

from cdrop_cli.base.digests import digest
from cdrop_cli.engine.machine import Machine
from cdrop_cli.store.records import Placement, Record
from cdrop_cli.study.memory import PROCESS_BYTES, data_bytes
from cdrop_cli.study.runs import Run

# On a CPU, stacking pays while Python's overhead is a real share of the step: up to about this many weights a pack.
_CPU_STACK_WEIGHTS = 4_000_000
_MOST_RUNS = {"cpu": 32, "cuda": 64, "mps": 16}
_MOST_SIDE_BY_SIDE = 8
# Packs share a GPU until they have a lane for each of its queues, or their steps touch this many values.
_MOST_LANES = 32
_FULL_LOAD = 100_000_000
_FUNCTION_SECONDS = 60.0
"""Nothing tells how long a function takes. This is enough to be worth a process."""


@dataclass(frozen=True)
class PackPlan:
    runs: tuple[Run, ...]
    kind: str
    precision: str
    threads: int = 1
    attempts: int = 0
    alone: bool = False
    """It shares its device with no other pack, because a job that it was part of has failed."""

    @property
    def id(self) -> str:
        return digest([run.id for run in self.runs])

    @property
    def stacked(self) -> bool:
        """Stacked convolutions become grouped ones, which are slower than a loop."""
        return len(self.runs) > 1 and not self.runs[0].network.survey.convolutional

    @property
    def placement(self) -> Placement:
        precision = "the function's own" if self.runs[0].settings.function else self.precision
        return Placement(pack=self.id, kind=self.kind, threads=self.threads, precision=precision)

    @property
    def memory(self) -> int:
        return PROCESS_BYTES + data_bytes(self.runs[0].data) + sum(run.memory for run in self.runs)

    @property
    def lanes(self) -> int:
        return 1 if self.stacked else len(self.runs)

    @property
    def load(self) -> int:
        """The weights and activations that one step touches."""
        found = self.runs[0].network.survey
        return len(self.runs) * (found.parameters + found.activations * self.runs[0].settings.train.batch_size)

    @property
    def rough_seconds(self) -> float:
        """A guess at its time on one core, good enough to weigh packs against each other."""
        run = self.runs[0]
        if run.settings.function:
            return _FUNCTION_SECONDS
        found, batch = run.network.survey, run.settings.train.batch_size
        example = found.parameters * 2e-11 + found.activations * (5e-9 if found.convolutional else 1e-9)
        examples = run.horizon.steps * (batch + (run.data.test + run.data.val) / run.eval_every / 3)
        return run.horizon.steps * 1e-3 + len(self.runs) * examples * example

    def split(self, count: int) -> list["PackPlan"]:
        edges = [len(self.runs) * part // count for part in range(count + 1)]
        return [replace(self, runs=self.runs[start:end]) for start, end in pairwise(edges) if end > start]


def _largest(run: Run, machine: Machine) -> int:
    """The most runs like this one that a pack should hold."""
    found = run.network.survey
    if found.needs_host or (found.convolutional and machine.kind != "cuda"):
        return 1
    most = _MOST_SIDE_BY_SIDE if found.convolutional else _MOST_RUNS[machine.kind]
    if machine.kind == "cpu":
        most = min(
            most, _CPU_STACK_WEIGHTS // max(found.parameters, found.activations * run.settings.train.batch_size // 4)
        )
    return max(1, min(most, (machine.memory - data_bytes(run.data)) // 2 // run.memory))


def _in_order(runs: Sequence[Run]) -> tuple[Run, ...]:
    """Runs with one optimizer lie together, to share its call; within them, runs with one seed, to share its bits."""
    return tuple(sorted(runs, key=lambda run: (run.settings.optimizer.model_dump_json(), run.seed, run.id)))


def width(packs: Sequence[PackPlan], machine: Machine) -> int:
    """How many packs train at a time."""
    if not packs:
        return 0
    if machine.kind != "cpu" or machine.remote:
        return min(len(packs), len(machine.slots))
    by_memory = machine.memory // max(pack.memory for pack in packs)
    return max(1, min(len(packs), by_memory, len(machine.slots) // max(pack.threads for pack in packs)))


def company(queue: Sequence[PackPlan], machine: Machine) -> int:
    """How many packs from the front of the queue train on one device together. One small pack leaves a GPU idle."""
    if machine.kind != "cuda":
        return 1
    fair_share = ceil(len(queue) / len(machine.slots))
    lanes = load = memory = count = 0
    for pack in islice(queue, fair_share):
        lanes, load, memory = lanes + pack.lanes, load + pack.load, memory + pack.memory
        is_full = lanes > _MOST_LANES or load > _FULL_LOAD or memory > machine.memory // 2
        if is_full or pack.alone or pack.runs[0].network.survey.needs_host:
            break
        count += 1
    return max(1, count)


def plan_packs(
    runs: Sequence[Run], wanted: set[str], records: Mapping[str, Record], machine: Machine
) -> list[PackPlan]:
    """Packs for the `wanted` runs. `records` are those already in the output folder."""
    unfinished = {run_id for run_id in wanted & records.keys() if records[run_id].result.status == "partial"}
    begun = _begun(runs, unfinished, records, machine)
    if unfinished == wanted and all(pack.id == name and pack.kind == machine.kind for name, pack in begun.items()):
        # The same sweep again. Its packs stay whole so that sums round alike: finished runs ride along, unrecorded.
        packs = _fitting(begun.values(), machine)
    else:
        with_work_to_lose = {run_id for run_id in unfinished if records[run_id].result.steps}
        packs = _fitting((_only(pack, with_work_to_lose, machine) for pack in begun.values()), machine)
        unplaced = wanted - {run.id for pack in packs for run in pack.runs}
        packs += _fresh([run for run in runs if run.id in unplaced], machine)
        packs = _with_spare_cores(packs, machine)
    return [pack for pack in packs if any(run.id in wanted for run in pack.runs)]


def _begun(
    runs: Sequence[Run], unfinished: set[str], records: Mapping[str, Record], machine: Machine
) -> dict[str, PackPlan]:
    """The packs that unfinished runs were placed in, by their names then."""
    placed: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        if (record := records.get(run.id)) and record.placement:
            placed[record.placement.pack].append(run)
    return {
        name: _adopt(members, unfinished, records, machine)
        for name, members in placed.items()
        if any(run.id in unfinished for run in members)
    }


def _only(pack: PackPlan, run_ids: set[str], machine: Machine) -> PackPlan:
    return replace(pack, runs=tuple(run for run in pack.runs if run.id in run_ids), kind=machine.kind, threads=1)


def _fitting(packs: Iterable[PackPlan], machine: Machine) -> list[PackPlan]:
    """Cut to the size that this machine takes."""
    counts = ((pack, ceil(len(pack.runs) / _largest(pack.runs[0], machine))) for pack in packs if pack.runs)
    return [part for pack, count in counts for part in pack.split(count)]


def _with_spare_cores(packs: list[PackPlan], machine: Machine) -> list[PackPlan]:
    if machine.kind != "cpu" or machine.remote:
        return packs
    threads = len(machine.slots) // width(packs, machine)
    return [replace(pack, threads=threads) for pack in packs]


def _adopt(members: list[Run], unfinished: set[str], records: Mapping[str, Record], machine: Machine) -> PackPlan:
    placement = next(records[run.id].placement for run in members if run.id in unfinished)
    assert placement is not None
    fits = machine.native_bf16 or members[0].settings.train.precision != "auto"
    threads = 1 if machine.remote else min(placement.threads, len(machine.slots))
    return PackPlan(_in_order(members), placement.kind, placement.precision if fits else "fp32", threads)


def _fresh(runs: Sequence[Run], machine: Machine) -> list[PackPlan]:
    shapes: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        shapes[run.shape].append(run)
    packs = []
    for alike in shapes.values():
        slots_each = ceil(len(machine.slots) / len(shapes))
        count = ceil(len(alike) / _largest(alike[0], machine) / slots_each) * slots_each
        precision = machine.precision(alike[0].settings.train.precision)
        packs += PackPlan(_in_order(alike), machine.kind, precision).split(count)
    return packs
