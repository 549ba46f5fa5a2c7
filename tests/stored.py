"""Stored runs with chosen results."""

from pathlib import Path

from cdrop_cli.analysis.rows import StoredRun
from cdrop_cli.base.options import Spec
from cdrop_cli.objectives.metrics import Curves
from cdrop_cli.objectives.score import ACCURACY
from cdrop_cli.recipe.grid import grid_name
from cdrop_cli.store.records import DataFacts, Record, Result, Role


def stored(schedule, tests, vals=None, cell=None, recipe="made-up", status="done", metrics=(), settings=None):
    """One run for each of `tests`, the final test accuracies, with seeds from 0."""
    cell = cell or {}
    row = {"dataset.name": "mnist", "model.name": "mlp", "model.size_rule": "n", "retain.fc": 0.5}
    role = Role(
        recipe=recipe,
        settings=row | cell | (settings or {}),
        derived=[],
        grid=grid_name(recipe, list(cell), row | cell | (settings or {}), []),
        cell=cell,
        schedule=schedule,
        curve=schedule,
        strengths=[0, 1],
        mean_strength=0.5,
        metrics=list(metrics),
        departures={},
        order=(0, 0),
    )
    shapes = {"image_shape": (1, 1, 1), "input_shape": (1, 1, 1)}
    sizes = {"train": 100, "val": 100 * bool(vals), "test": 10_000}
    data = DataFacts(fingerprint="f", score=ACCURACY, classes=["a", "b"], imbalance=1, majority=50, **shapes, **sizes)
    runs = []
    for seed, test in enumerate(tests):
        val = [vals[seed]] if vals else []
        curves = Curves(step=[1], loss=[1], test=[test], val=val, val_loss=val, recall=[test, test])
        record = Record(
            id=f"{recipe}{schedule}{role.settings}{seed}",
            seed=seed,
            total_steps=1,
            settings={},
            model=Spec(name="mlp"),
            task_retain={},
            data=data,
            result=Result(status=status, steps=1, curves=curves),
        )
        runs.append(StoredRun(Path(), record, [role]))
    return runs
