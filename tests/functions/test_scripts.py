"""What scripts do that were written to have a process to themselves."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from cdrop_cli import load_results, run_sweep
from cdrop_cli.study.scratch import Scratch

TWO = {"schedules": ["none"], "seeds": 2}


def finals():
    return [run["final"] for run in load_results()]


def with_top(*lines):
    Path("train.py").write_text("\n".join(lines) + Path("train.py").read_text())


def test_nothing_that_a_file_or_its_subprocess_prints_reaches_stdout(script, capfd):
    recipe = script("os.write(1, b'training')", "return {'test': 1}", sweep=TWO)
    with_top("import os", "print('importing')")
    run_sweep(recipe)
    os.write(1, b"the report")
    printed = capfd.readouterr()
    assert printed.out == "the report" and "importing" in printed.err and "training" in printed.err


def test_an_argument_parser_gives_its_defaults(script, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["cdrop", "sweep", "--seeds=2"])
    recipe = script("return {'test': given.seeds + parser.parse_args().seeds}", sweep=TWO)
    with_top(
        "import argparse",
        "parser = argparse.ArgumentParser()",
        "parser.add_argument('--seeds', type=int, default=5)",
        "given = parser.parse_args()",
    )
    run_sweep(recipe)
    assert finals() == [10, 10] and sys.argv[0] == "cdrop"


def test_a_change_of_folder_or_of_grad_mode_ends_with_the_run(cdrop, script):
    Path("data").mkdir()
    Path("data/level").write_text("3")
    lines = "train()", "torch.set_grad_enabled(False)", "return {'test': int(Path('level').read_text())}"
    recipe, here = script(*lines, sweep=TWO), Path.cwd()
    with_top("import os", "os.chdir('data')")
    assert json.loads(cdrop("sweep", recipe, "--format=json").stdout)["rows"]
    assert Path.cwd() == here and torch.is_grad_enabled() and finals() == [3, 3]


@pytest.mark.parametrize(("name", "is_shared"), [("best.pt", True), ("best-{trial.seed}.pt", False)])
def test_runs_that_share_a_checkpoint_at_one_time_fail_and_train_again(cdrop, script, monkeypatch, name, is_shared):
    recipe = script(f"torch.save(trial.seed, name := f'{name}')", "return {'test': torch.load(name)}", sweep=TWO)
    among = Scratch.among
    with monkeypatch.context() as side_by_side:
        side_by_side.setattr(Scratch, "among", lambda *given: replace(among(*given), began_ns=0))
        run_sweep(recipe)
    assert {run["status"] for run in load_results()} == {"failed" if is_shared else "done"}
    cdrop("sweep", recipe)
    assert finals() == [0, 1]
