import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import pytest

from cdrop_cli import InputError, run_sweep
from cdrop_cli.registry.parcels import pack

ONE = {"sweep.schedules": ["none"], "sweep.seeds": 1}
CELL = """
import functools
import re
import numpy

PATTERN = re.compile("x+")
RATE, WORDS, TABLE = 0.1, {"a", "b", "c"}, numpy.arange(5.0)

class Net:
    def score(self):
        return RATE + len(WORDS) + TABLE.sum()

@functools.cache
def data():
    return 100 + len(PATTERN.findall(""))

def run(trial, offset=0):
    return {"test": Net().score() + data() + offset}
"""


def final(recipe, **overrides):
    (record,) = run_sweep(recipe, ONE | overrides)
    return record["final"], record["folder"]


def notebook(code):
    exec(code, names := {"__name__": "__main__"})
    return names["run"]


def test_editing_a_function_or_what_it_imports_trains_new_runs(script):
    recipe = script("import helper", "return {'test': helper.VALUE}")
    Path("helper.py").write_text("VALUE = 1")
    first = final(recipe)
    Path("unrelated.py").write_text("VALUE = 9")
    assert final(recipe) == first
    Path("helper.py").write_text("VALUE = 2")
    assert final(recipe)[0] == 2
    assert final(script("return {'test': 3}"))[0] == 3 and len(list(Path("runs").glob("*/run.json"))) == 3


def test_changed_data_is_never_answered_with_old_runs(script):
    recipe = script("return {'test': int(Path(trial.options.get('data', 'fixed.txt')).read_text())}")
    for value in (1, 2):
        for name in ("fixed.txt", "named.txt"):
            Path(name).write_text(str(value))
        time.sleep(0.05)  # a file of the same instant counts as the run's own
        assert final(recipe)[0] == final(recipe, **{"function.options.data": "named.txt"})[0] == value


def test_a_file_that_a_run_writes_and_reads_back_is_not_its_data(cdrop, script):
    recipe = script("Path('best').write_text(str(trial.seed))", "return {'test': int(Path('best').read_text())}")
    cdrop("sweep", recipe)
    assert "Nothing to train" in cdrop("sweep", recipe).stderr


def test_no_run_sees_what_another_left_in_a_global(script):
    code = "calls = []\ndef run(trial):\n    calls.append(1)\n    return {'test': len(calls)}"
    Path("counting.py").write_text(code)
    for function in ("counting.py", notebook(code)):
        assert {record["final"] for record in run_sweep({"function": function}, {"sweep.seeds": 2})} == {1}


@pytest.mark.parametrize(
    "edit",
    [
        ("0.1", "0.2"),
        ('"c"', '"c", "d"'),
        ("5.0", "6.0"),
        ("RATE +", "RATE -"),
        ("100", "99"),
        ("=0)", "=1)"),
        ("x+", "y+"),
    ],
)
def test_a_notebooks_function_changes_with_all_that_it_uses(edit):
    assert pack(notebook(CELL.replace(*edit))).source != pack(notebook(CELL)).source


def test_a_notebooks_function_is_the_same_in_another_process_and_on_other_lines():
    code = f"from cdrop_cli.registry.parcels import pack\n# a remark\n{CELL}\ndata()\nprint(pack(run).source)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == pack(notebook(CELL)).source


def test_a_callable_is_a_recipe_or_part_of_one():
    run = notebook(CELL)
    assert final(run) == final({"function": run}) == final({"function": {"name": run}})
    assert final(partial(run, offset=1))[0] == final(run)[0] + 1 == 114.1
    assert final({"function": {"name": lambda trial: {"test": trial.options["x"]}, "options": {"x": 4}}})[0] == 4


def test_a_callable_that_cannot_be_run_says_why():
    lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be copied for each run"):
        run_sweep(lambda trial: lock)
    with pytest.raises(InputError, match="must take one argument"):
        run_sweep(lambda: None)
