"""What runs on a Dask worker. It imports little, because questions are answered in the thread that talks to Dask."""

import asyncio
import pickle
import threading
import traceback
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypeVar

import psutil
from distributed import Worker, get_worker
from distributed.core import Status

from cdrop_cli.base.errors import InputError
from cdrop_cli.base.host import return_memory

if TYPE_CHECKING:
    from cdrop_cli.engine.machine import Machine
    from cdrop_cli.study.runs import Outcome, Run
    from cdrop_cli.workers.environment import Environment
    from cdrop_cli.workers.job import Event

T = TypeVar("T")


@dataclass(frozen=True)
class _ClusterLink:
    worker: Worker
    task: str
    topic: str
    stop: threading.Event = field(default_factory=threading.Event)

    def send(self, event: "Event") -> None:
        self.worker.log_event(self.topic, tuple(event))

    def stopping(self) -> bool:
        """Also when the command or the scheduler is gone. Dask then drops the task, but cannot end its thread."""
        task = self.worker.state.tasks.get(self.task)
        is_dropped = task is None or task.state == "cancelled" or self.worker.status in (Status.closing, Status.closed)
        return is_dropped or self.stop.is_set()


_links: dict[str, _ClusterLink] = {}
"""Of the jobs that are under way in this process, by task."""


def train(job: bytes, device: str, topic: str) -> "dict[str, Outcome]":
    """The job comes pickled. The scheduler unpacks a task's arguments, and would fall silent while it loaded torch."""
    from cdrop_cli.engine.machine import find_machine
    from cdrop_cli.workers.job import train_job

    worker = get_worker()
    task = str(worker.get_current_task())
    link = _links[task] = _ClusterLink(worker, task, topic)
    try:
        return train_job(pickle.loads(job), find_machine(device).slots[0], link)
    except InputError as error:  # from a worker that joined after the check
        raise InputError(f"worker {worker.address}: {error}") from None
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # they hold the pack's memory
        raise
    finally:
        return_memory()  # Dask pauses a worker near its limit, until the process has shrunk
        del _links[task]


@dataclass(frozen=True)
class Doings:
    under_way: set[str]
    """Of the tasks that were asked about."""
    is_paused: bool


def doings(tasks: Collection[str], stop: bool, dask_worker: Worker) -> Doings:
    """With `stop`, those of these tasks that are under way here save and end."""
    links = {task: link for task in tasks if (link := _links.get(task))}
    for link in links.values() if stop else ():
        link.stop.set()
    return Doings(set(links), dask_worker.status == Status.paused)


async def machine_or_fault(device: str, dask_worker: Worker) -> "Machine | str":
    """What one thread of this worker has to train on."""
    return await _aside(_machine, device, dask_worker)


async def mismatch(environment: "Environment", runs: "Sequence[Run]") -> str | None:
    def enter() -> None:
        for run in runs:
            environment.enter(run)

    return await _aside(enter)


async def _aside(function: Callable[..., T], *arguments: object) -> T | str:
    """In a thread of its own. A refusal comes back as text, because Dask would log a traceback for it."""
    try:
        return await asyncio.to_thread(function, *arguments)
    except InputError as error:
        return str(error)


def _machine(device: str, worker: Worker) -> "Machine":
    import cdrop_cli.workers.job  # noqa: F401 - the code that trains takes memory too
    from cdrop_cli.engine.machine import find_machine
    from cdrop_cli.study.memory import in_words

    return_memory()
    machine = find_machine(device)
    if len(machine.slots) > 1 and machine.kind == "cuda":
        machine = find_machine(machine.slots[0])
    memory, name = machine.memory, f"worker {worker.address}"
    manager, threads = worker.memory_manager, worker.state.nthreads
    if limit := manager.memory_limit:
        allowed, used = int(limit * (manager.memory_pause_fraction or 1)), psutil.Process().memory_info().rss
        usage = f"uses {in_words(used)} of the {in_words(allowed)} at which its --memory-limit pauses it"
        if used >= allowed:
            raise InputError(f"before any training, it {usage}")
        if machine.kind != "cuda" and allowed - used < memory:
            memory, name = allowed - used, f"{name}, which {usage},"
    if threads > 1:
        name = f"each of the {threads} threads of {name}"
    return replace(machine, memory=memory // threads, tightest=name)
