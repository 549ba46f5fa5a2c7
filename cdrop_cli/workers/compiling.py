"""Deciding whether a job's packs are worth compiling, and moving them to their compiled programs when those are ready.

On a GPU compiling happens beside the training, so a job pays only for loading the programs and checking them. On a CPU
there is no core to spare, and a resumed run must round as before: there the plan alone decides, and training waits.
"""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from pathlib import Path

import torch
from loky import cpu_count

from cdrop_cli.base.digests import digest, source_digest
from cdrop_cli.base.errors import InputError, unknown
from cdrop_cli.data.cache import cache_folder
from cdrop_cli.engine.fast.programs import Flat, load_program, signatures
from cdrop_cli.engine.fast.speeding import adopt
from cdrop_cli.engine.machine import device_name
from cdrop_cli.engine.pack import Pack
from cdrop_cli.study.packing import PackPlan
from cdrop_cli.workers.compiler import Compiler, Order
from cdrop_cli.workers.environment import Environment

_POLICIES = ("auto", "always", "never")
_TIMING_SECONDS = 0.5
# As measured on an H100: the share of a captured step's time that compiling saves, and what it costs.
_SAVED_IF_STACKED, _SAVED_OTHERWISE = 0.5, 0.3
_IMPORT_SECONDS, _LOAD_SECONDS, _CHECK_SECONDS, _COMPILE_SECONDS = 8.0, 0.5, 0.2, 25.0
_COMPILER_BYTES = 2 << 30
# On a CPU, compiling takes up to 45 s and saves a quarter of the time of a small dense network, and nothing of others.
_CPU_WORTH_SECONDS, _CPU_MOST_PARAMETERS, _CPU_MOST_ACTIVATIONS = 200.0, 500_000, 20_000
# In fp32 a pack's time is in its products. Compiling then saves only Python's share, about a millisecond a step.
_FP32_WORTH_STEPS = 100_000


def compile_policy() -> str:
    policy = os.environ.get("CDROP_COMPILE", "").strip().lower() or "auto"
    if policy not in _POLICIES:
        raise InputError(f"CDROP_COMPILE: {unknown('value', policy, _POLICIES)}")
    return policy


_programs: dict[Path, Flat] = {}
"""Those that this process has loaded."""
_left_running: list[Compiler] = []
"""By an earlier job, for the packs that follow it."""


def _loaded(path: Path) -> Flat:
    if path not in _programs:
        try:
            _programs[path] = load_program(path)
        except Exception:
            path.unlink(missing_ok=True)  # so that the next command compiles it again
            raise
    return _programs[path]


def _orders(plan: PackPlan, pack: Pack) -> list[Order]:
    """A file is named by all that decides its code, which leaves out seeds, schedules, rates and the run's length."""
    run, device = plan.runs[0], pack.training.device
    code = [source_digest("cdrop_cli"), torch.__version__]
    machine = [str(device), device_name(device), plan.threads, torch.backends.cpu.get_cpu_capability()]
    model = [run.network.structure, run.network.source, run.network.loaded, plan.precision]
    # What an objective has fitted goes into the code, and a plugin's objective may have changed with its file.
    data = [
        run.data.fingerprint,
        run.data.score.loss,
        run.data.moments,
        run.settings.augment,
        pack.training.label_smoothing,
    ]
    return [
        Order(plan, index, program, cache_folder() / "compiled" / digest(code, machine, model, data, signature))
        for index, lane in enumerate(pack.lanes)
        for program, signature in signatures(lane).items()
    ]


def _repays_on_a_cpu(plan: PackPlan) -> bool:
    found = plan.runs[0].network.survey
    is_small = found.parameters <= _CPU_MOST_PARAMETERS and found.activations <= _CPU_MOST_ACTIVATIONS
    is_long = plan.rough_seconds > _CPU_WORTH_SECONDS
    if plan.precision == "fp32":
        is_long = plan.runs[0].horizon.steps > _FP32_WORTH_STEPS
    return plan.kind == "cpu" and is_small and is_long and not found.convolutional


@dataclass(frozen=True)
class _Candidate:
    plan: PackPlan
    pack: Pack
    orders: list[Order]

    @property
    def is_ready(self) -> bool:
        has_steps_left = self.pack.steps_done < self.pack.training.horizon.steps
        return has_steps_left and all(order.path.exists() for order in self.orders)

    def adopt(self) -> None:
        paths = {(order.lane, order.program): order.path for order in self.orders}
        adopt(self.pack, lambda lane, program: _loaded(paths[lane, program]))


