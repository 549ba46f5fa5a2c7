"""The benchmark: `python -m benchmarks`."""

import json
import platform
import tempfile
import time
from dataclasses import asdict, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

from benchmarks.contestants import run_cdrop, run_peer, time_peer
from benchmarks.floor import ceilings, floor_ms
from benchmarks.overheads import augmentation_ms, bert_scheduler_ms, scheduler_ms
from benchmarks.peer import STYLES
from benchmarks.steady import Entrant, step_ms
from benchmarks.workloads import EXTRA, MAIN, Workload, write_data
from cdrop_cli.analysis.statistics import estimate
from cdrop_cli.cli.console import note, print_tables
from cdrop_cli.engine.machine import device_name, find_machine
from cdrop_cli.render.table import Table

_SUITES = (
    "main times whole commands, and extra those that nothing was tuned to. steps is for a GPU: it leaves out start-up."
)
Results = list[dict[str, Any]]


class Suite(StrEnum):
    main = "main"
    extra = "extra"
    steps = "steps"
    overheads = "overheads"
    agreement = "agreement"


def _race(workload: Workload, data: Path, device: str, bf16: bool, styles: list[str]) -> Results:
    peers = {style: time_peer(style, workload, data, device, bf16) for style in styles}
    floor = floor_ms(workload, data, device, bf16)
    results = []
    for command in ("sweep", "train"):
        ours, _ = run_cdrop(command, workload, data, device)
        timings = {style: asdict(timing[command]) for style, timing in peers.items()} | {"cdrop": asdict(ours)}
        tuned = [timing[command] for style, timing in peers.items() if style != "plain"]
        results.append(
            {"workload": workload.title, "command": command, "runs": 4 * workload.seeds if command == "sweep" else 1}
            | {"steps": workload.steps, "floor_ms": floor, **timings}
            | {"speedup": min(timing.step_ms for timing in tuned) / ours.step_ms}
            | {"command_speedup": min(timing.command_seconds for timing in tuned) / ours.command_seconds}
        )
    return results


def _race_tables(results: Results) -> list[Table]:
    names = [name for name in ("plain", "tuned", "compiled", "graphed", "cdrop") if name in results[0]]
    results = sorted(results, key=lambda result: result["command"])
    steady, whole = [], []
    for result in results:
        label = [result["workload"], f"{result['runs']} × {result['steps']:,}"]
        times = [*(result[name]["step_ms"] for name in names), result["floor_ms"]]
        steady.append([*label, *(f"{ms:.3g}" for ms in times), f"{result['speedup']:.2f}x"])
        totals = [f"{result[name]['command_seconds']:.1f}" for name in names]
        peaks = [f"{result[name]['peak_mib']:,.0f}" for name in names[-2:]]
        whole.append([*label, *totals, f"{result['command_speedup']:.2f}x", *peaks])
    header = ["Workload", "Runs × steps", *names]
    return [
        Table("Milliseconds per step per run, with evaluation", [*header, "floor", "Against the fastest"], steady, 2),
        Table(
            "Seconds for the whole command", [*header, "Against the fastest", f"MiB {names[-2]}", "MiB cdrop"], whole, 2
        ),
    ]


def _steps(workloads: dict[Workload, Path], device: str, bf16: bool, styles: list[str]) -> tuple[Results, list[Table]]:
    """A peer's sweep counts one run without dropout to three with it."""
    ways = [(style, schedule) for style in styles for schedule in ("none", "curriculum")]
    ways += [("sweep", "curriculum"), ("train", "curriculum")]
    entrants = [Entrant(workload, str(data), *way) for workload, data in workloads.items() for way in ways]
    times, results, body = iter(step_ms(entrants, device, bf16)), [], []
    for workload in workloads:
        ms = {way: next(times) for way in ways}
        for command, runs, share in (("sweep", 4 * workload.seeds, 0.25), ("train", 1, 0.0)):
            peers = {style: share * ms[style, "none"] + (1 - share) * ms[style, "curriculum"] for style in styles}
            ours = ms[command, "curriculum"]
            speedup = min(peers.values()) / ours
            results.append(
                {"workload": workload.title, "runs": runs, "ms": peers | {"cdrop": ours}, "speedup": speedup}
            )
            figures = [f"{1000 * each:,.1f}" for each in (*peers.values(), ours)]
            body.append([workload.title, f"{runs} × {workload.steps:,}", *figures, f"{speedup:.2f}x"])
    header = ["Workload", "Runs × steps", *styles, "cdrop", "Against the fastest"]
    return results, [Table("Microseconds per step per run, with evaluation, once compiled", header, body, 2)]


