"""A sweep from start to end: recipes in, run folders out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cdrop_cli.base.errors import InputError, missing_extra
from cdrop_cli.engine.machine import find_machine
from cdrop_cli.recipe.expand import Request
from cdrop_cli.registry.discovery import Registry
from cdrop_cli.store.folder import RunFolder
from cdrop_cli.store.records import Role
from cdrop_cli.study.announce import announce
from cdrop_cli.study.ledger import Ledger
from cdrop_cli.study.packing import PackPlan, width
from cdrop_cli.study.resolve import Resolver
from cdrop_cli.study.runs import Run
from cdrop_cli.workers.compiling import compile_policy
from cdrop_cli.workers.dispatch import Dispatcher
from cdrop_cli.workers.environment import Environment, remember
from cdrop_cli.workers.estimate import estimate_seconds
from cdrop_cli.workers.local import Inline, Processes, Workers
from cdrop_cli.workers.progress import Progress, Tracker
from cdrop_cli.workers.signals import deferred_signals

if TYPE_CHECKING:
    from cdrop_cli.workers.cluster import Cluster

_WORTH_A_PROCESS_SECONDS = 3.0


@dataclass(frozen=True)
class Preview:
    runs: list[Run]
    wanted: set[str]
    memory: int
    seconds: float | None
    """None for a cluster, whose speed cannot be timed from here."""


def _connect(address: str, device: str) -> "Cluster":
    try:
        from cdrop_cli.workers.cluster import Cluster
    except ImportError:
        raise missing_extra("--cluster", "cluster") from None
    return Cluster(address, device)


class Sweep:
    """Validated and resolved when it is made. Nothing is written or trained until `train`."""

    def __init__(
        self,
        requests: Sequence[Request],
        registry: Registry,
        out: Path,
        data_folder: Path | None = None,
        device: str = "auto",
        keep_weights: bool = False,
        cluster: str | None = None,
    ) -> None:
        if blocker := next((path for path in (out, *out.parents) if path.is_file()), None):
            raise InputError(f"--out: {blocker} is a file, not a folder")
        compile_policy()  # a misspelt one is refused before anything starts
        self.requests = requests
        self._ledger = Ledger(out, keep_weights)
        self._environment = Environment.here(registry, data_folder)
        self._cluster = _connect(cluster, device) if cluster else None
        try:
            self.machine = self._cluster.machine if self._cluster else find_machine(device)
            resolver = Resolver(registry, data_folder, self.machine)
            self.runs = [self._ledger.beside_format_1(run) for run in resolver.resolve(requests)]
            remember(resolver.splits(requests[-1].settings.dataset))
            if self._cluster:
                self._cluster.check(self._environment, self.runs)
        except BaseException:
            self._disconnect()
            raise

    def folders(self) -> list[tuple[RunFolder, list[Role]]]:
        return [(self._ledger.folder(run), run.roles) for run in self.runs]

    def _disconnect(self) -> None:
        if self._cluster:
            self._cluster.close()

    def preview(self) -> Preview:
        self._disconnect()
        packs = self._ledger.plan(self.runs, self.machine)
        announce(self.runs, packs, self._ledger, self.machine)
        at_once = width(packs, self.machine)
        sharing = at_once if self.machine.kind == "cpu" and not self._cluster else 1
        memory = max((pack.memory for pack in packs), default=0) * sharing
        seconds = None if self._cluster else estimate_seconds(packs, self._environment, self.machine.slots[0], at_once)
        return Preview(self.runs, self._ledger.wanted, memory, seconds)

    def train(self, show: Callable[[Progress], None]) -> None:
        with deferred_signals() as stopping:
            try:
                packs = self._ledger.enter(self.runs, self.machine)
                announce(self.runs, packs, self._ledger, self.machine)
                if packs:
                    tracker = Tracker(packs, self._ledger.wanted, show)
                    workers = self._workers(packs)
                    Dispatcher(workers, self.machine, self._ledger, self._environment, tracker, stopping).run(packs)
            finally:
                self._disconnect()

    def _workers(self, packs: Sequence[PackPlan]) -> Workers:
        brief = sum(pack.rough_seconds for pack in packs) < _WORTH_A_PROCESS_SECONDS
        devices = self.machine.slots[: 1 if brief else width(packs, self.machine)]
        return self._cluster or (Processes(devices) if len(devices) > 1 else Inline(devices[0]))
