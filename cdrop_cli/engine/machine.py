"""The devices at hand, and setting a process up to train on one."""

import platform
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass

import torch
from loky import cpu_count

from cdrop_cli.base.errors import InputError
from cdrop_cli.base.host import free_memory
from cdrop_cli.engine.internals import cpu_has_bf16

# The physical cores, or OMP_NUM_THREADS. Read once, because a cluster worker's other threads change it.
_TORCH_THREADS = torch.get_num_threads()
_QUERY_SECONDS = 10.0


@dataclass(frozen=True)
class Machine:
    """Places where packs can train at the same time: CPU cores, GPUs, or a cluster's workers."""

    kind: str
    slots: tuple[str, ...]
    """The device of each place."""
    memory: int
    """Free bytes: of the smallest GPU, of the host, or for a thread of the smallest cluster worker."""
    native_bf16: bool
    remote: bool = False
    exclusive: bool = False
    """A GPU among them admits one process at a time."""
    tightest: str = ""
    """In words, the cluster worker that has only `memory`."""

    def precision(self, asked: str) -> str:
        return asked if asked != "auto" else "bf16" if self.native_bf16 else "fp32"


@dataclass(frozen=True)
class _Gpu:
    free: int
    native_bf16: bool
    exclusive: bool


def _gpus(numbers: Sequence[int]) -> list[_Gpu]:
    """This opens no context. `mem_get_info` would, and so take a GPU in exclusive-process mode from its worker."""
    query = ["nvidia-smi", "--query-gpu=uuid,memory.free,compute_mode", "--format=csv,noheader,nounits"]
    listing = ""
    with suppress(OSError, subprocess.TimeoutExpired):
        listing = subprocess.run(query, capture_output=True, text=True, timeout=_QUERY_SECONDS).stdout
    listed = {uuid: (int(free) << 20, mode) for uuid, free, mode in re.findall(r"GPU-(\S+), (\d+), (\S+)", listing)}
    gpus = []
    for found in map(torch.cuda.get_device_properties, numbers):
        # An AMD card, or a slice of a card, is not listed. If it is not all free, its packs are halved until they fit.
        free, mode = listed.get(str(found.uuid), (found.total_memory, "Default"))
        gpus.append(_Gpu(free, found.major >= 8, mode == "Exclusive_Process"))
    return gpus


def find_machine(asked: str = "auto") -> Machine:
    asked = asked.strip().lower()
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,3})?", asked):
        raise InputError(f"--device: {asked!r} is not one of auto, cpu, cuda, cuda:N or mps")
    if asked == "auto":
        asked = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    host = free_memory()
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
    gpus = _gpus(numbers)
    return Machine(
        "cuda",
        tuple(f"cuda:{number}" for number in numbers),
        min(gpu.free for gpu in gpus),
        all(gpu.native_bf16 for gpu in gpus),
        exclusive=any(gpu.exclusive for gpu in gpus),
    )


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
    except RuntimeError as error:
        if "busy or unavailable" in str(error):
            raise InputError(f"{device} admits one process at a time, and another one has it") from None
        raise
    finally:
        torch.set_num_threads(before[0])
        torch.backends.cudnn.benchmark = before[1]
        torch.set_flush_denormal(False)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or bool(
        re.search("out of memory|can't allocate memory", str(error))
    )
