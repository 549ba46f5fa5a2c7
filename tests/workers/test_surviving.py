import errno
import json
import os
import random
import signal
import time
from pathlib import Path

import psutil
import pytest
import torch

from cdrop_cli import load_results, run_sweep
from cdrop_cli.engine.pack import Pack
from cdrop_cli.store.folder import RunFolder
from tests.workers.processes import LONG, checkpoint_files, results, start, wait_until

SWEEP = ("--keep-weights", "--device=cpu")


def test_killed_again_and_again_it_ends_bit_for_bit_the_same(tiny, unbroken):
    chance, notes = random.Random(0), ""
    for _ in range(3):
        before, process = checkpoint_files(), start("sweep", tiny(**LONG), *SWEEP)
        wait_until(lambda before=before: checkpoint_files() - before)
        time.sleep(chance.uniform(0.05, 0.25))
        workers = psutil.Process(process.pid).children()
        process.kill()
        notes += process.communicate(timeout=20)[1]  # this also waits for its workers, which hold the pipe
        assert not any(
            worker.is_running() and worker.status() != "zombie" for worker in psutil.wait_procs(workers, 1)[1]
        )
    last = start("sweep", tiny(**LONG), *SWEEP)
    assert "Resuming from step" in last.communicate()[1] and "Resuming from step" in notes
    assert results("runs") == unbroken and not checkpoint_files()


@pytest.mark.parametrize(("signum", "times"), [(signal.SIGINT, 1), (signal.SIGTERM, 2)])
def test_a_signal_to_every_process_saves_and_says_so(cdrop, tiny, unbroken, signum, times):
    process = start("sweep", tiny(**LONG), *SWEEP, start_new_session=True)
    wait_until(checkpoint_files)
    assert "unfinished" in cdrop("report").stdout
    for _ in range(times):
        os.killpg(process.pid, signum)
        time.sleep(0.02)
    notes = process.communicate(timeout=30)[1]
    assert (process.returncode, notes.splitlines()[-1]) == (128 + signum, "Stopped; the same command resumes.")
    assert "Traceback" not in notes and any(0 < run["steps"] < 1600 for run in load_results())
    assert "Resuming from step" in cdrop("sweep", tiny(**LONG), *SWEEP).stderr
    assert results("runs") == unbroken


def test_a_killed_worker_is_replaced(tiny, unbroken):
    process = start("sweep", tiny(**LONG), *SWEEP)
    wait_until(checkpoint_files)
    max(
        psutil.Process(process.pid).children() or [pytest.skip("one core")], key=lambda child: child.memory_info().rss
    ).kill()
    process.communicate(timeout=90)
    assert process.returncode == 0 and results("runs") == unbroken


def test_two_commands_on_one_folder_train_each_run_once(tiny):
    """The model notes each run that it is built for. Planning builds it with seeds 0 and 1."""
    Path("noting.py").write_text(
        "import time, torch\nfrom torch import nn\nfrom cdrop_cli import hookimpl\n"
        "def net(task):\n"
        "    if torch.initial_seed() > 1:\n"
        "        print(torch.initial_seed(), file=open('built', 'a'), flush=True); time.sleep(0.3)\n"
        "    return nn.Sequential(nn.Conv2d(1, 10, 8), nn.Flatten(), nn.Dropout())\n"
        "@hookimpl\ndef cdrop_models(): return {'net': net}\n"
    )
    recipe = tiny(model="net", sweep={"seeds": 8, "schedules": "constant"})
    processes = [start("sweep", recipe, "--plugin=noting.py", "--device=cpu") for _ in range(2)]
    assert [(process.communicate(), process.returncode)[1] for process in processes] == [0, 0]
    built = Path("built").read_text().split()
    assert len(built) == len(set(built)) == 8 and [run["status"] for run in load_results()] == ["done"] * 8


def test_a_run_that_another_command_holds_is_skipped_and_later_taken_over(cdrop, tiny):
    recipe = tiny()
    folder = RunFolder(Path(run_sweep(recipe, {"sweep.seeds": 1}, device="cpu")[0]["folder"]))
    (folder.path / "run.json").unlink()
    with folder.held():
        assert "Another command is training 1" in cdrop("sweep", recipe, "--device=cpu").stderr
        assert [run["status"] for run in load_results()] == ["done"] * 7  # the rest of its pack included
    cdrop("sweep", recipe)
    assert folder.record().result.status == "done"


