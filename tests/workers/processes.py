"""Running the command as a process of its own, and comparing what it stored."""

import subprocess
import sys
import time
from pathlib import Path

from cdrop_cli.analysis.rows import load_runs

# Long enough to be worth worker processes, with every kind of state: moments, batch norm, best weights.
LONG = {
    "dataset": {"name": "digits", "train_size": 400, "val_size": 80, "test_size": 200},
    "model": {"name": "mlp", "depth": 1, "width": 16, "batch_norm": "before"},
    "train": {"steps": 1600, "batch_size": 16, "eval_every": 70, "checkpoint_seconds": 0.1, "precision": "fp32"},
    "sweep": {"seeds": 2, "schedules": ["constant", "curriculum"]},
}
HERE_ONLY = {
    "host": "127.0.0.1",
    "scheduler_port": 0,
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
}


def start(*arguments, **options):
    command = [sys.executable, "-m", "cdrop_cli", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def checkpoint_files(out="runs"):
    return set(Path(out).glob("*/checkpoint-*"))


def results(out):
    """Everything that training decides. The weights enter through their checksum."""
    runs, faults = load_runs([Path(out)])
    assert runs and not faults
    return {run.record.id: (run.status, run.record.result.curves, run.record.result.weights) for run in runs}
