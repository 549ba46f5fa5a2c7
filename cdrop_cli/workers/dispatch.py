"""Handing packs to workers and storing what comes back."""

import logging
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache

from cdrop_cli.base.errors import InputError, describe
from cdrop_cli.engine.machine import is_out_of_memory
from cdrop_cli.store.records import Result
from cdrop_cli.study.ledger import Ledger
from cdrop_cli.study.packing import PackPlan, company
from cdrop_cli.study.runs import Outcome, Run
from cdrop_cli.workers.crew import Crew
from cdrop_cli.workers.job import Event, Job
from cdrop_cli.workers.local import Pending
from cdrop_cli.workers.progress import Tracker

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Flight:
    pack: PackPlan
    runs: list[Run]
    locks: ExitStack


class Dispatcher:
    """It is also the command's end of each job's `Link`."""

    def __init__(
        self, crew: Crew, ledger: Ledger, tracker: Tracker, stopping: Callable[[], bool], packs: Sequence[PackPlan]
    ) -> None:
        self._crew, self._ledger, self._tracker, self.stopping = crew, ledger, tracker, stopping
        self._workers, self._machine = crew.workers_for(packs), crew.machine
        self._queue = deque(packs)
        self._skipped: dict[str, tuple[PackPlan, int]] = {}
        self._flights: dict[str, _Flight] = {}
        self._pending: dict[Pending, list[str]] = {}
        self._note_once = cache(log.warning)

    def run(self) -> None:
        try:
            while self._launch():
                landed = wait(self._pending, 0.1, FIRST_COMPLETED).done
                self._workers.relay(self)
                for pending in landed:
                    names = self._pending.pop(pending)
                    for name in names:
                        with (flight := self._flights.pop(name)).locks:
                            self._land(flight, pending, shared=len(names) > 1)
                if landed and not self._queue:  # whoever held a skipped pack may have died since
                    self._queue, self._skipped = deque(pack for pack, _ in self._skipped.values()), {}
        except BaseException:
            self._crew.close()  # first, so that no worker writes to a run whose lock is gone
            for flight in self._flights.values():
                flight.locks.close()
            raise
        finally:
            self._crew.audience.close()
        if self._skipped and not self.stopping():
            log.warning(
                "Another command is training %d of these runs.", sum(held for _, held in self._skipped.values())
            )

    def _launch(self) -> bool:
        """Fill the free workers. Returns whether any job is under way."""
        width = self._workers.width
        while self._queue and len(self._pending) < width and not self.stopping():
            packs = [self._queue.popleft() for _ in range(company(self._queue, self._machine))]
            if flights := [flight for pack in packs if (flight := self._claim(pack))]:
                self._pending[self._workers.submit(self._job(flights), self)] = [each.pack.id for each in flights]
        return bool(self._pending)

    def _claim(self, pack: PackPlan) -> _Flight | None:
        if pack.id in self._flights:  # its other runs are training here right now
            self._skipped[pack.id] = pack, 0
            return None
        locks, runs, held = self._ledger.claim(pack)
        if held:
            self._skipped[pack.id] = pack, len(held)
        if not runs:
            locks.close()
            self._tracker.land(pack, finished=not held)
            return None
        flight = self._flights[pack.id] = _Flight(pack, runs, locks)
        self._crew.audience.expect(runs)
        return flight

    def _job(self, flights: Sequence[_Flight]) -> Job:
        plans, wanted = [flight.pack for flight in flights], {run.id for flight in flights for run in flight.runs}
        sharers = Counter(plan.runs[0].shape for plan in plans)
        queued = Counter(run.shape for pack in self._queue if pack.runs[0].shape in sharers for run in pack.runs)
        to_come = {shape: count / sharers[shape] / len(self._machine.slots) for shape, count in queued.items()}
        ledger, live = self._ledger, self._crew.audience.is_listening
        return Job(plans, wanted, self._crew.environment, ledger.out.absolute(), ledger.keep_weights, to_come, live)

    def send(self, event: Event) -> None:
        flight = self._flights.get(event.pack)
        if event.kind == "note":
            self._note_once(event.text)
        elif event.kind == "resumed":
            log.info("Resuming from step %s.", f"{event.step:,}")
        elif event.kind == "evaluated":
            self._crew.audience.hear(event.evaluations)
        elif flight and event.kind == "saved":
            self._ledger.note_progress(flight.pack, flight.runs, event.step)
        elif flight:
            self._tracker.advance(flight.pack, event)

    def _settle(self, pack: PackPlan, outcomes: dict[str, Outcome]) -> None:
        self._ledger.settle(pack, outcomes)
        for run_id, outcome in outcomes.items():
            self._crew.audience.finish(run_id, outcome.result)

    def _land(self, flight: _Flight, pending: Pending, shared: bool) -> None:
        pack, error = flight.pack, pending.exception()
        if error is None:
            self._settle(pack, pending.result())
            self._tracker.land(pack, finished=not self.stopping())
            return
        if isinstance(error, InputError):
            raise error
        died = isinstance(error, BrokenExecutor)
        # After a first death, which may be preemption, a pack stays whole. Halving frees memory or isolates a fault.
        again = pack.split(2) if len(pack.runs) > 1 else []
        if died and not pack.attempts:
            again = [replace(pack, attempts=1)]
        elif shared:
            again = [pack]
        again = [replace(each, alone=True) for each in again]
        self._tracker.land(pack, finished=not again)
        if self.stopping():
            return
        if is_out_of_memory(error) and len(again) > 1:
            self._note_once(f"Out of memory with {len(pack.runs)} runs in a pack; going on with half as many.")
        self._queue.extendleft(reversed(again))
        if not again:
            reason = "its process crashed or was killed, perhaps for lack of memory" if died else describe(error)
            self._note_once(f"A run failed: {reason}")
            self._settle(pack, {run.id: Outcome(Result(status="failed", error=reason)) for run in flight.runs})