@pytest.fixture
def interrupted(cdrop, tiny, monkeypatch):
    """A short sweep that saves at every step, run once whole and once stopped as it takes step 13."""
    recipe = tiny(**LONG | {"train": LONG["train"] | {"steps": 30, "eval_every": 4, "checkpoint_seconds": 1e-9}})
    cdrop("sweep", recipe, *SWEEP, "--out=whole")
    step = Pack.step
    with monkeypatch.context() as patch:
        patch.setattr(
            Pack,
            "step",
            lambda pack, *count: (pack.steps_done == 12 and os.kill(os.getpid(), signal.SIGINT), step(pack)),
        )
        cdrop("sweep", recipe, *SWEEP, status=130)
    return recipe


def flip_a_bit(content):
    return content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]


@pytest.mark.parametrize("damage", [flip_a_bit, lambda content: content[:100]])
@pytest.mark.parametrize("steps", [[13], [12, 13]])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(cdrop, interrupted, damage, steps):
    folder = min(checkpoint_files()).parent
    for path in (next(folder.glob(f"checkpoint-{step}-*")) for step in steps):
        path.write_bytes(damage(path.read_bytes()))
    notes = cdrop("sweep", interrupted, *SWEEP).stderr
    assert "is damaged" in notes and ("Resuming from step 12" in notes) == (steps == [13])
    assert results("runs") == results("whole")


def test_a_full_disk_loses_nothing(cdrop, interrupted, monkeypatch):
    saved, real, calls = checkpoint_files(), os.fsync, iter(range(10**6))

    def fill_up(descriptor):
        if next(calls) > 4:  # after the runs are entered, and one run's next checkpoint is written
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        notes = cdrop("sweep", interrupted, *SWEEP, status=1).stderr
    assert "checkpoint could not be saved" in notes and notes.endswith("error: No space left on device\n")
    assert checkpoint_files() == saved and not list(Path().rglob("*.part"))
    assert "Resuming from step 13" in cdrop("sweep", interrupted, *SWEEP).stderr
    assert results("runs") == results("whole")


def test_one_run_of_an_interrupted_pack_resumes_alone_and_the_rest_later(cdrop, interrupted):
    seed = json.loads((min(checkpoint_files()).parent / "run.json").read_text())["seed"]
    assert "Resuming from step 13" in cdrop("train", interrupted, f"--set=train.seed={seed}", "--device=cpu").stderr
    assert "Resuming from step 13" in cdrop("sweep", interrupted, *SWEEP, "--set=sweep.seeds=3").stderr
    assert [run["status"] for run in load_results()] == ["done"] * 6


def test_running_out_of_memory_shrinks_the_pack(cdrop, tiny, monkeypatch):
    step = Pack.step

    def cramped(pack, *count):
        if len(pack.members) > 1:
            raise torch.OutOfMemoryError("out of memory")
        step(pack)

    monkeypatch.setattr(Pack, "step", cramped)
    assert "going on with half as many" in cdrop("sweep", tiny()).stderr
    assert [run["status"] for run in load_results()] == ["done"] * 8


def test_a_failing_run_is_shown_the_others_finish_and_it_is_tried_again(cdrop, tiny, monkeypatch):
    step = Pack.step
    with monkeypatch.context() as patch:
        patch.setattr(
            Pack,
            "step",
            lambda pack, *count: step(pack) if all(each.strength.any() for each in pack.members) else 1 / 0,
        )
        shown = cdrop("sweep", tiny(), status=1).stdout
    assert "2 failed" in shown and "ZeroDivisionError" in shown
    assert "2 runs to train" in cdrop("sweep", tiny()).stderr


def test_a_diverged_run_is_counted_and_blocks_its_verdict(cdrop, tiny):
    recipe = tiny(optimizer="sgd", sweep={"seeds": 2, "grid": {"optimizer.lr": [0.1, 1e25]}})
    shown = cdrop("sweep", recipe, status=1).stdout
    assert "8 diverged" in shown and "no verdict: a run diverged" in shown
    assert [run["status"] for run in load_results()] == ["done"] * 8 + ["diverged"] * 8
