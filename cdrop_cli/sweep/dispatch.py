"""Handing packs to workers and storing what comes back."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache

from cdrop_cli.engine.machine import is_out_of_memory
from cdrop_cli.errors import InputError, describe
from cdrop_cli.store.records import Result
from cdrop_cli.sweep.environment import Environment
from cdrop_cli.sweep.job import Job, Outcome
from cdrop_cli.sweep.ledger import Ledger
from cdrop_cli.sweep.local import Pending, Workers
from cdrop_cli.sweep.packing import PackPlan
from cdrop_cli.sweep.progress import Tracker
from cdrop_cli.sweep.runs import Run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Flight:
    pack: PackPlan
    runs: list[Run]
    locks: ExitStack


class Dispatcher:
    def __init__(self, workers: Workers, ledger: Ledger, environment: Environment, tracker: Tracker) -> None:
        self._workers, self._ledger, self._environment, self._tracker = workers, ledger, environment, tracker
        self._queue: deque[PackPlan] = deque()
        self._skipped: list[PackPlan] = []
        self._flying: dict[Pending, _Flight] = {}
        self._note_once = cache(log.warning)

    def run(self, packs: Sequence[PackPlan], stopping: Callable[[], bool]) -> None:
        self._queue.extend(packs)
        told = False
        try:
            while True:
                if not stopping():
                    self._launch()
                elif not told:
                    log.warning("Stopping at the next step, and saving.")
                    self._workers.stop()
                    told = True
                if not self._flying:
                    break
                landed = wait(self._flying, 0.1, FIRST_COMPLETED).done
                self._listen()
                for pending in landed:
                    with (flight := self._flying.pop(pending)).locks:
                        self._land(flight, pending, stopping())
                if landed and not self._queue:  # whoever held a skipped pack may have died since
                    self._queue, self._skipped = deque(self._skipped), []
        finally:
            self._workers.close()
            for flight in self._flying.values():
                flight.locks.close()
        if self._skipped and not stopping():
            log.warning("Another command is training %d of these runs.", sum(len(pack.runs) for pack in self._skipped))

    def _launch(self) -> None:
        width = self._workers.width
        while self._queue and len(self._flying) < width:
            pack = self._queue.popleft()
            if (claim := self._ledger.claim(pack)) is None:
                self._skipped.append(pack)
                continue
            locks, runs = claim
            if runs:
                wanted = {run.id for run in runs}
                job = Job(pack, wanted, self._environment, self._ledger.out.absolute(), self._ledger.keep_weights)
                self._flying[self._workers.submit(job)] = _Flight(pack, runs, locks)
            else:
                locks.close()
                self._tracker.land(pack, finished=True)

    def _listen(self) -> None:
        flights = {flight.pack.id: flight for flight in self._flying.values()}
        for event in self._workers.events():
            flight = flights.get(event.pack)
            if event.kind == "note":
                self._note_once(event.text)
            elif event.kind == "resumed":
                log.info("Resuming from step %s.", f"{event.step:,}")
            elif flight and event.kind == "saved":
                self._ledger.note_progress(flight.pack, flight.runs, event.step)
            elif flight:
                self._tracker.advance(flight.pack, event)

    def _land(self, flight: _Flight, pending: Pending, stopping: bool) -> None:
        pack, error = flight.pack, pending.exception()
        if error is None:
            self._ledger.settle(pack, pending.result())
            self._tracker.land(pack, finished=not stopping)
            return
        if isinstance(error, InputError):
            raise error
        died = isinstance(error, BrokenExecutor)
        # After a first death, which may be preemption, a pack stays whole. Halving frees memory or isolates a fault.
        again = (
            [replace(pack, attempts=1)] if died and not pack.attempts else pack.split(2) if len(pack.runs) > 1 else []
        )
        self._tracker.land(pack, finished=not again)
        if stopping:
            return
        if is_out_of_memory(error) and again:
            self._note_once(f"Out of memory with {len(pack.runs)} runs in a pack; going on with half as many.")
        self._queue.extendleft(reversed(again))
        if not again:
            reason = "its process was killed, perhaps for lack of memory" if died else describe(error)
            self._note_once(f"A run failed: {reason}")
            self._ledger.settle(pack, {run.id: Outcome(Result(status="failed", error=reason)) for run in flight.runs})
