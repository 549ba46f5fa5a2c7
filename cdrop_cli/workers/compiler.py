"""Processes that compile packs' programs into files, while the packs go on training."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import psutil
import torch
from filelock import FileLock

from cdrop_cli.base.errors import describe
from cdrop_cli.engine.fast.programs import compile_program
from cdrop_cli.engine.machine import settled_on
from cdrop_cli.study.packing import PackPlan
from cdrop_cli.workers.assembly import assemble
from cdrop_cli.workers.environment import Environment
from cdrop_cli.workers.process import serve


@dataclass(frozen=True)
class Order:
    """One program of one lane, and the file that it is to become."""

    plan: PackPlan
    lane: int
    program: str
    path: Path


class Compiler:
    def __init__(self, orders: Sequence[Order], environment: Environment, device: str, threads: int) -> None:
        self.paths = {order.path for order in orders}
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it
        variables = {"TORCHINDUCTOR_COMPILE_THREADS": str(threads), "PYTHONPATH": os.pathsep.join(sys.path)}
        variables["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"  # a GPU has only a few hundred queues for all processes
        with tempfile.TemporaryFile() as task:
            pickle.dump((orders, environment, device, os.getpid()), task)
            task.seek(0)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=task,
                stdout=self._log,
                stderr=self._log,
                env=os.environ | variables,
                start_new_session=True,  # out of reach of Ctrl-C, which is the command's to handle
            )

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    @property
    def fault(self) -> str | None:
        if not self._process.poll():
            return None
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").splitlines()
        return lines[-1] if lines and self._process.returncode > 0 else "the compiler was killed"

    def close(self) -> None:
        if self.is_running:
            with suppress(psutil.NoSuchProcess):
                for helper in psutil.Process(self._process.pid).children(recursive=True):
                    helper.kill()
            self._process.kill()
            self._process.wait()
        self._log.close()


def _compile(orders: Sequence[Order], environment: Environment, device: str) -> None:
    for _, of_one_pack in groupby(orders, lambda order: order.plan.id):
        own = list(of_one_pack)
        with settled_on(torch.device(device), own[0].plan.threads):
            pack = assemble(own[0].plan, *environment.materials(own[0].plan.runs[0]), device)
            for order in own:
                order.path.parent.mkdir(parents=True, exist_ok=True)
                with FileLock(order.path.with_suffix(".lock"), fallback_to_soft=False):  # another worker may be at it
                    if not order.path.exists():
                        compile_program(pack.lanes[order.lane], order.program, order.path)


if __name__ == "__main__":
    *work, parent = pickle.load(sys.stdin.buffer)
    serve(parent)
    try:
        _compile(*work)
    except Exception as error:
        sys.exit(describe(error))
