from pathlib import Path

from cdrop_cli import load_model, run_sweep

PLUGIN = """
from torch import nn
from cdrop_cli import hookimpl

@hookimpl
def cdrop_models():
    return {"vit": lambda task: nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(64, task.classes))}
"""


def test_a_plugins_model_keeps_its_name_when_a_built_in_takes_it(tiny):
    Path("mine.py").write_text(PLUGIN)
    recipe = tiny(model="vit", sweep={"seeds": 1, "schedules": "constant"})
    (run,) = run_sweep(recipe, plugins=["mine.py"], keep_weights=True)
    assert sum(each.numel() for each in load_model(run["folder"], ["mine.py"]).parameters()) == 650
