"""A plugin's runs are reused exactly as long as nothing that it imports or reads has changed."""

import json
import os
import py_compile
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from cdrop_cli import InputError, load_results, run_sweep
from cdrop_cli.api import plan_sweep
from cdrop_cli.base.options import Spec
from cdrop_cli.models.build import build
from cdrop_cli.models.task import Task
from cdrop_cli.registry.discovery import Registry, load_registry
from cdrop_cli.workers import crew
from tests.made_up import install

PLUGIN = """
import functools, importlib, json, sys
from pathlib import Path
import numpy as np, torch
from safetensors.torch import load_file
from torch import nn
from cdrop_cli import hookimpl

HERE = Path(__file__).parent
{top}

def net(task, kind: str = ''):
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 8), nn.Dropout(0.25), nn.Linear(8, task.classes))
    {factory}
    return model

@hookimpl
def cdrop_models():
    {hook}
    return dict(net=net)
"""
GAIN = "model.gain = GAIN"


def write(path, text):
    """As a quick edit leaves it: with the time that it had before."""
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (1e9, 1e9))
    return path


def plugin(folder="lab", top="", factory="", hook=""):
    return write(f"{folder}/net.py", PLUGIN.format(top=top, factory=factory, hook=hook))


def made(*plugins, name="net"):
    return load_registry(plugins).make("model", Spec(name=name), Task((1, 8, 8), 10))


@pytest.fixture
def identity(tiny):
    recipe = tiny(model="net", sweep={"seeds": 1, "schedules": "constant"})
    return lambda *plugins: plan_sweep([recipe], plugins=plugins).runs[0].id


IMPORTS = {
    "at the top": ("blocks.py", {"top": "from blocks import GAIN", "factory": GAIN}),
    "in the factory": ("blocks.py", {"factory": f"from blocks import GAIN; {GAIN}"}),
    "in the hook": ("blocks.py", {"hook": "global GAIN; from blocks import GAIN", "factory": GAIN}),
    "relative": ("blocks.py", {"top": "from .blocks import GAIN", "factory": GAIN}),
    "through a package": ("parts/inner.py", {"top": "from parts import GAIN", "factory": GAIN}),
    "from a plain folder": ("nets/wide.py", {"top": "from nets.wide import GAIN", "factory": GAIN}),
    "by a computed name": ("blocks.py", {"factory": "model.gain = importlib.import_module('BLOCKS'.lower()).GAIN"}),
    "from another folder": (
        "../common/blocks.py",
        {"top": "sys.path.insert(0, str(HERE.parent / 'common')); from blocks import GAIN", "factory": GAIN},
    ),
}
READ = "json.loads((HERE / 'settings.json').read_text())"
SETTINGS = {
    "at the top": {"top": f"GAIN = {READ}", "factory": GAIN},
    "in the factory": {"factory": f"model.gain = {READ}"},
    "in the hook": {"hook": f"global GAIN; GAIN = {READ}", "factory": GAIN},
    "through a cache": {"top": f"read = functools.cache(lambda: {READ})", "factory": "model.gain = read()"},
    "by a neighbour": {"factory": f"from config import GAIN; {GAIN}"},
}


def edits_count_and_nothing_else_does(identity, edit, file):
    edit(1)
    first = identity(file)
    assert made(file).gain == 1 and identity(file) == first
    edit(2)
    assert identity(file) != first and made(file).gain == 2
    edit(1)
    write(file.parent / "unrelated.py", "print('notes')")
    assert identity(file) == first
    shutil.move("project", "moved")
    assert identity("moved/lab/net.py") == first


