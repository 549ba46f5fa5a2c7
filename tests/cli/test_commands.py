import json
import os
import pty
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from scipy import stats

from cdrop_cli import load_model, load_results
from cdrop_cli.analysis.rows import load_runs
from cdrop_cli.recipe.files import shipped
from tests.made_up import RGB, write_photos
from tests.store.test_format import FORMAT_1


@pytest.mark.parametrize("arguments", [["--help"], ["sweep", "--help"], ["plot-schedule"], ["report", FORMAT_1]])
def test_light_commands_do_not_import_torch_and_piped_output_is_plain(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "cdrop_cli", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0 and done.stdout and "\x1b" not in done.stdout
    assert not re.search(r"\| +torch$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize(
    "arguments", [["plot-schedule"], ["plot-schedule", "--help"], ["report", FORMAT_1], ["report", "θ猫"]]
)
def test_redirected_output_is_utf_8_whatever_the_systems_encoding(arguments):
    command, environment = [sys.executable, "-m", "cdrop_cli", *arguments], os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run(command, capture_output=True, encoding="utf-8", env=environment)
    assert "Traceback" not in done.stderr and (done.stdout or "θ猫 is not a folder" in done.stderr)


def test_a_terminal_shows_progress(tiny):
    terminal, screen = pty.openpty()
    command = [sys.executable, "-m", "cdrop_cli", "train", tiny(), "--set=train.steps=3000"]
    environment, shown = os.environ | {"TERM": "xterm", "COLUMNS": "100"}, b""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=screen, env=environment) as process:
        os.close(screen)
        with suppress(OSError):  # Linux's way to say that the other end has closed
            while chunk := os.read(terminal, 1 << 16):
                shown += chunk
    assert process.returncode == 0
    assert re.search(r"step [\d,]+/3,000  θ 0\.\d\d  loss [\d.]+  accuracy [\d.]+%  [\d:]+ left", shown.decode())


def test_json_has_the_promised_fields(cdrop, tiny):
    result = cdrop("sweep", tiny(), tiny("other", train={"steps": 10, "batch_size": 8}), "--format=json")
    runs = json.loads(result.stdout)["runs"]
    assert (
        len(runs) == 16
        and {"recipe": "tiny", "schedule": "none", "seed": 0, "status": "done", "steps": 20}.items() <= runs[0].items()
    )
    assert 10 < runs[0]["metrics"]["final"] <= 100 and "fc keeps 50%, drops 50%" in result.stderr
    assert cdrop("report").stdout.count("Dataset") == 1


def columns(result):
    header, *lines = result.stdout.splitlines()
    return header.split(","), np.loadtxt(lines, delimiter=",").T


def test_plot_schedule_prints_theta_for_each_step(cdrop):
    header, (steps, retain) = columns(
        cdrop("plot-schedule", "--kind=curriculum", "--steps=1e2", "--retain=0.75", "--format=csv")
    )
    assert header == ["step", "curriculum"] and steps.tolist() == list(range(101))
    np.testing.assert_allclose(retain, 0.75 + 0.25 * np.exp(-steps / 10))


def test_plot_schedule_families_and_quantities(cdrop):
    base = ["plot-schedule", "--steps=10", "--format=csv"]
    assert len(columns(cdrop(*base, "--kind=curriculum", "--kind=poly", "--kind=power"))[0]) == 1 + 1 + 10 + 9
    shows = [f"--show={name}" for name in ("retain", "drop", "weight", "entropy")]
    _, (_, retain, drop, weight, entropy) = columns(cdrop(*base, "--kind=poly", "--set=degree=3", *shows))
    np.testing.assert_allclose([drop, weight], [1 - retain, retain * (1 - retain)], atol=1e-9)
    np.testing.assert_allclose(entropy, stats.binom.entropy(100, drop) / np.log(2), atol=1e-8)
    drawn = cdrop("plot-schedule").stdout
    assert (
        "anti: mean strength 0.10; not a curriculum" in drawn
        and "curriculum: mean strength 0.90; a curriculum" in drawn
    )


@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("new/a.svg", b"<?xml"), ("a.PDF", b"%PDF")])
def test_figures_are_written_in_the_format_named(cdrop, name, start):
    cdrop("plot-schedule", "--steps=10", "--out", name)
    assert Path(name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sweep quikstart", "did you mean 'quickstart'"),
        ("sweep nowhere/a.yaml", "does not exist"),
        ("sweep quickstart --set optimzer.lr=0.1", "did you mean 'optimizer'"),
        ("sweep quickstart --set lr", "KEY=VALUE"),
        ("train quickstart --device gpu", "not one of"),
        ("train quickstart --device cuda:99", "CUDA devices"),
        ("train quickstart --plugin none.py", "does not exist"),
        ("report", "not a folder of runs"),
        ("report .", "no runs"),
        (f"report {FORMAT_1} --metric accuracy", "unknown metric"),
        (f"report {FORMAT_1} --plot a.gif", ".png, .svg or .pdf"),
        ("plot-schedule --kind poly --set gamma=1", "unknown option"),
        ("plot-schedule --kind switch --set at=3ep", "steps per epoch"),
        ("plot-schedule --retain 0", "above 0"),
        ("predict . a.png", "not one run's folder"),
        (f"predict {FORMAT_1} a.png", "a.png cannot be read"),
        ("init .", "two class folders"),
    ],
)
def test_bad_input_is_one_line_and_status_2(cdrop, arguments, message):
    result = cdrop(*arguments.split(), status=2)
    assert message in result.stderr and result.stderr.count("\n") == 1 and not result.stdout


