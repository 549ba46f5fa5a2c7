"""`train_pack`: the one function that every core, GPU and cluster worker runs."""

import platform
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import torch
from safetensors.torch import save

from cdrop_cli import __version__
from cdrop_cli.data.prepare import Splits
from cdrop_cli.engine.history import History
from cdrop_cli.engine.machine import device_name, settled_on
from cdrop_cli.engine.pack import Pack
from cdrop_cli.engine.randomness import key
from cdrop_cli.engine.spec import Member, Training
from cdrop_cli.models.build import build
from cdrop_cli.registry import Registry
from cdrop_cli.store.records import Result, Status
from cdrop_cli.sweep.environment import Environment
from cdrop_cli.sweep.packing import PackPlan
from cdrop_cli.sweep.saving import Saver

PROGRESS_SECONDS = 0.25


class Event(NamedTuple):
    kind: Literal["progress", "saved", "resumed", "note"]
    pack: str
    step: int = 0
    text: str = ""
    latest: Sequence[float] | None = None
    """Loss and accuracy at the last evaluation."""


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


@dataclass(frozen=True)
class Outcome:
    result: Result
    weights: bytes | None = None


def assemble(plan: PackPlan, registry: Registry, splits: Splits, device: str) -> Pack:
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
    )
    return Pack(members, splits, training, plan.stacked)


def train_pack(job: Job, device: str, link: Link) -> dict[str, Outcome]:
    """Train until the end or until told to stop, resuming from checkpoints. Returns the wanted runs' outcomes."""
    with settled_on(torch.device(device), job.plan.threads):
        return _train(job, device, link)


def _train(job: Job, device: str, link: Link) -> dict[str, Outcome]:
    plan, first, name = job.plan, job.plan.runs[0], job.plan.id
    registry, splits = job.environment.enter(first)
    pack = assemble(plan, registry, splits, device)
    history = History(pack, splits, first.eval_every, job.keep_weights)
    rows = {run.id: row for row, run in enumerate(plan.runs) if run.id in job.wanted}

    def note(text: str) -> None:
        link.send(Event("note", name, text=text))

    saver = Saver({row: job.out / run_id for run_id, row in rows.items()}, history, note)
    for text in pack.notes:
        note(text)
    pack.resume_at(saver.restore())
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
            link.send(Event("progress", name, pack.steps_done, latest=history.latest()))
            next_progress = now + PROGRESS_SECONDS
        pack.step()
        if history.is_due:
            history.evaluate()
            if history.diverged_at[list(rows.values())].all():
                break
    return {run_id: _outcome(job, pack, history, row, saver) for run_id, row in rows.items()}


def _outcome(job: Job, pack: Pack, history: History, row: int, saver: Saver) -> Outcome:
    diverged_at = int(history.diverged_at[row])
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
        curves=history.curves(row),
    )
    return Outcome(result, save(history.weights(row)) if job.keep_weights and status == "done" else None)
