import os
import socket
from pathlib import Path
from unittest import mock

import psutil
import pytest
from distributed import Client, LocalCluster

from cdrop_cli.api import plan_sweep
from cdrop_cli.engine.machine import find_machine
from cdrop_cli.registry.discovery import load_registry
from cdrop_cli.study.packing import plan_packs
from cdrop_cli.workers import environment
from cdrop_cli.workers.environment import Environment
from cdrop_cli.workers.job import Job, train_job
from cdrop_cli.workers.remote import cluster, connection
from tests.made_up import noise, write_idx_set
from tests.workers.processes import HERE_ONLY, LONG, checkpoint_files, results, start, wait_until


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    """A scheduler and two worker processes, which have a data folder of their own."""
    home = tmp_path_factory.mktemp("workers")
    write_idx_set(home, images=[noise(200, 28, 28, seed=7), noise(60, 28, 28)])
    own = {"CDROP_DATA": str(home), "CDROP_CACHE": str(home), "PYTHONPATH": str(Path(__file__).parents[2])}
    with mock.patch.dict(os.environ):  # starting a worker sets OMP_NUM_THREADS=1 in this process too
        running = LocalCluster(n_workers=2, threads_per_worker=1, env=own, local_directory=home, **HERE_ONLY)
    with running, mock.patch.dict(os.environ):  # and so does restarting one
        yield running.scheduler_address


def test_a_worker_with_other_data_or_other_code_is_named(cdrop, tiny, workers, tmp_path, monkeypatch):
    write_idx_set(tmp_path / "data")
    notes = cdrop("sweep", tiny(dataset="mnist"), "--cluster", workers, status=2).stderr
    assert "worker tcp://127.0.0.1" in notes and "copy of data set mnist has different content" in notes
    monkeypatch.setattr(environment, "__version__", "9.9")
    assert "but this command has 9.9" in cdrop("sweep", tiny(), "--cluster", workers, status=2).stderr
    assert not Path("runs").exists()


def test_with_a_worker_killed_each_run_arrives_once_as_in_a_local_sweep(tiny, workers):
    # As many cores as there are workers, so that the packs are the same.
    two_cores = os.environ | {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2"}
    with Client(workers, set_as_default=False) as client:
        victim = min(client.run(os.getpid).values())
    process = start("sweep", tiny(**LONG), "--keep-weights", "--device=cpu", "--cluster", workers)
    wait_until(lambda: len({path.parent for path in checkpoint_files()}) == 4)
    psutil.Process(victim).kill()
    notes = process.communicate(timeout=120)[1]
    assert process.returncode == 0 and "Resuming from step" in notes
    start("sweep", tiny(**LONG), "--keep-weights", "--device=cpu", "--out=local", env=two_cores).communicate()
    assert results("runs") == results("local") and len(results("runs")) == 4


def test_a_worker_that_cannot_see_the_output_folder_returns_everything(tiny):
    class Deaf:
        send, stopping = staticmethod(lambda event: None), staticmethod(lambda: False)

    runs = plan_sweep([tiny()], ["train.checkpoint_seconds=1e-9"], single=True).runs
    (pack,) = plan_packs(runs, {runs[0].id}, {}, find_machine("cpu"))
    job = Job([pack], {runs[0].id}, Environment.here(load_registry(), None), Path("not-shared"), keep_weights=True)
    (outcome,) = train_job(job, "cpu", Deaf()).values()
    assert outcome.result.status == "done" and outcome.weights and not Path("not-shared").exists()


def test_no_scheduler_or_no_workers_is_a_message_not_a_hang(cdrop, tiny, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.5)
    monkeypatch.setattr(cluster, "WORKER_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        assert "no Dask scheduler answers" in cdrop("sweep", tiny(), "--cluster", address, status=2).stderr
    with LocalCluster(n_workers=0, **HERE_ONLY) as empty:
        assert "has no workers" in cdrop("sweep", tiny(), "--cluster", empty.scheduler_address, status=2).stderr
