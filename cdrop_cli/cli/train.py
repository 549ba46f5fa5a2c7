"""`cdrop train`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from cdrop_cli.cli.console import note
from cdrop_cli.cli.options import DataDir, Device, OneRecipe, Out, Plugins, Set, TensorBoard, refuse_strays, typed_again

if TYPE_CHECKING:
    from cdrop_cli.analysis.rows import StoredRun


def how_to_use(run: "StoredRun", plugins: list[Path] | None) -> str:
    """The line that says how to predict with the model that a command has just kept."""
    from cdrop_cli.store.folder import find_runs
    from cdrop_cli.study.predicting import input_kind
    from cdrop_cli.study.trained import loading

    if run.record.maker == "function":
        return f"To use it in Python: {loading(run.folder)}"
    name, out = run.roles[0].recipe, run.folder.parent
    is_a_folder_of_runs = Path(name).is_dir() and any(find_runs(Path(name)))  # which the bare name would mean
    runs = str(out) if out != Path("runs") or is_a_folder_of_runs else None
    if kind := input_kind(run.record.data):
        recipe = f"./{name}" if name.startswith("-") else name
        words = ["cdrop", "predict", recipe, *typed_again({"--runs": runs}, plugins), kind.upper()]
        return f"To predict: {shlex.join(words)}"
    options = {"plugins": [str(file) for file in plugins or ()], "runs": runs}
    arguments = [repr(name), *(f"{option}={value!r}" for option, value in options.items() if value)]
    return f"To use it in Python: cdrop_cli.load_model({', '.join(arguments)})"


def _why_no_weights(run: "StoredRun") -> str:
    result = run.record.result
    if result.error:
        return f"{run.status}: {result.error}"
    if result.course and result.course.lapse:
        return f"has no weights: {result.course.lapse}"
    return "is done, but training it again gave no weights" if run.status == "done" else "has no weights yet"


def train(
    context: typer.Context,
    recipe: OneRecipe,
    overrides: Set = None,
    out: Out = Path("runs"),
    data_dir: DataDir = None,
    device: Device = "auto",
    plugins: Plugins = None,
    tensorboard: TensorBoard = None,
) -> None:
    """Train one run and keep its weights."""
    from cdrop_cli.api import finish_sweep, plan_sweep

    refuse_strays(recipe, context.args)
    planned = plan_sweep(
        [recipe],
        overrides or (),
        out=out,
        data_dir=data_dir,
        device=device,
        keep_weights=True,
        tensorboard=tensorboard,
        plugins=plugins or (),
        single=True,
    )
    from cdrop_cli.analysis.rows import gather
    from cdrop_cli.cli.progress import progress_display
    from cdrop_cli.objectives.metrics import METRICS, measure
    from cdrop_cli.render.caveats import IMBALANCED, caveats
    from cdrop_cli.render.labels import number

    with progress_display() as show:
        runs = finish_sweep(planned, show)
    if not runs or runs[0].record.result.weights is None:
        for run in runs:
            note(f"error: the run in {run.folder} {_why_no_weights(run)}")
        raise typer.Exit(1)
    (run,), (row,) = runs, gather(runs)
    fold = f", the first of {row.data.folds} folds" if row.data.folds > 1 else ""
    steps = run.record.result.steps
    typer.echo(f"{row.recipe}: {next(iter(row.arms))}, seed {run.record.seed}{fold}, {steps:,} steps")
    shown, score = [row.default_metric, *row.metrics, "peak-val"], row.data.score
    if row.data.imbalance >= IMBALANCED:
        shown.append("balanced")
    of_weights = measure(run.record.result.weights_curves or run.record.result.curves, score)
    differences = []
    for name in filter(of_weights.__contains__, dict.fromkeys(shown)):
        metric = METRICS[name]
        own, stored = (number(values[name], metric.decimals(score)) for values in (of_weights, run.metrics))
        meaning = "as the function returned it" if run.record.maker == "function" else metric.meaning(score)
        typer.echo(f"  {name:17}{own:>6}  {meaning}")
        if own != stored:
            differences.append(f"{name} {stored}")
    if differences:
        typer.echo(
            f"These are the kept weights' own scores. Reports keep the run's first result ({', '.join(differences)}), "
            "from a training whose sums were rounded differently."
        )
    typer.echo("\n".join([*caveats([row]), how_to_use(run, plugins), f"Run folder: {run.folder}"]))
