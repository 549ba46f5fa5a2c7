"""Running packs on a Dask cluster. Dask places them, and starts one again if its worker is lost."""

import importlib.util
import logging
import queue
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from distributed import Client, get_worker
from distributed import Event as Flag

from cdrop_cli.base.errors import InputError, describe
from cdrop_cli.engine.machine import Machine, find_machine
from cdrop_cli.study.runs import Outcome, Run
from cdrop_cli.workers.environment import Environment
from cdrop_cli.workers.job import Event, Job, Link, train_job
from cdrop_cli.workers.local import Pending, drained

CONNECT_SECONDS = 10.0
WORKER_SECONDS = 20.0
DESERTED_SECONDS = 300.0
_POLL_SECONDS = 0.5
log = logging.getLogger(__name__)


@dataclass
class _ClusterLink:
    topic: str
    next_poll: float = 0.0

    def send(self, event: Event) -> None:
        get_worker().log_event(self.topic, tuple(event))

    def stopping(self) -> bool:
        if time.monotonic() < self.next_poll:
            return False
        self.next_poll = time.monotonic() + _POLL_SECONDS
        return Flag(self.topic).is_set()


def _train(job: Job, kind: str, topic: str) -> dict[str, Outcome]:
    try:
        return train_job(job, find_machine(kind).slots[0], _ClusterLink(topic))
    except InputError as error:  # from a worker that joined after the check
        raise InputError(f"worker {get_worker().address}: {error}") from None


def _mismatch(environment: Environment, runs: Sequence[Run]) -> str | None:
    try:
        for run in runs:
            environment.enter(run)
    except InputError as error:
        return str(error)
    return None


def _machine_or_fault(device: str) -> Machine | str:
    try:
        return find_machine(device)
    except InputError as error:
        return str(error)


class Cluster:
    def __init__(self, address: str, device: str) -> None:
        try:
            self._client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"--cluster: no Dask scheduler answers at {address} ({describe(error)})") from None
        self._topic = f"cdrop-{uuid.uuid4().hex}"
        self._events: queue.Queue[Event] = queue.Queue()
        self._last_seen = time.monotonic()
        try:
            self.machine = self._meet_workers(address, device)
        except BaseException:
            self.close()
            raise
        self._client.subscribe_topic(self._topic, lambda stamped: self._events.put(Event(*stamped[1])))

    def _meet_workers(self, address: str, device: str) -> Machine:
        try:
            self._client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError:
            raise InputError(f"--cluster: {address} has no workers; start some with `dask worker {address}`") from None
        for worker, found in self._client.run(importlib.util.find_spec, "cdrop_cli").items():
            if found is None:
                raise InputError(f"worker {worker}: cdrop is not installed there")
        machines: list[Machine] = self._on_every_worker(_machine_or_fault, device)
        if len(kinds := {machine.kind for machine in machines}) > 1:
            raise InputError(
                f"--cluster: the workers have different devices ({', '.join(sorted(kinds))}); set --device"
            )
        kind, native = machines[0].kind, all(machine.native_bf16 for machine in machines)
        return Machine(kind, (kind,) * self.width, min(machine.memory for machine in machines), native, remote=True)

    def _on_every_worker(self, function: Callable[..., Any], *arguments: object) -> list[Any]:
        """Each worker's answer. One that answers with text has found a fault."""
        pending = {
            worker: self._client.submit(function, *arguments, workers=[worker], pure=False)
            for worker in self._client.nthreads()
        }
        answers = []
        for worker, future in pending.items():
            while not future.done() and worker in self._client.nthreads():
                time.sleep(0.05)
            if not future.done():  # it has left the cluster
                continue
            if error := future.exception():
                raise InputError(f"worker {worker} cannot run this cdrop: {describe(error)}")
            if isinstance(answer := future.result(), str):
                raise InputError(f"worker {worker}: {answer}")
            answers.append(answer)
        return answers

    def check(self, environment: Environment, runs: Sequence[Run]) -> None:
        """Refuse to start unless every worker has this cdrop, these plugins and these data."""
        distinct = {(run.data.fingerprint, run.network.spec.name, run.network.loaded): run for run in runs}
        self._on_every_worker(_mismatch, environment, list(distinct.values()))

    @property
    def width(self) -> int:
        """Asked again and again, because workers come and go."""
        try:
            threads = sum(self._client.nthreads().values())
        except (OSError, AttributeError, RuntimeError):
            raise ConnectionError("the Dask scheduler is gone") from None
        if threads:
            self._last_seen = time.monotonic()
        elif time.monotonic() - self._last_seen > DESERTED_SECONDS:
            raise ConnectionError(f"the cluster has had no workers for {DESERTED_SECONDS:.0f} seconds")
        return max(1, threads)

    def submit(self, job: Job, link: Link) -> Pending:
        return self._client.get_executor(pure=False).submit(_train, job, self.machine.kind, self._topic)

    def relay(self, link: Link) -> None:
        if link.stopping():
            Flag(self._topic, self._client).set()
        for event in drained(self._events):
            link.send(event)

    def close(self) -> None:
        if self._client.status == "running":
            with suppress(OSError):
                Flag(self._topic, self._client).set()  # jobs that are still running save and end
        self._client.close()
