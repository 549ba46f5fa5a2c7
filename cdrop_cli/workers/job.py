"""`train_job`: the one function that every core, GPU and cluster worker runs."""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import numpy as np
import torch
from safetensors.torch import save

from cdrop_cli.engine.fast.speeding import capture, spread
from cdrop_cli.engine.machine import device_name, settled_on
from cdrop_cli.store.records import Execution, Result, Status
from cdrop_cli.store.scores import ExampleScores
from cdrop_cli.study.packing import PackPlan
from cdrop_cli.study.runs import Outcome, versions
from cdrop_cli.workers.assembly import assemble
from cdrop_cli.workers.compiling import Compilation
from cdrop_cli.workers.environment import Environment
from cdrop_cli.workers.saving import Saver

PROGRESS_SECONDS = 0.25
_REPLAYS_AT_ONCE = 10

Evaluation = tuple[str, int, float | None, float | None, float | None, float | None]
"""A run's id, the step, and its loss, val, val_loss and test there: plain values, for Dask's msgpack."""


class Event(NamedTuple):
    kind: Literal["progress", "saved", "resumed", "note", "evaluated"]
    pack: str
    step: int = 0
    text: str = ""
    """A note, or what goes on beside the training."""
    latest: Sequence[float | None] | None = None
    """Loss and score at the last evaluation."""
    evaluations: Sequence[Evaluation] = ()
    """Those made since the last `evaluated` event. A resumed run sends its earlier ones again."""
    steps: int = 0
    """How many a function has said that it will take."""
    retain: float | None = None
    """The lowest θ in a function's model."""


class Link(Protocol):
    """A worker's line to the command."""

    def send(self, event: Event) -> None: ...

    def stopping(self) -> bool: ...


@dataclass(frozen=True)
class Job:
    plans: Sequence[PackPlan]
    """The packs that share the device."""
    wanted: Collection[str]
    environment: Environment
    out: Path
    keep_weights: bool
    to_come: Mapping[str, float] = field(default_factory=dict)
    """By shape, how many more runs this worker can expect. They will use what it compiles."""
    live_curves: bool = False
    """Whether to send `evaluated` events."""


