"""`cdrop tune` against Optuna: `python -m benchmarks.search --data-dir DIR`.

Each repeat draws its own training and validation examples. Every pick is then trained by cdrop on ten fresh seeds.
"""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

import numpy as np
import typer
from optuna.trial import TrialState

from benchmarks.optuna_peer import Training, open_study
from benchmarks.workloads import write_data
from cdrop_cli import run_sweep
from cdrop_cli.cli.console import note, print_tables
from cdrop_cli.engine.machine import find_machine
from cdrop_cli.render.table import Table

# Training examples, validation examples, and how they are trained.
_WORKLOADS = {
    "mnist": (10_000, 2_000, Training(width=256, lr=2e-3, epochs=20)),
    "adult": (26_049, 6_512, Training(width=128, lr=5e-3, epochs=15)),
}
_FRESH_SEEDS = list(range(100, 110))


@dataclass(frozen=True)
class Pick:
    settings: dict[str, Any]
    """`schedule` and `retain`, as a recipe gives them."""
    runs: str
    search_seconds: float
    command_seconds: float


def _write_splits(name: str, repeat: int, folder: Path, data_dir: Path) -> Path:
    arrays, (training, validation, _) = dict(np.load(write_data(name, folder, data_dir))), _WORKLOADS[name]
    order = np.random.default_rng(repeat).permutation(len(arrays["y_train"]))
    places = {"val": order[training : training + validation], "train": order[:training]}
    drawn = {f"{kind}_{split}": arrays[f"{kind}_train"][at] for kind in "xy" for split, at in places.items()}
    np.savez(path := folder / "splits.npz", **arrays | drawn)
    return path


def _recipe(data: Path, training: Training) -> dict[str, Any]:
    return {
        "dataset": {"name": "npz", "path": str(data)},
        "model": {"name": "mlp", "depth": 2, "width": training.width},
        "optimizer": {"name": "adam", "lr": training.lr, "betas": [0.9, 0.999], "lr_schedule": "cosine"},
        "train": {"epochs": training.epochs, "batch_size": training.batch_size, "eval_every": "1ep"},
    }


def _optuna(data: Path, training: Training, seconds: float, repeat: int) -> Pick:
    machine, study, began = find_machine("cpu"), open_study(journal := data.with_name("optuna.log")), time.time()
    order = {"training": asdict(training), "data": str(data), "journal": str(journal), "bf16": machine.native_bf16}
    orders = [order | {"deadline": began + seconds, "seed": 100 * repeat + slot} for slot in range(len(machine.slots))]
    for process in [
        subprocess.Popen([sys.executable, "-m", "benchmarks.optuna_peer", json.dumps(each)]) for each in orders
    ]:
        if process.wait():
            raise RuntimeError("Optuna failed; its error is above")
    whole, taken = len(study.get_trials(states=[TrialState.COMPLETE])), time.time() - began
    return Pick(study.best_trial.user_attrs["pick"], f"{whole} + {len(study.trials) - whole} pruned", taken, taken)


def _tune(data: Path, training: Training, seconds: float) -> Pick:
    (recipe := data.with_name("recipe.yaml")).write_text(json.dumps(_recipe(data, training)))
    options = ["--minutes", str(seconds / 60), "--out", str(data.with_name(f"tune-{seconds}")), "--device", "cpu"]
    began, command = time.time(), [sys.executable, "-m", "cdrop_cli", "tune", str(recipe), "--format", "json", *options]
    found = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    answer, search = found["answer"], found["search"]
    settings = {"schedule": {"name": answer["schedule"], **answer["options"]}, "retain": answer["retain"]}
    return Pick(settings, str(search["runs"]), search["seconds"], time.time() - began)


def _retrained(pick: Pick, data: Path, training: Training) -> float:
    sweep = {"schedules": [pick.settings["schedule"]], "seeds": _FRESH_SEEDS}
    recipe = _recipe(data, training) | {"retain": pick.settings["retain"], "sweep": sweep}
    return fmean(run["test-at-best-val"] for run in run_sweep(recipe, out=data.with_name("fresh"), device="cpu"))


def _in_words(settings: dict[str, Any]) -> str:
    return f"{settings['schedule']['name']} {' '.join(f'{kept:.2f}' for kept in settings['retain'].values())}"


def main(
    data_dir: Annotated[Path, typer.Option(help="It holds MNIST, and adult as tables/adult-{train,test}.csv.gz.")],
    only: Annotated[list[str] | None, typer.Option(help=f"From: {', '.join(_WORKLOADS)}.")] = None,
    repeats: int = 3,
    seconds: Annotated[float, typer.Option(help="Optuna's time.")] = 180,
    shares: Annotated[list[float] | None, typer.Option("--share", help="tune's time. Default: 0.5 and 0.2.")] = None,
) -> None:
    """Give Optuna some time and `tune` a share of it, and see whose pick is better on test."""
    body, means = [], []
    for name in only or _WORKLOADS:
        training, scores = _WORKLOADS[name][2], dict[str, list[float]]()
        for repeat in range(repeats):
            with tempfile.TemporaryDirectory() as folder:
                data = _write_splits(name, repeat, Path(folder), data_dir)
                picks = {"Optuna": _optuna(data, training, seconds, repeat)}
                picks |= {f"tune, {share:g}": _tune(data, training, share * seconds) for share in shares or (0.5, 0.2)}
                for who, pick in picks.items():
                    scores.setdefault(who, []).append(score := _retrained(pick, data, training))
                    times = (f"{each:.0f}" for each in (pick.search_seconds, pick.command_seconds))
                    body.append([f"{name} {repeat}", who, _in_words(pick.settings), pick.runs, *times, f"{score:.2f}"])
                    note("  ".join(body[-1]))
        behind = {who: fmean(found) - fmean(scores["Optuna"]) for who, found in scores.items()}
        means += [[name, who, f"{fmean(found):.2f}", f"{behind[who]:+.2f}"] for who, found in scores.items()]
    header = ["Data", "", "Pick", "Runs", "Search, s", "Command, s", "Test"]
    summary = Table(f"Means of {repeats} repeats", ["Data", "", "Test", "Against Optuna"], means, 2)
    print_tables([Table("Test accuracy of each pick, over ten fresh seeds", header, body, 3), summary])


if __name__ == "__main__":
    typer.run(main)
