"""The machine that a command trains on, with the workers that it has started there."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import torch

from cdrop_cli.base.errors import missing_extra
from cdrop_cli.data.prepare import partition
from cdrop_cli.engine.machine import find_machine, settled_on
from cdrop_cli.recipe.expand import Request
from cdrop_cli.recipe.schema import Data
from cdrop_cli.registry.discovery import Registry
from cdrop_cli.study.packing import PackPlan, width
from cdrop_cli.study.resolve import Resolver
from cdrop_cli.study.runs import Run
from cdrop_cli.workers.compiling import compile_policy
from cdrop_cli.workers.environment import Environment, remember
from cdrop_cli.workers.estimate import estimate_seconds
from cdrop_cli.workers.live.audience import Audience
from cdrop_cli.workers.local import Inline, Processes, Workers

if TYPE_CHECKING:
    from cdrop_cli.workers.remote.cluster import Cluster

T = TypeVar("T")
_WORTH_A_PROCESS_SECONDS = 3.0


def _connect(address: str, device: str) -> "Cluster":
    try:
        from cdrop_cli.workers.remote.cluster import Cluster
    except ImportError:
        raise missing_extra("--cluster", "cluster") from None
    return Cluster(address, device)


def _fill_cache(data: Data, environment: Environment, device: str) -> None:
    with settled_on(torch.device(device), torch.get_num_threads()):
        partition(data, environment.data_folder, environment.registry())


class Crew:
    """It can serve one sweep after another, without reading the data or starting its processes again."""

    def __init__(
        self,
        registry: Registry,
        data_folder: Path | None = None,
        device: str = "auto",
        cluster: str | None = None,
        tensorboard: Path | None = None,
    ) -> None:
        compile_policy()  # a misspelt one is refused before anything starts
        self.audience = Audience(registry, tensorboard)
        self.environment = Environment.here(registry, data_folder)
        self._cluster = _connect(cluster, device) if cluster else None
        self.machine = self._cluster.machine if self._cluster else find_machine(device)
        self._resolver = Resolver(registry, data_folder, self.machine)
        self._processes: Processes | None = None
        self._seconds_asked = 0.0
        self._featured: set[Data] = set()

    def resolve(self, requests: Sequence[Request]) -> list[Run]:
        """These requests' runs, once it is certain that every worker can train them."""
        try:
            self._compute_features(requests)
            runs = self._resolver.resolve(requests)
            remember(self._resolver.splits(requests[-1].settings.dataset))
            if self._cluster:
                self._cluster.check(self.environment, runs)
        except BaseException:
            self.close()
            raise
        return runs

    def _compute_features(self, requests: Sequence[Request]) -> None:
        """Left to the reader, they would be computed in this process, on a GPU that may not be its to use."""
        if self.machine.kind == "cuda" and not self._cluster:
            for data in {request.settings.dataset for request in requests} - self._featured:
                if data.sampling.features:
                    self._with_first_device(partial(_fill_cache, data, self.environment, self.machine.slots[0]))
                    self._featured.add(data)

    def workers_for(self, packs: Sequence[PackPlan]) -> Workers:
        if self._cluster:
            return self._cluster
        self._seconds_asked += sum(pack.rough_seconds for pack in packs)
        is_brief = self._seconds_asked < _WORTH_A_PROCESS_SECONDS
        devices = self.machine.slots[: 1 if is_brief else width(packs, self.machine)]
        if self._gpus_belong_to_processes:
            devices = self.machine.slots  # a process starts with its first job
        return Inline(devices[0]) if len(devices) == 1 else self._processes_on(devices)

    def estimate_seconds(self, packs: Sequence[PackPlan]) -> float | None:
        """None for a cluster, whose speed cannot be timed from here."""
        if self._cluster:
            return None
        timing = partial(estimate_seconds, packs, self.environment, self.machine.slots[0], width(packs, self.machine))
        return self._with_first_device(timing)

    def _with_first_device(self, work: Callable[[], T]) -> T:
        return self._processes_on(self.machine.slots).call(work) if self._gpus_belong_to_processes else work()

    @property
    def _gpus_belong_to_processes(self) -> bool:
        """If this process trained on one, it would keep that GPU from the worker of a later and larger sweep."""
        return self.machine.exclusive and len(self.machine.slots) > 1

    def _processes_on(self, devices: tuple[str, ...]) -> Processes:
        if self._processes is None or self._processes.width != len(devices):
            self._stop_processes()
            self._processes = Processes(devices)
        return self._processes

    def _stop_processes(self) -> None:
        if self._processes:
            self._processes.close()
        self._processes = None

    def close(self) -> None:
        self._stop_processes()
        if self._cluster:
            self._cluster.close()
