"""Stored runs with chosen results."""

from pathlib import Path

import numpy as np

from cdrop_cli.analysis.rows import StoredRun
from cdrop_cli.base.options import Spec
from cdrop_cli.objectives.metrics import Curves
from cdrop_cli.objectives.score import ACCURACY, Score
from cdrop_cli.recipe.grid import grid_name
from cdrop_cli.store.records import DataFacts, Record, Result, Role
from cdrop_cli.store.scores import ExampleScores

ERROR = Score(
    name="absolute error",
    unit="kg",
    difference_unit="kg",
    lower_is_better=True,
    decimals=3,
    grain=0,
    example="row",
    loss="squared error",
)
RMSE = ERROR.model_copy(update={"name": "RMSE", "unit": "", "difference_unit": "", "decimals": 0, "root": True})
ROW = {"dataset.name": "mnist", "dataset.content": "c", "model.name": "mlp", "model.size_rule": "n", "retain.fc": 0.5}


def stored(
    schedule,
    tests,
    vals=None,
    cell=None,
    *,
    recipe="made-up",
    status="done",
    metrics=(),
    settings=None,
    examples=None,
    groups=None,
    earlier=(),
    format=2,
    role=None,
    **facts,
):
    """One run for each of `tests`, with seeds from 0.

    Each is the score that every test example has, or a list with one for each example. `earlier` are the test scores
    of the evaluations before the last. `role` and `facts` replace fields of `Role` and `DataFacts`.
    """
    cell, role = cell or {}, {"derived": [], "departures": {}} | (role or {})
    row = ROW | cell | (settings or {})
    role = Role(
        recipe=recipe,
        settings=row,
        grid=grid_name(recipe, list(cell), row, role["derived"]),
        cell=cell,
        schedule=schedule,
        curve=schedule,
        strengths=[0, 1],
        mean_strength=0.5,
        metrics=list(metrics),
        order=(0, 0),
        **role,
    )
    scores = np.array(tests, float)
    size = scores.shape[1] if scores.ndim == 2 else 10_000
    shapes = {"image_shape": (1, 1, 1), "input_shape": (1, 1, 1), "classes": ["a", "b"], "imbalance": 1, "majority": 50}
    sizes = {"train": 100, "val": 100 if vals else 0, "test": size}
    data = DataFacts(**{"fingerprint": "f", "source": "s", "score": ACCURACY} | shapes | sizes | facts)
    runs = []
    for seed, own in enumerate(scores):
        test = [*earlier, data.score.from_mean(own.mean())]
        val = [vals[seed]] if vals else []
        steps = list(range(1, len(test) + 1))
        record = Record(
            format=format,
            id=f"{recipe}{schedule}{row}{seed}-{data.fold}",
            seed=seed,
            total_steps=len(steps),
            settings={},
            model=Spec(name="mlp"),
            task_retain={},
            data=data,
            result=Result(
                status=status,
                steps=len(steps),
                curves=Curves(step=steps, loss=steps, test=test, val=val, val_loss=val, recall=[test[-1]] * 2),
            ),
        )
        runs.append(run := StoredRun(Path(), record, [role]))
        if format > 1:  # as if they had been read from its folder
            each = own if own.ndim else np.full(20, own)
            vars(run)["scores"] = ExampleScores(np.arange(len(each)) if examples is None else examples, each, groups)
    return runs


def in_folds(schedule, scores, folds, groups=None, **options):
    """Seeds × examples, cut into folds of consecutive examples."""
    return [
        run
        for fold, examples in enumerate(np.array_split(np.arange(scores.shape[1]), folds))
        for run in stored(
            schedule,
            scores[:, examples],
            examples=examples,
            groups=None if groups is None else groups[examples],
            fold=fold,
            folds=folds,
            fingerprint=f"f{fold}",
            **options,
        )
    ]
