"""Running packs on this machine: in the calling thread, or in a process for each core or GPU."""

import os
import queue
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import suppress
from typing import Any, Protocol, TypeVar

import psutil
from loky.backend import get_context

from cdrop_cli.study.runs import Outcome
from cdrop_cli.workers import process
from cdrop_cli.workers.job import Event, Job, Link, train_job

T = TypeVar("T")
Pending = Future[dict[str, Outcome]]


class Workers(Protocol):
    @property
    def width(self) -> int:
        """How many jobs to have submitted at a time."""

    def submit(self, job: Job, link: Link) -> Pending:
        """Start a job that talks to `link`: at once if it runs in this thread, else through `relay`."""

    def relay(self, link: Link) -> None:
        """Pass on what jobs have sent, and tell them if it is time to stop."""


def drained(events: Any) -> Iterator[Event]:
    with suppress(queue.Empty):
        while True:
            yield events.get_nowait()


class Inline:
    """Not a thread of its own: with two threads that use OpenMP, its workers sleep between operations."""

    width = 1

    def __init__(self, device: str) -> None:
        self._device = device

    def submit(self, job: Job, link: Link) -> Pending:
        pending: Pending = Future()
        try:
            pending.set_result(train_job(job, self._device, link))
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # they hold the pack's memory
            pending.set_exception(error)
        return pending

    def relay(self, link: Link) -> None:
        pass


class Processes:
    def __init__(self, devices: tuple[str, ...]) -> None:
        self._devices, self.width = devices, len(devices)
        # loky's processes do not import the user's script again, so a notebook or a bare script needs no guard.
        self._context = get_context("loky")
        # One executor and one queue a slot: a process that dies takes only its own pack with it.
        self._slots = [self._start() for _ in devices]
        self._pending: list[Pending | None] = [None] * len(devices)

    def _start(self) -> tuple[ProcessPoolExecutor, process.QueueLink]:
        link = process.QueueLink(self._context.Queue(), self._context.Semaphore(0))
        return ProcessPoolExecutor(1, self._context, process.start, (link, os.getpid())), link

    def submit(self, job: Job, link: Link) -> Pending:
        slot = next(slot for slot, pending in enumerate(self._pending) if pending is None or pending.done())
        while self._slots[slot][1].stopping():  # left over from a sweep that was stopped
            pass
        try:
            pending = self._pending[slot] = self._slots[slot][0].submit(process.train, job, self._devices[slot])
        except BrokenExecutor:
            self._slots[slot] = self._start()
            return self.submit(job, link)
        return pending

    def call(self, function: Callable[[], T]) -> T:
        """In the process of the first device."""
        return self._slots[0][0].submit(function).result()

    def relay(self, link: Link) -> None:
        for _, remote in self._slots:
            if link.stopping():
                remote.stop.release()
            for event in drained(remote.queue):
                link.send(event)

    def close(self) -> None:
        for executor, _ in self._slots:
            # A worker holds nothing that is worth waiting for, and would take half a second to unload torch.
            for pid in list(executor._processes or ()):
                with suppress(psutil.NoSuchProcess):
                    psutil.Process(pid).kill()
            executor.shutdown(cancel_futures=True)
