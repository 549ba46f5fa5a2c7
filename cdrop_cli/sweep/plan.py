"""A sweep from start to end: recipes in, run folders out."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cdrop_cli.engine.machine import find_machine
from cdrop_cli.errors import InputError, missing_extra
from cdrop_cli.recipe.expand import Arm
from cdrop_cli.registry import Registry
from cdrop_cli.store.folder import RunFolder
from cdrop_cli.store.records import Role
from cdrop_cli.sweep.dispatch import Dispatcher
from cdrop_cli.sweep.environment import Environment, remember
from cdrop_cli.sweep.estimate import estimate_seconds
from cdrop_cli.sweep.ledger import Ledger
from cdrop_cli.sweep.local import Inline, Processes, Workers
from cdrop_cli.sweep.packing import PackPlan, width
from cdrop_cli.sweep.progress import Progress, Tracker, rough_seconds
from cdrop_cli.sweep.runs import Resolver, Run
from cdrop_cli.sweep.signals import deferred_signals

if TYPE_CHECKING:
    from cdrop_cli.sweep.cluster import Cluster

_WORTH_A_PROCESS_SECONDS = 3.0
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Preview:
    runs: list[Run]
    wanted: set[str]
    memory: int
    seconds: float | None
    """None for a cluster, whose speed cannot be timed from here."""


def _connect(address: str, device: str) -> "Cluster":
    try:
        from cdrop_cli.sweep.cluster import Cluster
    except ImportError:
        raise missing_extra("--cluster", "cluster") from None
    return Cluster(address, device)


class Sweep:
    """Validated and resolved when it is made. Nothing is written or trained until `train`."""

    def __init__(
        self,
        arms: Sequence[Arm],
        registry: Registry,
        out: Path,
        data_folder: Path | None = None,
        device: str = "auto",
        keep_weights: bool = False,
        cluster: str | None = None,
    ) -> None:
        if blocker := next((path for path in (out, *out.parents) if path.is_file()), None):
            raise InputError(f"--out: {blocker} is a file, not a folder")
        self.arms = arms
        self._ledger = Ledger(out, keep_weights)
        self._environment = Environment.here(registry, data_folder)
        self._cluster = _connect(cluster, device) if cluster else None
        try:
            self.machine = self._cluster.machine if self._cluster else find_machine(device)
            resolver = Resolver(registry, data_folder, self.machine)
            self.runs = resolver.resolve(arms)
            remember(resolver.splits(arms[-1].settings.dataset))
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
        packs = self._announce(self._ledger.plan(self.runs, self.machine))
        at_once = width(packs, self.machine)
        sharing = at_once if self.machine.kind == "cpu" and not self._cluster else 1
        memory = max((pack.memory for pack in packs), default=0) * sharing
        seconds = None if self._cluster else estimate_seconds(packs, self._environment, self.machine.slots[0], at_once)
        return Preview(self.runs, self._ledger.wanted, memory, seconds)

    def train(self, show: Callable[[Progress], None]) -> None:
        with deferred_signals() as stopping:
            try:
                packs = self._announce(self._ledger.enter(self.runs, self.machine))
                if packs:
                    tracker = Tracker(packs, self._ledger.wanted, show)
                    Dispatcher(self._workers(packs), self._ledger, self._environment, tracker, stopping).run(packs)
            finally:
                self._disconnect()

    def _workers(self, packs: Sequence[PackPlan]) -> Workers:
        brief = sum(map(rough_seconds, packs)) < _WORTH_A_PROCESS_SECONDS
        devices = self.machine.slots[: 1 if brief else width(packs, self.machine)]
        return self._cluster or (Processes(devices) if len(devices) > 1 else Inline(devices[0]))

    def _announce(self, packs: list[PackPlan]) -> list[PackPlan]:
        wanted, stored = len(self._ledger.wanted), len(self.runs) - len(self._ledger.wanted)
        if not packs:
            log.info(
                "Nothing to train: %s already in %s.",
                "the run is" if stored == 1 else f"all {stored:,} runs are",
                self._ledger.out,
            )
            return packs
        rows = [role.settings for run in self.runs for role in run.roles if role.mean_strength]
        log.info("%s", _both_vocabularies(rows))
        precisions = " and ".join(sorted({pack.precision for pack in packs}))
        if "bf16" in precisions and not self.machine.native_bf16:
            log.warning("This device has no native bf16, so train.precision: bf16 is far slower than fp32.")
        log.info(
            "%s to train%s, on %s in %s, %s at a time.",
            f"{wanted:,} run{'s' * (wanted != 1)}",
            f" ({stored:,} more already stored)" if stored else "",
            self.machine.kind,
            precisions,
            sum(len(pack.runs) for pack in packs[: width(packs, self.machine)]),
        )
        return packs


def _both_vocabularies(rows: Sequence[dict[str, float]]) -> str:
    """The paper's p keeps a unit and PyTorch's drops it, so say both."""
    groups: dict[str, set[float]] = {}
    for row in rows:
        for key in row:
            if key.startswith("retain."):
                groups.setdefault(key.removeprefix("retain."), set()).add(row[key])

    def span(values: set[float]) -> str:
        return "–".join(dict.fromkeys(f"{100 * value:.4g}" for value in (min(values), max(values)))) + "%"

    parts = [
        f"{group} keeps {span(kept)}, drops {span({1 - value for value in kept})}" for group, kept in groups.items()
    ]
    more = f"; and {len(parts) - 6} more" if len(parts) > 6 else ""
    return (
        f"At full strength: {'; '.join(parts[:6])}{more}." if parts else "No dropout: every layer keeps 100%, drops 0%."
    )
