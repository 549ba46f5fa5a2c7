"""GPUs that admit one process at a time, as torch and nvidia-smi describe them."""

import os
import subprocess
from contextlib import closing
from types import SimpleNamespace

import pytest
import torch

from cdrop_cli import InputError
from cdrop_cli.api import plan_sweep
from cdrop_cli.engine.machine import find_machine, settled_on
from cdrop_cli.registry.discovery import load_registry
from cdrop_cli.study.packing import plan_packs
from cdrop_cli.workers import crew
from cdrop_cli.workers.local import Inline, Processes

GIB = 1 << 30
# In the order of the bus, which is not torch's, and with a card that this process may not use.
LISTING = "GPU-c, 1, Default\nGPU-b, 10240, {mode}\nGPU-a, 30720, {mode}\n"


@pytest.fixture
def gpus(monkeypatch):
    def opens_a_context(*arguments):
        pytest.fail("this process has taken a GPU")

    def install(mode="Exclusive_Process", listing=LISTING):
        cards = [SimpleNamespace(uuid=uuid, total_memory=40 * GIB, major=major) for uuid, major in (("a", 8), ("b", 7))]
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
        monkeypatch.setattr(torch.cuda, "get_device_properties", cards.__getitem__)
        for name in ("mem_get_info", "device", "set_device", "is_bf16_supported", "synchronize", "current_stream"):
            monkeypatch.setattr(torch.cuda, name, opens_a_context)
        monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(stdout=listing.format(mode=mode)))

    return install


def test_free_memory_and_precision_are_found_without_a_context(gpus):
    gpus()
    first, both = find_machine("cuda:0"), find_machine()
    assert (first.memory, first.native_bf16, first.exclusive) == (30 * GIB, True, True)
    assert (both.memory, both.native_bf16, both.slots) == (10 * GIB, False, ("cuda:0", "cuda:1"))
    gpus(listing="GPU-a, [N/A], Default\n")
    assert (find_machine().memory, find_machine().exclusive) == (40 * GIB, False)


@pytest.mark.parametrize(
    ("mode", "device", "expected"),
    [("Exclusive_Process", "cuda", Processes), ("Exclusive_Process", "cuda:1", Inline), ("Default", "cuda", Inline)],
)
def test_the_command_trains_a_brief_sweep_itself_unless_a_worker_may_need_that_gpu(tiny, gpus, mode, device, expected):
    requests = plan_sweep([tiny()], device="cpu").requests
    gpus(mode)
    with closing(crew.Crew(load_registry(), device=device)) as ours:
        runs = ours.resolve(requests)
        packs = plan_packs(runs, {run.id for run in runs}, {}, ours.machine)
        assert type(workers := ours.workers_for(packs)) is expected
        assert expected is Inline or ours.workers_for(packs[:1]) is workers


def test_features_and_timed_steps_are_left_to_the_first_gpus_process(tiny, gpus, monkeypatch):
    planned = plan_sweep([tiny()], device="cpu")
    packs = plan_packs(planned.runs, {run.id for run in planned.runs}, {}, planned.machine)
    settings = planned.requests[0].settings
    sampling = settings.dataset.sampling.model_copy(update={"features": "resnet18"})
    data = settings.dataset.model_copy(update={"sampling": sampling})
    request, sent = SimpleNamespace(settings=SimpleNamespace(dataset=data)), []
    gpus()
    monkeypatch.setattr(Processes, "call", lambda self, work: sent.append((work.func.__name__, work.args[2])))
    with closing(crew.Crew(load_registry())) as ours:
        ours._compute_features([request])
        ours._compute_features([request])
        ours.estimate_seconds(packs)
    assert sent == [("_fill_cache", "cuda:0"), ("estimate_seconds", "cuda:0")]


def test_a_call_runs_in_a_worker_process():
    with closing(Processes(("cpu", "cpu"))) as processes:
        assert processes.call(os.getppid) == os.getpid()


def test_a_gpu_that_another_process_has_is_named():
    with pytest.raises(InputError, match="admits one process at a time"), settled_on(torch.device("cpu"), 1):
        raise RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable")