class _Underway:
    """A pack in training, with its checkpoints."""

    def __init__(self, job: Job, plan: PackPlan, device: str, link: Link) -> None:
        self.plan, self._name, self._link = plan, plan.id, link
        registry, self._splits = job.environment.materials(plan.runs[0])
        self.pack = assemble(plan, registry, self._splits, device, job.keep_weights)
        self._wanted = {run.id: index for index, run in enumerate(plan.runs) if run.id in job.wanted}
        self.saver = Saver({index: job.out / run_id for run_id, index in self._wanted.items()}, self.pack)
        self.pack.seek(self.saver.restore())
        capture(self.pack)
        self._stride = _REPLAYS_AT_ONCE if self.pack.lanes[0].routine.captured else 1
        self._interval = plan.runs[0].settings.train.checkpoint_seconds
        self._next_save = time.monotonic() + self._interval
        self._all_diverged = False
        self._evaluations_sent = dict.fromkeys(self._wanted if job.live_curves else (), 0)
        self.pass_on_notes()
        if self.pack.steps_done:
            link.send(Event("resumed", self._name, self.pack.steps_done))

    @property
    def has_work(self) -> bool:
        return self.pack.steps_done < self.pack.training.horizon.steps and not self._all_diverged

    def pass_on_notes(self) -> None:
        while self.pack.notes:
            self._link.send(Event("note", self._name, text=self.pack.notes.pop(0)))

    def _pass_on_evaluations(self) -> None:
        new: list[Evaluation] = []
        for run_id, sent in self._evaluations_sent.items():
            lane, row = self.pack.place_of(self._wanted[run_id])
            curves = lane.history.curves(row)
            points = zip_longest(curves.step, curves.loss, curves.val, curves.val_loss, curves.test)
            new += [(run_id, *point) for point in islice(points, sent, None)]
            self._evaluations_sent[run_id] = len(curves.step)
        if new:
            self._link.send(Event("evaluated", self._name, self.pack.steps_done, evaluations=new))

    def save(self) -> None:
        if self.saver.save(self.pack.steps_done):
            self._link.send(Event("saved", self._name, self.pack.steps_done))
        self._next_save = time.monotonic() + self._interval
        self.pass_on_notes()

    def report(self, activity: str) -> None:
        self.pass_on_notes()
        self._link.send(Event("progress", self._name, self.pack.steps_done, activity, self.pack.latest()))
        diverged_at = self.pack.diverged_at()
        self._pass_on_evaluations()
        self._all_diverged = all(diverged_at[index] for index in self._wanted.values())

    def advance(self) -> None:
        self.saver.start_clock()
        if time.monotonic() >= self._next_save:
            self.save()
        self.pack.step(self._stride)

    def outcomes(self) -> dict[str, Outcome]:
        self.pass_on_notes()
        diverged_at = self.pack.diverged_at()
        self._pass_on_evaluations()
        return {run_id: self._outcome(index, diverged_at[index]) for run_id, index in self._wanted.items()}

    def _outcome(self, index: int, diverged_at: int) -> Outcome:
        pack, (lane, row) = self.pack, self.pack.place_of(index)
        status: Status = (
            "diverged" if diverged_at else "done" if pack.steps_done == pack.training.horizon.steps else "partial"
        )
        result = Result(
            status=status,
            steps=self.saver.saved_step if status == "partial" else diverged_at or pack.steps_done,
            error=f"the loss was not finite by step {diverged_at:,}" if diverged_at else None,
            seconds=round(self.saver.seconds, 2),
            device=device_name(pack.training.device),
            versions=versions(),
            execution=Execution(stacked=lane.stacked, captured=lane.routine.captured, compiled=lane.routine.compiled),
            curves=lane.history.curves(row),
        )
        if status != "done":
            return Outcome(result)
        ids, groups = self._splits.test_ids, self._splits.test_groups
        groups = None if groups is None else groups.astype(np.int32)
        scores = ExampleScores(ids.astype(np.int32), lane.history.scores(row), groups)
        return Outcome(result, scores, save(lane.history.weights(row)) if pack.training.keep_weights else None)


def train_job(job: Job, device: str, link: Link) -> dict[str, Outcome]:
    """Train until the end or until told to stop, resuming from checkpoints. Returns the wanted runs' outcomes."""
    with settled_on(torch.device(device), job.plans[0].threads), ExitStack() as cleanup:
        if job.plans[0].runs[0].settings.function:
            from cdrop_cli.workers.trials.runner import run_trial  # which imports this module

            return run_trial(job, torch.device(device), link)
        everyone = [_Underway(job, plan, device, link) for plan in job.plans]
        for each in everyone:
            cleanup.callback(each.pack.wait)  # its memory must not be reused while a stream still writes to it
        spread([each.pack for each in everyone])
        packs = [(each.plan, each.pack) for each in everyone]
        compilation = cleanup.enter_context(closing(Compilation(packs, job.environment, job.to_come)))
        _train(everyone, compilation, link)
        return {run_id: outcome for each in everyone for run_id, outcome in each.outcomes().items()}


def _train(everyone: Sequence[_Underway], compilation: Compilation, link: Link) -> None:
    next_report = 0.0
    while working := [each for each in everyone if each.has_work]:
        if link.stopping():
            for each in working:
                each.save()
            return
        if time.monotonic() >= next_report:
            compilation.attend()
            for each in working:
                each.report(compilation.activity)
            next_report = time.monotonic() + PROGRESS_SECONDS
        if compilation.holds_up_training:
            time.sleep(PROGRESS_SECONDS / 10)
            continue
        for each in working:
            each.advance()
