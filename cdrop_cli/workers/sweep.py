"""A sweep from start to end: recipes in, run folders out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cdrop_cli.analysis.rows import StoredRun
from cdrop_cli.base.errors import InputError
from cdrop_cli.recipe.expand import Request
from cdrop_cli.study.announce import announce
from cdrop_cli.study.ledger import Ledger
from cdrop_cli.study.packing import width
from cdrop_cli.study.runs import Run
from cdrop_cli.workers.crew import Crew
from cdrop_cli.workers.dispatch import Dispatcher
from cdrop_cli.workers.progress import Progress, Tracker
from cdrop_cli.workers.signals import deferred_signals


@dataclass(frozen=True)
class Preview:
    runs: list[Run]
    wanted: set[str]
    memory: int
    seconds: float | None
    """None for a cluster, whose speed cannot be timed from here."""


def output_folder(out: Path) -> Path:
    out = out.expanduser()
    if blocker := next((path for path in (out, *out.parents) if path.is_file()), None):
        raise InputError(f"--out: {blocker} is a file, not a folder")
    return out


class Sweep:
    """Validated and resolved when it is made. Nothing is written or trained until `train`."""

    def __init__(self, requests: Sequence[Request], crew: Crew, out: Path, keep_weights: bool = False) -> None:
        self.requests, self.crew, self.machine = requests, crew, crew.machine
        self._ledger = Ledger(out, keep_weights)
        self.runs = [self._ledger.beside_format_1(run) for run in crew.resolve(requests)]

    def preview(self, announced: bool = True) -> Preview:
        machine = self.machine
        packs = self._ledger.plan(self.runs, machine)
        if announced:
            announce(self.runs, packs, self._ledger, machine)
        at_once = width(packs, machine)
        sharing = at_once if machine.kind == "cpu" and not machine.remote else 1
        memory = max((pack.memory for pack in packs), default=0) * sharing
        return Preview(self.runs, self._ledger.wanted, memory, self.crew.estimate_seconds(packs))

    def train(self, show: Callable[[Progress], None], announced: bool = True) -> None:
        with deferred_signals() as stopping:
            packs = self._ledger.enter(self.runs, self.machine)
            if announced:
                announce(self.runs, packs, self._ledger, self.machine)
            finished = (run for run in self.runs if run.id not in self._ledger.wanted)
            self.crew.audience.replay((run, self._ledger.folder(run).record().result) for run in finished)
            if packs:
                tracker = Tracker(packs, self._ledger.wanted, show)
                Dispatcher(self.crew, self._ledger, tracker, stopping, packs).run()

    def stored(self) -> list[StoredRun]:
        """This sweep's runs, in this sweep's roles."""
        folders = ((self._ledger.folder(run), run.roles) for run in self.runs)
        return [StoredRun(folder.path, folder.record(), roles) for folder, roles in folders if folder.exists]