def test_list_shows_options_and_summaries(cdrop):
    shown = cdrop("list").stdout
    assert all(
        text in shown for text in ("degree=2, until=50%", "depth=2", "path (required)", "emnist-cnn", "built-in")
    )


def test_init_copies_a_shipped_recipe_and_overwrites_nothing(cdrop):
    cdrop("init", "svhn")
    assert Path("svhn.yaml").read_bytes() == shipped()["svhn"].read_bytes()
    assert "exists already" in cdrop("init", "svhn", status=2).stderr


@pytest.fixture
def untrained_backbones(monkeypatch):
    create = timm.create_model

    def offline(name, pretrained, **options):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return create(name, **options)

    monkeypatch.setattr(timm, "create_model", offline)


@pytest.mark.parametrize("flag", ["--no-features", "--features"])
def test_from_a_folder_of_photos_to_predictions(cdrop, untrained_backbones, flag):
    write_photos(Path("my: photos"), RGB, side=12)
    write_photos(Path("more"), {"red": RGB["red"]}, count=20, side=12)
    for file in Path("more/red").iterdir():
        file.rename(f"my: photos/red/more-{file.name}")
    assert cdrop("init", "my: photos", flag).stdout == "cdrop sweep my-photos.yaml\n"
    quick = ["--set=sweep.seeds=2", "--set=train.epochs=5", "--set=train.precision=fp32"]
    shown = cdrop(
        "sweep", "my-photos.yaml", *quick, *["--set=dataset.features=resnet10t"] * (flag == "--features")
    ).stdout
    assert "balanced accuracy" in shown and "majority class scores" in shown
    trained = cdrop(*shlex.split(shown.splitlines()[-1])[1:]).stdout
    assert len(load_results()) == 4 * 2 * 5  # schedules, seeds and folds: the command names one of these runs
    photos = [f"my: photos/{name}/00.jpg" for name in RGB]
    answers = json.loads(cdrop("predict", trained.split("Run folder: ")[1].strip(), *photos, "--format=json").stdout)
    assert [answer["class"] for answer in answers] == list(RGB)
    assert sum(answers[0]["probabilities"].values()) == pytest.approx(1)


def test_the_winners_command_carries_its_cell_and_its_schedules_options(cdrop, tiny):
    grid = {"optimizer": [{"name": "sgd", "lr": 1e-5}, {"name": "rmsprop"}], "retain.input, retain.fc": [0.9, 0.8]}
    recipe = tiny(
        schedule={"name": "poly", "until": 3},
        sweep={"seeds": 1, "grid": grid, "schedules": [{"name": "poly", "degree": 3}]},
    )
    shown = cdrop(
        "sweep", recipe, "--set=dataset.val_size=20%", "--set=optimizer.weight_decay=1e-5", "--out=my runs"
    ).stdout
    cdrop(*shlex.split(shown.splitlines()[-1])[1:])
    runs, _ = load_runs([Path("my runs")])
    (winner,) = [run for run in runs if run.record.result.weights]
    assert len(runs) == 4 and winner.metrics["peak-val"] == max(run.metrics["peak-val"] for run in runs)


@pytest.mark.parametrize("val_size", ["null", "50"])
def test_the_command_that_a_sweep_prints_trains_what_its_answer_says_to_use(cdrop, tiny, val_size):
    result = cdrop("sweep", tiny(), f"--set=dataset.val_size={val_size}", "--format=json")
    answer = json.loads(result.stdout)["answer"]
    (use,) = answer["use"]
    assert f"Use {use['schedule']}" in answer["text"] and result.stderr.endswith(f"schedule={use['schedule']}\n")
    assert ("chosen on test" in result.stderr) == (use["chosen_on"] == "test") == (val_size == "null")


def test_the_weights_kept_are_those_of_the_best_validation_accuracy(cdrop, tiny):
    random = np.random.default_rng(0)
    images, labels = random.integers(256, size=(400, 6, 6, 3), dtype=np.uint8), random.integers(2, size=400)
    np.savez("a.npz", x_train=images[:200], y_train=labels[:200], x_test=images[200:], y_test=labels[200:])
    model, train = (
        {"name": "mlp", "width": 16, "batch_norm": "after"},
        {"steps": 60, "eval_every": 2, "batch_size": 32, "precision": "fp32"},
    )
    cdrop(
        "train",
        tiny(dataset={"name": "npz", "path": "a.npz", "val_size": 50}, model=model, train=train, normalize=True),
    )
    (run,) = load_results()
    answers = load_model(run["folder"])(torch.from_numpy(images[200:]).permute(0, 3, 1, 2) / 255).argmax(1).numpy()
    assert 100 * (answers == labels[200:]).mean() == pytest.approx(run["test-at-best-val"]) != run["final"]
    Image.fromarray(images[200]).save("first.png")
    assert cdrop("predict", run["folder"], "first.png").stdout.startswith(f"first.png: {answers[0]} ")
