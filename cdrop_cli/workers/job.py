"""`train_pack`: the one function that every core, GPU and cluster worker runs."""

import platform
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import numpy as np
import torch
from safetensors.torch import save

from cdrop_cli import __version__
from cdrop_cli.data.prepare import Splits
from cdrop_cli.engine.fast.speeding import capture
from cdrop_cli.engine.machine import device_name, settled_on
from cdrop_cli.engine.pack import Pack
from cdrop_cli.engine.randomness import key
from cdrop_cli.engine.spec import Member, Training
from cdrop_cli.models.build import build
from cdrop_cli.registry.discovery import Registry
from cdrop_cli.store.records import Execution, Result, Status
from cdrop_cli.store.scores import ExampleScores
from cdrop_cli.study.packing import PackPlan
from cdrop_cli.study.runs import Outcome
from cdrop_cli.workers.environment import Environment
from cdrop_cli.workers.saving import Saver

PROGRESS_SECONDS = 0.25


class Event(NamedTuple):
    kind: Literal["progress", "saved", "resumed", "note"]
    pack: str
    step: int = 0
    text: str = ""
    latest: Sequence[float] | None = None
    """Loss and score at the last evaluation."""


class Link(Protocol):
    """A worker's line to the command."""

    def send(self, event: Event) -> None: ...

    def stopping(self) -> bool: ...


@dataclass(frozen=True)
class Job:
    plan: PackPlan
    wanted: Collection[str]
    environment: Environment
    out: Path
    keep_weights: bool


def assemble(plan: PackPlan, registry: Registry, splits: Splits, device: str, keep_weights: bool = False) -> Pack:
    @cache
    def model(index: int, seed: int) -> torch.nn.Module:
        network = plan.runs[index].network
        return build(network.spec, network.task, key(seed, "weights"), registry)

    specs = [run.network.spec for run in plan.runs]
    members = [
        Member(
            model(specs.index(run.network.spec), run.seed),
            run.seed,
            run.strength,
            run.network.targets,
            run.settings.optimizer,
        )
        for run in plan.runs
    ]
    first = plan.runs[0]
    dtype = torch.bfloat16 if plan.precision == "bf16" else torch.float32
    settings = first.settings
    training = Training(
        first.horizon,
        settings.train.batch_size,
        torch.device(device),
        dtype,
        settings.augment,
        settings.normalize,
        first.network.survey.channels_last,
        first.eval_every,
        keep_weights,
    )
    pack = Pack(members, splits, training, plan.stacked)
    capture(pack)
    return pack


def train_pack(job: Job, device: str, link: Link) -> dict[str, Outcome]:
    """Train until the end or until told to stop, resuming from checkpoints. Returns the wanted runs' outcomes."""
    with settled_on(torch.device(device), job.plan.threads):
        return _train(job, device, link)


def _train(job: Job, device: str, link: Link) -> dict[str, Outcome]:
    plan, first, name = job.plan, job.plan.runs[0], job.plan.id
    registry, splits = job.environment.enter(first)
    pack = assemble(plan, registry, splits, device, job.keep_weights)
    rows = {run.id: row for row, run in enumerate(plan.runs) if run.id in job.wanted}

    def note(text: str) -> None:
        link.send(Event("note", name, text=text))

    saver = Saver({row: job.out / run_id for run_id, row in rows.items()}, pack, note)
    for text in pack.notes:
        note(text)
    pack.seek(saver.restore())
    if pack.steps_done:
        link.send(Event("resumed", name, pack.steps_done))

    def save_now() -> None:
        if saver.save(pack.steps_done):
            link.send(Event("saved", name, pack.steps_done))

    next_progress, next_save = 0.0, time.monotonic() + first.settings.train.checkpoint_seconds
    while pack.steps_done < first.horizon.steps:
        if link.stopping():
            save_now()
            break
        if (now := time.monotonic()) >= next_save:
            save_now()
            next_save = time.monotonic() + first.settings.train.checkpoint_seconds
        if now >= next_progress:
            link.send(Event("progress", name, pack.steps_done, latest=pack.latest()))
            if all(pack.diverged_at()[row] for row in rows.values()):
                break
            next_progress = now + PROGRESS_SECONDS
        pack.step()
    return {run_id: _outcome(job, pack, splits, row, saver) for run_id, row in rows.items()}


def _outcome(job: Job, pack: Pack, splits: Splits, run: int, saver: Saver) -> Outcome:
    diverged_at, (lane, row) = pack.diverged_at()[run], pack.place_of(run)
    status: Status = (
        "diverged" if diverged_at else "done" if pack.steps_done == pack.training.horizon.steps else "partial"
    )
    result = Result(
        status=status,
        steps=saver.saved_step if status == "partial" else diverged_at or pack.steps_done,
        error=f"the loss was not finite by step {diverged_at:,}" if diverged_at else None,
        seconds=round(saver.seconds, 2),
        device=device_name(pack.training.device),
        versions={"cdrop": __version__, "torch": str(torch.__version__), "python": platform.python_version()},
        execution=Execution(stacked=lane.stacked, captured=lane.routine.captured, compiled=lane.routine.compiled),
        curves=lane.history.curves(row),
    )
    if status != "done":
        return Outcome(result)
    groups = None if splits.test_groups is None else splits.test_groups.astype(np.int32)
    scores = ExampleScores(splits.test_ids.astype(np.int32), lane.history.scores(row), groups)
    return Outcome(result, scores, save(lane.history.weights(row)) if job.keep_weights else None)
