"""Does a dropout schedule help this network, and which one?

Each public name is imported on first use, so importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if TYPE_CHECKING:
    from cdrop_cli.api import load_results as load_results
    from cdrop_cli.api import run_sweep as run_sweep
    from cdrop_cli.api import run_tune as run_tune
    from cdrop_cli.base.durations import Duration as Duration
    from cdrop_cli.base.durations import Horizon as Horizon
    from cdrop_cli.base.errors import InputError as InputError
    from cdrop_cli.data.dataset import Dataset as Dataset
    from cdrop_cli.dropout.layer import Dropout as Dropout
    from cdrop_cli.dropout.scheduler import DropoutScheduler as DropoutScheduler
    from cdrop_cli.models.task import Task as Task
    from cdrop_cli.objectives.objective import Objective as Objective
    from cdrop_cli.objectives.score import Score as Score
    from cdrop_cli.registry.hooks import hookimpl as hookimpl
    from cdrop_cli.study.trained import load_model as load_model
    from cdrop_cli.workers.trials.trial import Trial as Trial

_HOMES = {
    "Dataset": "data.dataset",
    "Dropout": "dropout.layer",
    "DropoutScheduler": "dropout.scheduler",
    "Duration": "base.durations",
    "Horizon": "base.durations",
    "InputError": "base.errors",
    "Objective": "objectives.objective",
    "Score": "objectives.score",
    "Task": "models.task",
    "Trial": "workers.trials.trial",
    "hookimpl": "registry.hooks",
    "load_model": "study.trained",
    "load_results": "api",
    "run_sweep": "api",
    "run_tune": "api",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
