"""Timing cdrop and its peers, each as a command of its own."""

import json
import os
import pty
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

from benchmarks.workloads import Workload
from cdrop_cli.analysis.rows import load_runs


@dataclass(frozen=True)
class Timing:
    step_ms: float
    """Per step and run, with evaluation."""
    command_seconds: float
    peak_mib: float
    """Resident memory of the host, over all of the command's processes."""


def _drain(terminal: int, into: list[bytes]) -> None:
    with suppress(OSError):
        while chunk := os.read(terminal, 65536):
            into.append(chunk)


def _command(*arguments: str) -> tuple[str, float, float]:
    """Output, seconds and peak MiB. Standard error is a terminal, so that cdrop draws its progress display."""
    terminal, screen = pty.openpty()
    shown: list[bytes] = []
    threading.Thread(target=_drain, args=(terminal, shown), daemon=True).start()
    with tempfile.TemporaryFile() as output:
        began, peak = time.perf_counter(), 0
        process = psutil.Popen([sys.executable, "-m", *arguments], stdout=output, stderr=screen)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children()]))
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                process.wait(0.25)
        seconds = time.perf_counter() - began
        os.close(screen)
        if process.returncode:
            raise RuntimeError(f"{arguments[0]} failed:\n{b''.join(shown).decode(errors='replace')[-2000:]}")
        output.seek(0)
        return output.read().decode(), seconds, peak / 2**20


def run_cdrop(
    command: str, workload: Workload, data: Path, device: str, schedules: list[str] | None = None
) -> tuple[Timing, list[float]]:
    """The timing of `cdrop train` or `cdrop sweep`, and each run's final accuracy."""
    recipe = workload.recipe(data)
    if schedules:
        recipe["sweep"]["schedules"] = schedules
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "benchmark.yaml")).write_text(json.dumps(recipe))
        _, seconds, peak = _command("cdrop_cli", command, str(path), "--out", folder, "--device", device)
        runs, _ = load_runs([Path(folder)])
        # Each pack ends when its records are written. From the first one's start to then is the steady part.
        ends = {run.folder: (run.folder / "run.json").stat().st_mtime for run in runs}
    steady = max(ends.values()) - min(ends[run.folder] - run.record.result.seconds for run in runs)
    return Timing(1000 * steady / workload.steps / len(runs), seconds, peak), [run.metrics["final"] for run in runs]


def run_peer(
    style: str, workload: Workload, data: Path, device: str, bf16: bool, runs: list[tuple[str, int]]
) -> tuple[list[dict[str, float]], float, float]:
    order = {"style": style, "workload": asdict(workload), "data": str(data), "device": device, "bf16": bf16}
    warm_up = 5 if style == "compiled" or device != "cpu" else 0
    output, seconds, peak = _command("benchmarks.peer", json.dumps(order | {"runs": runs, "warm_up": warm_up}))
    return json.loads(output), seconds, peak


def time_peer(style: str, workload: Workload, data: Path, device: str, bf16: bool) -> dict[str, Timing]:
    """For a sweep and for one run.

    A peer trains one run after another, so it is timed on two, without dropout and with it. A sweep is one of the
    first kind to three of the second, for every seed, after one start-up.
    """
    runs, seconds, peak = run_peer(style, workload, data, device, bf16, [("none", 0), ("curriculum", 0)])
    without, with_dropout = (run["seconds"] for run in runs)
    start_up, a_seed = seconds - without - with_dropout, without + 3 * with_dropout
    return {
        "sweep": Timing(1000 * a_seed / 4 / workload.steps, start_up + workload.seeds * a_seed, peak),
        "train": Timing(1000 * with_dropout / workload.steps, start_up + with_dropout, peak),
    }