@pytest.mark.parametrize("way", IMPORTS)
def test_editing_an_imported_file_gives_new_runs_of_the_new_code(identity, way, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    name, lines = IMPORTS[way]
    file = plugin("project/lab", **lines)
    write(file.parent / "parts/__init__.py", "from .inner import GAIN")
    edits_count_and_nothing_else_does(identity, lambda gain: write(file.parent / name, f"GAIN = {gain}"), file)


@pytest.mark.parametrize("way", SETTINGS)
def test_so_does_editing_a_file_of_settings(identity, way):
    file = plugin("project/lab", **SETTINGS[way])
    write(file.parent / "config.py", f"import json, pathlib\nHERE = pathlib.Path(__file__).parent\nGAIN = {READ}")
    edits_count_and_nothing_else_does(identity, lambda gain: write(file.parent / "settings.json", str(gain)), file)


WEIGHTS = {
    "torch": (torch.save, "model[1].load_state_dict(torch.load(HERE / 'weights'))"),
    "safetensors": (save_file, "model[1].load_state_dict(load_file(HERE / 'weights'))"),
    "a buffer that is not saved": (
        save_file,
        "model.register_buffer('prior', load_file(HERE / 'weights')['weight'].bfloat16(), persistent=False)",
    ),
    "numpy, with noise added": (
        lambda state, path: np.savetxt(path, state["weight"]),
        "model[1].weight.data += torch.tensor(np.loadtxt(HERE / 'weights'))",
    ),
}


@pytest.mark.parametrize("way", WEIGHTS)
def test_so_does_editing_one_weight_in_a_file(identity, way):
    save, line = WEIGHTS[way]
    file, identities = plugin(factory=line), []
    state = {"weight": torch.arange(512.0).view(8, 64), "bias": torch.zeros(8)}
    for value in (1, 2, 1):
        state["weight"][0, 0] = value
        save(state, "lab/weights")
        identities.append(identity(file))
    assert identities[0] == identities[2] != identities[1]


@pytest.mark.parametrize("module", ["blocks", "nets.wide"])
def test_a_lazy_import_makes_real_tensors_and_leaves_the_seeds_draws_alone(identity, module):
    file = plugin(factory=f"from {module} import NOISE; model[1].bias.data = NOISE * 0 + torch.rand(8)")
    write(f"lab/{module.replace('.', '/')}.py", "import torch\nNOISE = torch.rand(8)")
    first, second = (build(Spec(name="net"), Task((1, 8, 8), 10), 0, load_registry([file])) for _ in range(2))
    assert torch.equal(first[1].bias, second[1].bias)
    assert identity(shutil.copytree("lab", Path("copy")) / "net.py") == identity(file)


@pytest.mark.parametrize("pick", ["importlib.import_module(f'nets.{kind}')", "read(HERE / f'nets/{kind}.py')"])
def test_a_file_that_an_option_picks_counts_only_for_that_option(tiny, pick):
    file = plugin(top="read = functools.cache(Path.read_text)", factory=pick)

    def identities(*kinds):
        recipe = tiny(model="net", sweep={"seeds": 1, "schedules": "constant", "grid": {"model.kind": kinds}})
        return [run.id for run in plan_sweep([recipe], plugins=[file]).runs]

    for kind in ("wide", "deep"):
        write(f"lab/nets/{kind}.py", "GAIN = 1")
    wide, deep = identities("wide", "deep")
    write("lab/nets/wide.py", "GAIN = 2")
    assert identities("deep") == [deep] and identities("wide") != [wide]


def test_a_computed_table_may_differ_in_its_last_bits(identity, monkeypatch):
    file = plugin(factory="model.register_buffer('table', torch.sin(torch.arange(50.0) / 7) * 2)")
    here, sin = identity(file), torch.sin
    monkeypatch.setattr(torch, "sin", lambda x: sin(x).nextafter(torch.tensor(2.0)))
    assert identity(file) == here


def test_state_that_is_no_tensor_and_files_that_are_only_written_do_not_count(identity):
    top = "class Noted(nn.Identity):\n    def get_extra_state(self): return {'note': 'text'}"
    file = plugin(top=top, factory="model.append(Noted()); print('built', file=open(HERE / 'log', 'a'))")
    assert identity(file) == identity(file)


def test_what_only_a_script_imports_does_not_count(identity):
    file = plugin(top="if __name__ == '__main__':\n    import plots")
    write("lab/plots.py", "SIZE = 1")
    before = identity(file)
    write("lab/plots.py", "SIZE = 2")
    assert identity(file) == before


def test_a_neighbour_wins_over_what_a_notebook_imported(monkeypatch):
    monkeypatch.syspath_prepend(write("notebook/blocks.py", "GAIN = 0").parent.absolute())
    assert __import__("blocks").GAIN == 0
    py_compile.compile(write("lab/blocks.py", "GAIN = 1"))
    write("lab/blocks.py", "GAIN = 2")
    assert made(plugin(top="from blocks import GAIN", factory=GAIN)).gain == 2


@pytest.mark.parametrize("way", ["in the factory", "from a plain folder", "by a computed name", "from another folder"])
def test_plugins_never_get_each_others_neighbours(way):
    name, lines = IMPORTS[way]
    files = [plugin(f"{project}/lab", **lines) for project in ("one", "two")]
    for gain, file in enumerate(files):
        write(file.parent / name, f"GAIN = {gain}")
    registries = [load_registry([file]) for file in files]
    gains = [registry.make("model", Spec(name="net"), Task((1, 8, 8), 10)).gain for registry in registries * 2]
    assert gains == [0, 1, 0, 1]
    write(files[1], files[1].read_text().replace("dict(net=", "dict(other="))
    with pytest.raises(InputError, match=r"could mean .*/one/.* or .*/two/.*; rename one"):
        made(*files, name="other")


def test_a_broken_neighbour_is_named_and_can_be_mended():
    file = plugin(top="from blocks import GAIN", factory=GAIN)
    for text, message in ((None, "No module named 'blocks'"), ("GAIN = (", "blocks.py"), ("GAN = 1", "GAIN")):
        if text:
            write("lab/blocks.py", text)
        with pytest.raises(InputError, match=message):
            made(file)
    write("lab/blocks.py", "GAIN = 3")
    assert made(file).gain == 3


def test_a_fresh_process_that_calls_nothing_finds_the_same_source():
    file = plugin(factory=f"from blocks import GAIN; {GAIN}")
    write("lab/blocks.py", "GAIN = 1")
    made(file)
    shutil.copytree("lab", "worker")
    script = "from cdrop_cli.registry.discovery import load_registry as load\n"
    script += "print(load(['worker/net.py']).find('model', 'net').source)"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == load_registry([file]).find("model", "net").source


def test_an_installed_plugin_answers_for_its_own_imports_too(tmp_path, monkeypatch):
    install(tmp_path / "site", "cdrop-lab", "lab_plugin", monkeypatch)
    write("site/lab_plugin.py", PLUGIN.format(top="", factory="import lab_blocks", hook=""))
    sources = set()
    for gain in (1, 2):
        write("site/lab_blocks.py", f"GAIN = {gain}")
        sources.add(Registry().find("model", "net").source)
        del sys.modules["lab_plugin"]
    assert len(sources) == 2


def test_worker_processes_train_the_edited_code_in_rows_of_its_own(tiny, cdrop, monkeypatch):
    file = plugin(factory="from blocks import last; model.append(last)")
    recipe = tiny(model="net", sweep={"seeds": 2, "schedules": "constant"})
    write("lab/blocks.py", "from torch import nn\nlast = nn.Identity()")
    before = run_sweep(recipe, plugins=[file], device="cpu")
    write("lab/blocks.py", "from torch import nn\nlast = nn.Threshold(1e9, 0)")
    monkeypatch.setattr(crew, "_WORTH_A_PROCESS_SECONDS", 0)
    after = run_sweep(recipe, plugins=[file], device="cpu")
    assert max(run["final"] for run in after) < 15 < min(run["final"] for run in before)
    assert len(load_results()) == 4 and len(json.loads(cdrop("report", "--format=json").stdout)["rows"]) == 2
