"""Running packs on this machine: in a thread if one trains at a time, else in a process for each core or GPU."""

import os
import queue
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from typing import Protocol

import psutil
from loky.backend import get_context

from cdrop_cli.sweep import worker
from cdrop_cli.sweep.job import Event, Job, Outcome, train_pack

Pending = Future[dict[str, Outcome]]


class Workers(Protocol):
    @property
    def width(self) -> int:
        """How many jobs to have submitted at a time."""

    def submit(self, job: Job) -> Pending: ...

    def events(self) -> Iterator[Event]: ...

    def stop(self) -> None:
        """Ask every job to save and return."""

    def close(self) -> None: ...


class LocalWorkers:
    def __init__(self, devices: tuple[str, ...]) -> None:
        self._devices = devices
        # loky's processes do not import the user's script again, so a notebook or a bare script needs no guard.
        self._context = get_context("loky") if len(devices) > 1 else None
        if self._context:
            self._link = worker.QueueLink(self._context.Queue(), self._context.Event())
        else:
            self._link = worker.QueueLink(queue.Queue(), threading.Event())
        # One executor a slot: a process that dies takes only its own pack with it.
        self._executors = [self._executor() for _ in devices]
        self._pending: list[Pending | None] = [None] * len(devices)

    def _executor(self) -> Executor:
        if self._context is None:
            return ThreadPoolExecutor(1)
        return ProcessPoolExecutor(1, self._context, worker.start, (self._link, os.getpid()))

    @property
    def width(self) -> int:
        return len(self._devices)

    def submit(self, job: Job) -> Pending:
        slot = next(slot for slot, pending in enumerate(self._pending) if pending is None or pending.done())
        try:
            if self._context is None:
                pending = self._executors[slot].submit(train_pack, job, self._devices[slot], self._link)
            else:
                pending = self._executors[slot].submit(worker.train, job, self._devices[slot])
        except BrokenExecutor:
            self._executors[slot] = self._executor()
            return self.submit(job)
        self._pending[slot] = pending
        return pending

    def events(self) -> Iterator[Event]:
        with suppress(queue.Empty):
            while True:
                yield self._link.queue.get_nowait()

    def stop(self) -> None:
        self._link.stop.set()

    def close(self) -> None:
        self.stop()
        for executor in self._executors:
            # A worker holds nothing that is not saved, and would take half a second to unload torch.
            for pid in list(getattr(executor, "_processes", None) or ()):
                with suppress(psutil.NoSuchProcess):
                    psutil.Process(pid).kill()
            executor.shutdown(cancel_futures=True)
