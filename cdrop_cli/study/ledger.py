"""A sweep's dealings with its output folder: what is there already, entering runs, and claiming packs."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

from cdrop_cli.base.atomic import write_atomically
from cdrop_cli.base.errors import InputError
from cdrop_cli.engine.machine import Machine
from cdrop_cli.store.checkpoints import checkpoints
from cdrop_cli.store.documents import Damaged
from cdrop_cli.store.folder import RunFolder, store_lock
from cdrop_cli.store.records import TRACEBACK, Record, Result
from cdrop_cli.study.functions import changed_read
from cdrop_cli.study.packing import PackPlan, plan_packs
from cdrop_cli.study.runs import Outcome, Run
from cdrop_cli.study.scratch import Scratch

_FINISHED = ("done", "diverged")
log = logging.getLogger(__name__)


class Ledger:
    def __init__(self, out: Path, keep_weights: bool) -> None:
        self.out, self.keep_weights = out, keep_weights
        self.wanted: set[str] = set()
        self._failures_told: set[str | None] = set()
        self._scratches: list[tuple[Scratch, Run, PackPlan]] = []
        self._tell_once = cache(log.warning)

    def folder(self, run: Run) -> RunFolder:
        return RunFolder(self.out / run.id)

    def beside_format_1(self, run: Run) -> Run:
        """A finished run of format 1 lacks scores for each example. It stays, and its successor gets a new folder."""
        successor = replace(run, id=f"{run.id}-2")
        older = self._stored(run)
        is_taken = older is not None and older.format == 1 and older.result.status in _FINISHED
        return successor if is_taken or self.folder(successor).path.exists() else run

    def _stored(self, run: Run, tell: bool = False) -> Record | None:
        try:
            return self.folder(run).record() if self.folder(run).exists else None
        except Damaged as error:
            if tell:
                log.warning("%s; the run is trained again.", error)
            return None

    def _has_scores(self, run: Run, record: Record, tell: bool = False) -> bool:
        try:
            self.folder(run).check_scores(record)
        except Damaged as error:
            if tell:
                log.warning("%s; the run is trained again.", error)
            return False
        return True

    def _needs_training(self, run: Run, record: Record | None, tell: bool = False) -> bool:
        if record is None or record.result.status == "partial" or not self._has_scores(run, record, tell):
            return True
        if changed := changed_read(record.result.reads):
            if tell:
                self._tell_once(f"{changed} has changed, so the runs that read it are trained again.")
            return True
        if record.result.status == "done" and self.keep_weights:
            try:
                self.folder(run).weights(record)
            except InputError:
                return True
        return False

    def plan(self, runs: Sequence[Run], machine: Machine) -> list[PackPlan]:
        """Pack the runs that are missing, unfinished or failed. Writes nothing."""
        records = {run.id: record for run in runs if (record := self._stored(run, tell=True))}
        failed = {run_id for run_id, record in records.items() if record.result.status == "failed"}
        self.wanted = failed | {run.id for run in runs if self._needs_training(run, records.get(run.id), tell=True)}
        return plan_packs(runs, self.wanted, records, machine) if self.wanted else []

    def enter(self, runs: Sequence[Run], machine: Machine) -> list[PackPlan]:
        """Plan, and record the plan, so that a restart or a second command forms the same packs."""
        self.out.mkdir(parents=True, exist_ok=True)
        with store_lock(self.out):
            packs = self.plan(runs, machine)
            pack_of = {run.id: pack for pack in packs for run in pack.runs if run.id in self.wanted}
            for run in runs:
                folder = self.folder(run)
                folder.add_roles(run.roles)
                with folder.held() as ours:
                    if ours and run.id in pack_of:
                        self._queue(run, pack_of[run.id])
                    elif ours:
                        folder.tidy()
        return packs

    def _queue(self, run: Run, pack: PackPlan) -> None:
        record = self._stored(run)
        if record is None or record.result.status == "failed":
            self._write(run, pack, Outcome(Result(steps=max(checkpoints(self.folder(run).path), default=0))))
        elif record.result.status == "partial" and record.placement != pack.placement:
            self._write(run, pack, Outcome(record.result))

    def claim(self, pack: PackPlan) -> tuple[ExitStack, list[Run], list[Run]]:
        """Lock a pack's unfinished runs. Returns the locks, those runs, and the ones that another command holds."""
        with store_lock(self.out), ExitStack() as locks:
            ours, held = [], []
            for run in (run for run in pack.runs if run.id in self.wanted):
                if not locks.enter_context(self.folder(run).held()):
                    held.append(run)
                elif self._needs_training(run, self._stored(run)):
                    ours.append(run)
            return locks.pop_all(), ours, held

    def note_progress(self, pack: PackPlan, runs: Iterable[Run], step: int) -> None:
        try:
            self.settle(pack, {run.id: Outcome(Result(steps=step)) for run in runs})
        except OSError:  # the checkpoint is what counts
            log.debug("The step of a checkpoint could not be recorded.")

    def settle(self, pack: PackPlan, outcomes: dict[str, Outcome]) -> None:
        """Store outcomes. A finished result stays as it is, unless its scores are lost or its data has changed."""
        finished = []
        for run in pack.runs:
            if outcome := outcomes.get(run.id):
                outcome = self._unless_mixed_up(run, pack, outcome)
                status, stored = outcome.result.status, self._stored(run)
                if stored is None or stored.result.status != "done" or changed_read(stored.result.reads):
                    self._write(run, pack, outcome)
                elif status == "done":
                    self._complete(run, pack, stored, outcome)
                if status in _FINISHED:
                    finished.append(run)
        if finished:
            with store_lock(self.out):
                for run in finished:
                    self.folder(run).tidy()

    def _unless_mixed_up(self, run: Run, pack: PackPlan, outcome: Outcome) -> Outcome:
        """Runs that kept their weights in one file at one time fail, the one that is already stored too."""
        if not (scratch := outcome.scratch) or not scratch.files:
            return outcome
        for earlier, its_run, its_pack in self._scratches:
            if shared := scratch.shared_with(earlier):
                error = (
                    f"runs side by side wrote and loaded {shared}, so one may have scored another's model; "
                    "keep it in a tempfile.TemporaryDirectory(), or train one at a time with OMP_NUM_THREADS=1"
                )
                self._tell_once(f"A run failed: {error}")
                outcome = Outcome(Result(status="failed", error=error))
                self._write(its_run, its_pack, outcome)
        self._scratches.append((scratch, run, pack))
        return outcome

    def _complete(self, run: Run, pack: PackPlan, stored: Record, outcome: Outcome) -> None:
        """Give a finished run what it was trained again for. Another pack rounds its sums differently."""
        old, new = stored.result, outcome.result
        if not self._has_scores(run, stored):  # curves and scores must come from one training
            if old.weights and outcome.weights is None:
                new = new.model_copy(
                    update={"weights": old.weights, "weights_curves": old.weights_curves or old.curves}
                )
            self._write(run, pack, replace(outcome, result=new))
        elif outcome.weights is not None:
            old.weights_curves = new.curves
            self.folder(run).write(stored, outcome.weights)

    def _write(self, run: Run, pack: PackPlan, outcome: Outcome) -> None:
        record = run.record().model_copy(update={"placement": pack.placement, "result": outcome.result})
        record.data = outcome.data or record.data
        if course := outcome.result.course:
            record.total_steps = course.total_steps
        self._keep_traceback(run, outcome)
        self.folder(run).write(record, outcome.weights, outcome.scores)

    def _keep_traceback(self, run: Run, outcome: Outcome) -> None:
        path = self.folder(run).path / TRACEBACK
        if outcome.traceback is None:
            path.unlink(missing_ok=True)
            return
        write_atomically(path, outcome.traceback.encode(errors="backslashreplace"))
        if outcome.result.error not in self._failures_told:
            self._failures_told.add(outcome.result.error)
            log.warning("A run failed: %s (traceback in %s)", outcome.result.error, path)
