"""Running packs on a Dask cluster. Dask places them, and starts one again if its worker is lost."""

import importlib.util
import logging
import queue
import time
import uuid
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import CancelledError, Future, wait
from dataclasses import replace
from typing import Any

import dask.config
import distributed
from distributed.comm.core import CommClosedError
from distributed.protocol.pickle import dumps

from cdrop_cli.base.errors import InputError, describe
from cdrop_cli.engine.machine import Machine
from cdrop_cli.study.memory import require_room
from cdrop_cli.study.runs import Outcome, Run
from cdrop_cli.workers.environment import Environment
from cdrop_cli.workers.job import Event, Job, Link
from cdrop_cli.workers.local import Pending, drained
from cdrop_cli.workers.remote import worker
from cdrop_cli.workers.remote.connection import Connection

WORKER_SECONDS = 20.0
QUIET_SECONDS = 5.0
DESERTED_SECONDS = 300.0
_POLL_SECONDS = 0.5
_SLOW_CHECK_SECONDS = 15.0
log = logging.getLogger(__name__)


def _smallest(machines: Iterable[Machine]) -> Machine:
    return min(machines, key=lambda machine: machine.memory)


class Cluster:
    """It keeps nothing of one sweep that could affect the next."""

    def __init__(self, address: str, device: str) -> None:
        self._connection = Connection(address)
        self._topic = f"cdrop-{uuid.uuid4().hex}"
        self._events: queue.Queue[Event] = queue.Queue()
        self._checked: set[Hashable] = set()
        self._tasks: dict[str, distributed.Future[dict[str, Outcome]]] = {}
        self._poll: Future[dict[str, Any]] | None = None
        self._unstarted: set[str] = set()
        """The tasks that no worker was training at the last poll."""
        self._was_restarted = False
        self._next_poll = self._last_heard = self._last_manned = 0.0
        self._hindrance = ""
        try:
            self.machine = self._with_data = self._meet_workers(device)
            self._connection.client.subscribe_topic(self._topic, lambda stamped: self._events.put(Event(*stamped[1])))
        except BaseException:
            self.close()
            raise

    def _meet_workers(self, device: str) -> Machine:
        address, deadline = self._connection.address, time.monotonic() + WORKER_SECONDS
        while not (machines := self._machines(device)):
            if time.monotonic() > deadline:
                raise InputError(f"--cluster: {address} has no workers; start some with `dask worker {address}`")
            self._tell("has no workers yet")
            time.sleep(_POLL_SECONDS)
        if len(kinds := {machine.kind for machine in machines}) > 1:
            raise InputError(
                f"--cluster: the workers have different devices ({', '.join(sorted(kinds))}); set --device"
            )
        smallest = _smallest(machines)
        native = all(machine.native_bf16 for machine in machines)
        return replace(smallest, slots=smallest.slots[:1] * self.width, native_bf16=native, remote=True)

    def _machines(self, device: str) -> list[Machine]:
        for address, found in self._ask(importlib.util.find_spec, "cdrop_cli").items():
            if found is None:
                raise InputError(f"worker {address}: cdrop is not installed there")
        return self._answers(worker.machine_or_fault, device)

    def _ask(self, function: Callable[..., Any], *arguments: object) -> dict[str, Any]:
        """The answers of the workers that are still there afterwards."""
        asked, patience = self._connection.ask_workers(function, *arguments), time.monotonic() + _SLOW_CHECK_SECONDS
        while not wait([asked], _POLL_SECONDS).done:
            self._connection.threads()
            if time.monotonic() > patience:
                self._tell("has a worker that is still busy, or loading cdrop or the data")
        present = self._connection.threads()
        return {
            address: answer
            for address, answer in asked.result().items()
            if address in present and not isinstance(answer, CommClosedError)
        }

    def _answers(self, function: Callable[..., Any], *arguments: object) -> list[Any]:
        """A worker that answers with text has found a fault."""
        answers = self._ask(function, *arguments)
        for address, answer in answers.items():
            if isinstance(answer, Exception):
                raise InputError(f"worker {address} cannot run this cdrop: {describe(answer)}")
            if isinstance(answer, str):
                raise InputError(f"worker {address}: {answer}")
        return list(answers.values())

    def check(self, environment: Environment, runs: Sequence[Run]) -> None:
        """Refuse to start unless every worker has this cdrop, these plugins and these data, and room beside them."""
        distinct = {
            (run.data.fingerprint, run.network.spec.name, run.network.source, run.network.loaded): run for run in runs
        }
        if unchecked := [run for needs, run in distinct.items() if needs not in self._checked]:
            self._answers(worker.mismatch, environment, unchecked)
            self._with_data = _smallest(self._answers(worker.machine_or_fault, self.machine.slots[0]) or [self.machine])
            self._checked.update(distinct)
        for run in runs:
            if not run.settings.function:  # nothing tells what a function needs
                require_room(run.memory, self._with_data, run.network.spec.name)

    @property
    def width(self) -> int:
        """Asked again and again, because workers come and go."""
        threads = sum(self._connection.threads().values())
        if self._was_restarted:
            raise self._connection.lost("was restarted")
        return max(1, threads)

    def submit(self, job: Job, link: Link) -> Pending:
        if not self._tasks:
            self._poll, self._last_heard = None, time.monotonic()
            self._last_manned = self._last_heard
        name = f"cdrop-{uuid.uuid4().hex}"
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):  # a long run's θ(t) is large
            self._tasks[name] = self._connection.client.submit(
                worker.train, dumps(job), self.machine.slots[0], self._topic, key=name
            )
        return self._connection.start(self._outcomes(name))

    async def _outcomes(self, name: str) -> dict[str, Outcome]:
        task = self._tasks[name]
        try:
            return await task
        except CancelledError:  # by `relay`, or by someone else; its runs stay as they were last saved
            self._was_restarted |= name in self._tasks
            return {}
        finally:
            self._tasks.pop(name, None)

    def relay(self, link: Link) -> None:
        now = time.monotonic()
        for event in drained(self._events):
            self._last_heard = self._last_manned = now
            link.send(event)
        if self._poll and self._poll.done():
            if not self._poll.exception():
                self._attend(self._poll.result().values(), link.stopping())
            self._poll, self._next_poll = None, now + _POLL_SECONDS
        is_due = link.stopping() or now > self._last_heard + QUIET_SECONDS
        if is_due and self._tasks and not self._poll and now >= self._next_poll:
            self._poll = self._connection.ask_workers(
                worker.doings, list(self._tasks), link.stopping(), seconds=QUIET_SECONDS
            )

    def _attend(self, answers: Iterable[object], stopping: bool) -> None:
        workers = [answer for answer in answers if isinstance(answer, worker.Doings)]
        under_way = {name for each in workers for name in each.under_way}
        if stopping:
            self._withdraw(set(self._tasks) - under_way)
        elif under_way or not all(each.is_paused for each in workers):
            self._last_manned = time.monotonic()
            if not under_way:
                self._tell("is busy with other work")
        else:
            hindrance = "has paused its workers for lack of memory" if workers else "has no workers"
            if time.monotonic() > self._last_manned + DESERTED_SECONDS:
                raise self._connection.lost(hindrance)
            self._tell(hindrance)

    def _withdraw(self, idle: set[str]) -> None:
        """Cancel the tasks that wait for a worker. One that is idle at a single poll may just have finished."""
        for name in idle & self._unstarted:
            if (task := self._tasks.get(name)) and not task.done():
                self._tasks.pop(name, None)
                task.cancel()
        self._unstarted = idle

    def _tell(self, hindrance: str) -> None:
        if hindrance != self._hindrance:
            log.warning("Waiting: the Dask cluster %s.", hindrance)
        self._hindrance = hindrance

    def close(self) -> None:
        self._connection.close()  # the scheduler drops the tasks, and those under way save and end