class Compilation:
    def __init__(
        self, packs: Sequence[tuple[PackPlan, Pack]], environment: Environment, to_come: Mapping[str, float]
    ) -> None:
        self._packs, self._environment, self._to_come, self._policy = packs, environment, to_come, compile_policy()
        if self._policy == "auto" and _repays_on_a_cpu(packs[0][0]):
            self._policy = "always"
        self._waiting = [_Candidate(plan, pack, _orders(plan, pack)) for plan, pack in packs if self._may_compile(pack)]
        self._compilers: list[Compiler] | None = None
        self._began, self._steps_then = time.monotonic(), self._steps_done()

    def _may_compile(self, pack: Pack) -> bool:
        lane = pack.lanes[0]
        return not lane.needs_host and {"always": True, "never": False, "auto": lane.routine.captured}[self._policy]

    @property
    def activity(self) -> str:
        return "compiling" if self._waiting and self._compilers else ""

    @property
    def holds_up_training(self) -> bool:
        return self._policy == "always" and bool(self._waiting)

    def _steps_done(self) -> int:
        return sum(pack.steps_done for _, pack in self._packs)

    def _seconds_left(self) -> float:
        """At the pace so far, for these packs and for those of their shapes that will follow."""
        steps = 0.0
        for plan, pack in self._packs:
            pack.wait()
            followers = self._to_come.get(plan.runs[0].shape, 0) / len(plan.runs)
            steps += pack.training.horizon.steps * (1 + followers) - pack.steps_done
        return steps * (time.monotonic() - self._began) / max(1, self._steps_done() - self._steps_then)

    def _repays(self, after_seconds: float = 0.0) -> bool:
        if self._policy == "always":
            return True
        paths = {order.path for candidate in self._waiting for order in candidate.orders}
        cost = _CHECK_SECONDS * sum(len(candidate.pack.lanes) for candidate in self._waiting)
        cost += _LOAD_SECONDS * len(paths - _programs.keys()) + (0 if _programs else _IMPORT_SECONDS)
        saved = _SAVED_IF_STACKED if all(candidate.plan.stacked for candidate in self._waiting) else _SAVED_OTHERWISE
        return (self._seconds_left() - after_seconds) * saved > cost

    def attend(self) -> None:
        """Call this now and then while the packs train."""
        if not self._waiting or (self._policy == "auto" and time.monotonic() < self._began + _TIMING_SECONDS):
            return
        if self._compilers is None:
            self._compilers, _left_running[:] = list(_left_running), []
            self._compilers += self._start({path for compiler in self._compilers for path in compiler.paths})
        if not any(compiler.is_running for compiler in self._compilers):
            self._finish(self._compilers)

    def _start(self, in_hand: set[Path]) -> list[Compiler]:
        missing = {order.path: order for each in self._waiting for order in each.orders if not order.path.exists()}
        orders, cores = [order for path, order in missing.items() if path not in in_hand], cpu_count()
        device = self._packs[0][1].training.device
        count = min(len(orders), max(1, cores - 2) if device.type == "cuda" else 1)
        if orders and device.type == "cuda":
            each = _COMPILER_BYTES + max(order.plan.memory for order in orders)
            count = min(count, torch.cuda.mem_get_info(device)[0] // each)
        if not count or not self._repays(after_seconds=_COMPILE_SECONDS * ceil(len(orders) / count)):
            return []
        threads = min(4, max(1, cores // count)) if device.type == "cuda" else 1
        shares = [orders[len(orders) * part // count : len(orders) * (part + 1) // count] for part in range(count)]
        return [Compiler(share, self._environment, str(device), threads) for share in shares]

    def _finish(self, compilers: Sequence[Compiler]) -> None:
        if fault := next(filter(None, (compiler.fault for compiler in compilers)), None):
            self._waiting[0].pack.notes.append(f"The step cannot be compiled, so it runs as it is ({fault}).")
        self._waiting = [candidate for candidate in self._waiting if candidate.is_ready]
        if self._waiting and self._repays():
            for candidate in self._waiting:
                candidate.adopt()
        self._waiting = []

    def close(self) -> None:
        for compiler in self._compilers or ():
            if self._to_come and compiler.is_running:
                _left_running.append(compiler)
            else:
                compiler.close()
