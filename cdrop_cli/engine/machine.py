"""The devices at hand, and setting a process up to train on one."""

import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch
from loky import cpu_count

from cdrop_cli.base.errors import InputError
from cdrop_cli.engine.internals import cpu_has_bf16

# The physical cores, or OMP_NUM_THREADS. Read once, because a cluster worker's other threads change it.
_TORCH_THREADS = torch.get_num_threads()


@dataclass(frozen=True)
class Machine:
    """Places where packs can train at the same time: CPU cores, GPUs, or a cluster's workers."""

    kind: str
    slots: tuple[str, ...]
    """The device of each place."""
    memory: int
    """Free bytes: of the smallest GPU, or of the host."""
    native_bf16: bool
    remote: bool = False

    def precision(self, asked: str) -> str:
        return asked if asked != "auto" else "bf16" if self.native_bf16 else "fp32"


def _host_memory() -> int:
    """What is free, or what a container or a Slurm job is allowed if that is less."""
    limits = [psutil.virtual_memory().available]
    if Path("/proc/self/cgroup").exists():
        group = Path("/sys/fs/cgroup" + Path("/proc/self/cgroup").read_text().splitlines()[-1].rpartition(":")[2])
        files = [folder / "memory.max" for folder in (group, *group.parents)]
        limits += [int(text) for file in files if file.exists() and (text := file.read_text().strip()).isdigit()]
    return min(limits)


def find_machine(asked: str = "auto") -> Machine:
    asked = asked.strip().lower()
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,3})?", asked):
        raise InputError(f"--device: {asked!r} is not one of auto, cpu, cuda, cuda:N or mps")
    if asked == "auto":
        asked = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    host = _host_memory()
    if asked == "cpu":
        cores = min(cpu_count(), _TORCH_THREADS)
        return Machine("cpu", ("cpu",) * cores, host, cpu_has_bf16())
    if asked == "mps":
        if not torch.backends.mps.is_available():
            raise InputError("--device mps: this machine has no Apple GPU that torch can use")
        return Machine("mps", ("mps",), min(host, torch.mps.recommended_max_memory()), False)
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    numbers = [int(asked[5:])] if ":" in asked else list(range(count))
    if not numbers or max(numbers) >= count:
        raise InputError(f"--device {asked}: torch sees {count} CUDA devices")
    free = min(torch.cuda.mem_get_info(number)[0] for number in numbers)
    bf16 = all(torch.cuda.get_device_capability(number)[0] >= 8 for number in numbers)
    return Machine("cuda", tuple(f"cuda:{number}" for number in numbers), free, bf16)


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return f"cuda ({torch.cuda.get_device_name(device)})"
    return f"{device.type} ({platform.machine()})"


@contextmanager
def settled_on(device: torch.device, threads: int) -> Iterator[None]:
    """Set the calling thread up to train, and put back afterwards what a notebook would notice."""
    before = torch.get_num_threads(), torch.backends.cudnn.benchmark
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    torch.set_flush_denormal(threads == 1)  # it would reach only one of several threads
    try:
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext(), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(before[0])
        torch.backends.cudnn.benchmark = before[1]
        torch.set_flush_denormal(False)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or bool(
        re.search("out of memory|can't allocate memory", str(error))
    )
