"""The pace of a step on a GPU, once everything is compiled.

Each contestant is a process. Several prepare at once, and then take turns to be timed on a quiet device.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from benchmarks.peer import Peer
from benchmarks.workloads import Workload

_AT_ONCE = 8  # with their compilers, they take 35 GB of a GPU


@dataclass(frozen=True)
class Entrant:
    workload: Workload
    data: str
    style: str
    """A peer's, or `sweep` or `train` for cdrop."""
    schedule: str = "curriculum"
    """A peer's."""


class _Turn:
    """It is also cdrop's link to its command, which it keeps waiting at the first step."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, FileLock(folder / "turn")
        self.began = 0.0

    def take(self) -> None:
        (self._folder / f"{os.getpid()}.ready").touch()
        while not (self._folder / "go").exists():
            time.sleep(0.1)
        self._lock.acquire()  # until the process ends
        self.began = time.perf_counter()

    def send(self, event: Any) -> None:
        if event.kind == "note":
            raise RuntimeError(event.text)
        if event.kind == "progress" and not event.text and not self.began:
            self.take()

    def stopping(self) -> bool:
        return False


def _cdrop_ms(entrant: Entrant, device: str, turn: _Turn) -> float:
    from cdrop_cli.api import plan_sweep
    from cdrop_cli.registry.discovery import load_registry
    from cdrop_cli.study.packing import company, plan_packs
    from cdrop_cli.workers.environment import Environment
    from cdrop_cli.workers.job import Job, train_job

    recipe = entrant.workload.recipe(Path(entrant.data))
    sweep = plan_sweep([recipe], device=device, single=entrant.style == "train")
    packs = plan_packs(sweep.runs, {run.id for run in sweep.runs}, {}, sweep.machine)
    packs = packs[: company(packs, sweep.machine)]
    wanted = {run.id for pack in packs for run in pack.runs}
    train_job(Job(packs, wanted, Environment.here(load_registry(), None), Path("unsaved"), False), device, turn)
    return 1000 * (time.perf_counter() - turn.began) / entrant.workload.steps / len(wanted)


def _peer_ms(entrant: Entrant, device: str, bf16: bool, turn: _Turn) -> float:
    peer = Peer(entrant.style, entrant.workload, Path(entrant.data), device, bf16)
    return 1000 * peer.train(entrant.schedule, 0, warm_up=5, when_warm=turn.take)["seconds"] / entrant.workload.steps


def step_ms(entrants: Sequence[Entrant], device: str, bf16: bool) -> list[float]:
    """For each entrant, milliseconds per step per run, with evaluation."""
    heats = (entrants[start : start + _AT_ONCE] for start in range(0, len(entrants), _AT_ONCE))
    return [ms for heat in heats for ms in _heat(heat, device, bf16)]


def _heat(entrants: Sequence[Entrant], device: str, bf16: bool) -> list[float]:
    cores_each = max(1, (os.cpu_count() or 1) // len(entrants))
    variables = {
        "CDROP_COMPILE": "always",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "LOKY_MAX_CPU_COUNT": str(max(4, cores_each)),
    }
    variables["CUDA_DEVICE_MAX_CONNECTIONS"] = "8"  # enough for a pack, and a GPU has too few for 32 in each process
    with tempfile.TemporaryDirectory() as folder:
        processes = [
            subprocess.Popen(
                [sys.executable, "-m", __name__, json.dumps([asdict(entrant), device, bf16, folder])],
                stdout=subprocess.PIPE,
                env=variables | os.environ,
            )
            for entrant in entrants
        ]
        while any(each.poll() is None and not Path(folder, f"{each.pid}.ready").exists() for each in processes):
            time.sleep(0.2)
        Path(folder, "go").touch()
        outputs = [process.communicate()[0] for process in processes]
    if not all(outputs):
        raise RuntimeError("a contestant failed; its error is above")
    return list(map(float, outputs))


def main() -> None:
    fields, device, bf16, folder = json.loads(sys.argv[1])
    entrant, turn = Entrant(**fields | {"workload": Workload(**fields["workload"])}), _Turn(Path(folder))
    is_cdrop = entrant.style in ("sweep", "train")
    print(_cdrop_ms(entrant, device, turn) if is_cdrop else _peer_ms(entrant, device, bf16, turn), flush=True)
    os._exit(0)  # at once, so that nothing of this process runs during the next turn


if __name__ == "__main__":
    from cdrop_cli.base.process import claim_process

    claim_process()
    main()
