import os
import signal
import time
from pathlib import Path
from unittest import mock

from distributed import Client, LocalCluster

from cdrop_cli import load_results
from tests.workers.processes import HERE_ONLY, start, wait_until

WAITS = (
    "import time",
    "dropout = trial.scheduler(model, total_steps=1)",
    "for _ in torch.utils.data.DataLoader([0], num_workers=1): dropout.step()",
    "while trial.seed and not Path('go').exists():",
    "    Path('waiting').touch(); time.sleep(0.01); trial.log(1)",
    "return {'test': trial.seed}",
)


def test_ctrl_c_ends_a_function_in_worker_processes_and_the_same_command_resumes(cdrop, script, two_cores):
    recipe = script(*WAITS, sweep={"schedules": ["constant"], "seeds": 3})
    process = start("sweep", recipe, "--device=cpu", env=two_cores)
    wait_until(lambda: Path("waiting").exists() and any(run["status"] == "done" for run in load_results()))
    process.send_signal(signal.SIGINT)
    assert "the same command resumes" in process.communicate(timeout=120)[1] and process.returncode == 130
    assert [run["status"] for run in load_results()] == ["done", "partial", "partial"]
    Path("go").touch()
    assert "2 runs to train" in cdrop("sweep", recipe).stderr
    assert [run["final"] for run in load_results()] == [0, 1, 2]


def test_a_file_that_is_read_in_a_worker_process_is_noticed(cdrop, script, two_cores):
    Path("level.txt").write_text("1")
    recipe = script("return {'test': float(Path('level.txt').read_text())}", sweep={"schedules": "none", "seeds": 2})
    assert start("sweep", recipe, "--device=cpu", env=two_cores).wait(timeout=200) == 0
    Path("level.txt").write_text("2")
    cdrop("sweep", recipe)
    assert [run["final"] for run in load_results()] == [2, 2]


def test_a_dask_worker_runs_a_function_in_the_working_folder_and_notices_edits(cdrop, script, tmp_path_factory):
    lines = "import helper", "return {'test': helper.VALUE + int(Path('level').read_text())}"
    recipe, home = script(*lines, sweep={"schedules": "none", "seeds": 1}), tmp_path_factory.mktemp("worker")
    own = {"env": {"PYTHONPATH": str(Path(__file__).parents[2])}, "local_directory": home}
    with mock.patch.dict(os.environ), LocalCluster(n_workers=1, threads_per_worker=1, **own, **HERE_ONLY) as cluster:
        with Client(cluster, set_as_default=False) as client:
            client.run(os.chdir, home)
        for value, level, expected in ((1, 10, [11]), (1, 20, [21]), (2, 20, [21, 22])):
            Path("helper.py").write_text(f"VALUE = {value}")
            Path("level").write_text(str(level))
            time.sleep(0.05)  # a file of the same instant counts as the run's own
            cdrop("sweep", recipe, "--device=cpu", "--cluster", cluster.scheduler_address)
            assert sorted(run["final"] for run in load_results()) == expected