def _overheads(device: str) -> tuple[Results, list[Table]]:
    timed = {
        "DropoutScheduler: MLP 2×32, batch 16": scheduler_ms({"name": "mlp", "depth": 2, "width": 32}, 16, device),
        "DropoutScheduler: MLP 6×100": scheduler_ms(MAIN["mlp-small"].model, 128, device),
        "DropoutScheduler: CNN-1": scheduler_ms(MAIN["cnn1"].model, 128, device),
        "DropoutScheduler: small BERT": bert_scheduler_ms(device),
        "Crop and flip: MLP 2×2000": augmentation_ms("mlp", device),
        "Crop and flip: CNN-1": augmentation_ms("cnn1", device),
    }
    body = [
        [name, f"{before:.3g}", f"{after:.3g}", f"{after / before - 1:+.1%}"] for name, (before, after) in timed.items()
    ]
    results = [{"case": name, "without_ms": before, "with_ms": after} for name, (before, after) in timed.items()]
    return results, [Table("Milliseconds per step", ["", "Without", "With", "Change"], body, 1)]


def _agreement(data: Path, device: str) -> tuple[Results, list[Table]]:
    model, optimizer = {"name": "mlp", "depth": 2, "width": 256}, {"name": "adam", "lr": 1e-3}
    workload = Workload("", model, steps=1000, seeds=10, optimizer=optimizer)
    runs, _, _ = run_peer("plain", workload, data, device, False, [("curriculum", seed) for seed in range(10)])
    accuracies = {"plain": [run["accuracy"] for run in runs]}
    for precision in ("fp32", "auto"):
        variant = replace(workload, precision=precision)
        accuracies[f"cdrop, precision {precision}"] = run_cdrop("sweep", variant, data, device, ["curriculum"])[1]
    body = [
        [name, f"{found.mean:.2f} ±{found.margin:.2f}"]
        for name, values in accuracies.items()
        for found in [estimate(values)]
    ]
    title = "MNIST, MLP 2×256, curriculum, 1,000 steps, 10 seeds"
    return [accuracies], [Table(title, ["", "Final test accuracy, 95% interval"], body, 1)]


def main(
    suite: Annotated[Suite, typer.Argument(help=_SUITES)] = Suite.main,
    only: Annotated[list[str] | None, typer.Option(help=f"From: {', '.join(MAIN | EXTRA)}.")] = None,
    device: str = "cpu",
    data_dir: Annotated[Path | None, typer.Option(help="The real data sets, instead of noise of their size.")] = None,
    peers: Annotated[list[str] | None, typer.Option("--peer", help=f"From: {', '.join(STYLES)}. Default: all.")] = None,
    steps: Annotated[int | None, typer.Option(help="Instead of each workload's own length.")] = None,
    minutes: Annotated[float, typer.Option(help="Start no workload that is unlikely to end within this time.")] = 1e6,
    out: Annotated[Path | None, typer.Option("--json", help="Also write the results to this file.")] = None,
) -> None:
    """Time cdrop beside plain and tuned PyTorch, on the same data, network, batches, steps and evaluations."""
    machine, began, longest = find_machine(device), time.monotonic(), 0.0
    device = machine.slots[0]
    if suite == Suite.agreement and data_dir is None:
        raise typer.BadParameter("agreement needs real MNIST: give --data-dir")
    styles = peers or [style for style in STYLES if style != "graphed" or machine.kind == "cuda"]
    chosen = [(MAIN | EXTRA)[name].on(device) for name in only or (EXTRA if suite == Suite.extra else MAIN)]
    chosen = [replace(workload, steps=steps or workload.steps) for workload in chosen]
    with tempfile.TemporaryDirectory() as folder:
        if suite == Suite.overheads:
            results, tables = _overheads(device)
        elif suite == Suite.agreement:
            results, tables = _agreement(write_data("mnist", Path(folder), data_dir), device)
        elif suite == Suite.steps:
            files = {workload: write_data(workload.data, Path(folder), data_dir) for workload in chosen}
            results, tables = _steps(files, device, machine.native_bf16, styles)
        else:
            results = []
            for workload in chosen:
                if (start := time.monotonic()) + longest - began > 60 * minutes:
                    note(f"{workload.title}: not measured, for lack of time")
                    continue
                note(workload.title)
                bf16 = machine.precision(workload.precision) == "bf16"
                results += _race(workload, write_data(workload.data, Path(folder), data_dir), device, bf16, styles)
                longest = max(longest, time.monotonic() - start)
            tables = _race_tables(results)
    flops, bandwidth = ceilings(device, machine.native_bf16)
    hardware = (
        f"{device_name(torch.device(device))}, {torch.get_num_threads()} cores, torch {torch.__version__}, Python "
        f"{platform.python_version()}; ceilings {flops / 1e9:,.0f} GFLOP/s and {bandwidth / 1e9:,.0f} GB/s"
    )
    print_tables([*tables, Table("", [], [], 0, [hardware])])
    if out:
        out.write_text(json.dumps({"hardware": hardware, "results": results}, indent=2))


if __name__ == "__main__":
    typer.run(main)
