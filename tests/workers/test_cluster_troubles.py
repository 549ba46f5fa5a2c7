"""A real scheduler and worker, in this process so that they start at once and can be watched."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest.mock import AsyncMock

import psutil
import pytest
from distributed import Client, LocalCluster, fire_and_forget
from distributed.core import Status

from cdrop_cli import InputError, run_sweep
from cdrop_cli.analysis.rows import load_runs
from cdrop_cli.api import plan_sweep
from cdrop_cli.base.host import return_memory
from cdrop_cli.engine import machine
from cdrop_cli.workers import job
from cdrop_cli.workers.environment import Environment
from cdrop_cli.workers.remote import cluster, worker
from cdrop_cli.workers.sweep import Sweep
from tests.workers.processes import HERE_ONLY, checkpoint_files, wait_until

MIB = 1 << 20
ENDLESS = {
    "train": {
        "steps": 200_000,
        "batch_size": 16,
        "eval_every": 50_000,
        "checkpoint_seconds": 1000,
        "precision": "fp32",
    },
    "sweep": {"seeds": 1, "schedules": ["constant"]},
}


@pytest.fixture
def dask(tmp_path, monkeypatch):
    monkeypatch.setenv("CDROP_COMPILE", "never")
    monkeypatch.setattr(cluster, "QUIET_SECONDS", 0.2)
    options = {"processes": False, "protocol": "tcp://", "memory_limit": "1TB", "local_directory": tmp_path}
    with LocalCluster(n_workers=1, threads_per_worker=1, **options, **HERE_ONLY) as running:
        yield running
    wait_until(lambda: not worker._links)


@pytest.fixture
def sweep(cdrop, dask):
    return lambda *arguments, status=0: cdrop("sweep", *arguments, "--cluster", dask.scheduler_address, status=status)


@pytest.fixture
def meanwhile(monkeypatch):
    """Do something in another thread, once a job has taken a step."""
    stepped, advance = threading.Event(), job._Underway.advance
    monkeypatch.setattr(job._Underway, "advance", lambda self: (advance(self), stepped.set()))
    with ThreadPoolExecutor() as pool:
        yield lambda action: pool.submit(lambda: stepped.wait(60) and action())


def leave_room(dask, room):
    """Let the worker pause when this process has grown by so much."""
    return_memory()
    manager = dask.workers[0].memory_manager
    manager.memory_limit = int((psutil.Process().memory_info().rss + room) / manager.memory_pause_fraction)


def interrupt():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def statuses():
    return {run.status for run in load_runs([Path("runs")])[0]}


def test_a_worker_that_a_pack_has_paused_resumes(sweep, tiny, dask, monkeypatch):
    train_job, kept = job.train_job, []

    def fragmenting(*arguments):
        blocks = [b"x" * 30_000 for _ in range(160 * MIB // 30_000)]
        wait_until(lambda: dask.workers[0].status == Status.paused)
        kept.append(blocks[::100])  # the heap cannot shrink past these
        del blocks
        return train_job(*arguments)

    sweep(tiny(), "--out=warm")
    monkeypatch.setattr(job, "train_job", fragmenting)
    monkeypatch.setattr(cluster, "DESERTED_SECONDS", 10)
    leave_room(dask, 80 * MIB)
    sweep(tiny(sweep={"seeds": 1, "schedules": ["constant"], "grid": {"model.width": [8, 16]}}))
    assert statuses() == {"done"} and len(kept) == 2


def test_packs_share_what_a_workers_limit_leaves_among_its_threads(tiny, dask):
    recipe = tiny(model={"name": "mlp", "depth": 2, "width": 400}, sweep={"seeds": 12, "schedules": ["constant"]})

    def packs():
        planned = plan_sweep([recipe], cluster=dask.scheduler_address, device="cpu")
        planned.crew.close()
        return [sum(run.memory for run in pack.runs) for pack in planned._ledger.plan(planned.runs, planned.machine)]

    assert max(packs()) > 100 * MIB
    leave_room(dask, 100 * MIB)
    assert 25 * MIB < max(packs()) < 60 * MIB
    dask.workers[0].state.nthreads = 4
    assert 4 * max(packs()) < 60 * MIB


def test_a_run_that_no_pack_could_hold_is_refused_with_the_workers_limit(sweep, tiny, dask):
    leave_room(dask, 100 * MIB)
    notes = sweep(tiny(model={"name": "mlp", "depth": 2, "width": 4000}), status=2).stderr
    assert "one run of model mlp needs" in notes and dask.workers[0].address in notes and "--memory-limit" in notes
    leave_room(dask, -100 * MIB)
    assert "before any training, it uses" in sweep(tiny(), status=2).stderr
    assert not Path("runs").exists()


def test_a_restart_ends_the_command_in_one_line_and_the_job_saves(sweep, tiny, dask, meanwhile):
    with Client(dask.scheduler_address, set_as_default=False) as other:
        restart = meanwhile(lambda: other.restart(wait_for_workers=False))
        notes = sweep(tiny(**ENDLESS), status=1).stderr
        restart.result()
    assert notes.splitlines()[-1].endswith("was restarted; the same command resumes")
    wait_until(checkpoint_files)
    assert statuses() == {"partial"}


def test_a_lost_scheduler_ends_the_command_in_one_line_and_the_job_saves(
    sweep, tiny, dask, meanwhile, caplog, monkeypatch
):
    meanwhile(lambda: dask.sync(dask.scheduler.close))
    notes = sweep(tiny(**ENDLESS), status=1).stderr
    assert notes.splitlines()[-1].endswith("has lost its scheduler; the same command resumes")
    assert not [record for record in caplog.records if record.name == "distributed.client" and record.exc_info]
    monkeypatch.setattr(dask.scheduler_comm, "terminate", AsyncMock(), raising=False)  # or closing waits for it
    wait_until(checkpoint_files)
    assert statuses() == {"partial"}


@pytest.mark.parametrize("hindrance", ["has no workers", "is busy with other work"])
def test_a_wait_is_explained_and_ctrl_c_ends_it(sweep, tiny, dask, monkeypatch, hindrance):
    check, tell, interrupts = cluster.Cluster.check, cluster.Cluster._tell, [interrupt]
    monkeypatch.setattr(cluster.Cluster, "_tell", lambda *given: (tell(*given), interrupts and interrupts.pop()()))

    def occupy(marker):
        marker.touch()
        while marker.exists():
            time.sleep(0.01)

    marker = Path("occupied").absolute()
    with Client(dask.scheduler_address, set_as_default=False) as other:
        if hindrance == "has no workers":
            leave = dask.workers[0].close
            monkeypatch.setattr(cluster.Cluster, "check", lambda *given: (check(*given), dask.sync(leave)))
        else:  # already during the check
            fire_and_forget(other.submit(occupy, marker))
            wait_until(marker.exists)
        notes = sweep(tiny(), status=130).stderr
        marker.unlink(missing_ok=True)
    assert notes.splitlines()[-2:] == [f"Waiting: the Dask cluster {hindrance}.", "Stopped; the same command resumes."]
    assert statuses() == {"partial"}


def test_after_a_stopped_sweep_a_crew_serves_the_next_without_checking_again(tiny, dask, meanwhile, monkeypatch):
    checks, enter = [], Environment.enter
    monkeypatch.setattr(Environment, "enter", lambda *given: checks.append(enter(*given)))
    quick = plan_sweep([tiny("quick")], device="cpu").requests
    first = plan_sweep([tiny(**ENDLESS)], cluster=dask.scheduler_address, out="stopped")
    with closing(first.crew):
        meanwhile(interrupt)
        with pytest.raises(KeyboardInterrupt):
            first.train(lambda progress: None)
        assert all(run.record.result.steps for run in first.stored())
        Sweep(quick, first.crew, Path("runs")).train(lambda progress: None)
    assert statuses() == {"done"} and len(checks) == 1


def test_workers_train_on_the_gpu_that_is_named_or_refuse(tiny, dask, monkeypatch):
    with pytest.raises(InputError, match=r"worker tcp://.*--device cuda:99: torch sees"):
        run_sweep(tiny(), cluster=dask.scheduler_address, device="cuda:99")
    devices, train_job, cpu = [], job.train_job, machine.find_machine("cpu")
    gpus = {"cuda:0": ("cuda:0",), "cuda:1": ("cuda:1",), "cuda": ("cuda:0", "cuda:1")}
    monkeypatch.setattr(machine, "find_machine", lambda asked: replace(cpu, kind="cuda", slots=gpus[asked]))
    monkeypatch.setattr(job, "train_job", lambda work, on, link: devices.append(on) or train_job(work, "cpu", link))
    run_sweep(tiny(), cluster=dask.scheduler_address, device="cuda:1")
    run_sweep(tiny(), cluster=dask.scheduler_address, device="cuda", out="other")
    assert devices == ["cuda:1", "cuda:0"]
