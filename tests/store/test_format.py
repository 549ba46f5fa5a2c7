import json
import shutil
from pathlib import Path

import pytest
import torch

from cdrop_cli import InputError, load_model, load_results, run_sweep
from cdrop_cli.data.sources.digits import digits
from cdrop_cli.data.splits import split
from cdrop_cli.recipe.schema import Sampling

FORMAT_1 = Path(__file__).parent / "format-1"
FORMAT_1_ACCURACY = 92.0


def test_a_run_of_format_1_opens_whole(cdrop):
    """This folder must never be made again: every release has to read it as it is."""
    (run,) = load_results(FORMAT_1)
    assert (run["recipe"], run["schedule"], run["seed"], run["status"], run["steps"]) == (
        "v1",
        "curriculum",
        0,
        "done",
        100,
    )
    data = digits(Path())
    _, _, test = split(data.labels, None, Sampling(test_size=200))
    answers = load_model(run["folder"])(torch.tensor(data.images[test])[:, None] / 255).argmax(1).numpy()
    assert 100 * (answers == data.labels[test]).mean() == pytest.approx(run["test-at-best-val"]) == FORMAT_1_ACCURACY
    for form in ("table", "json", "html"):
        assert str(FORMAT_1_ACCURACY) in cdrop("report", FORMAT_1, "--format", form).stdout


def test_a_record_says_how_the_run_was_made(tiny):
    record = json.loads(Path(run_sweep(tiny(), device="cpu")[0]["folder"], "run.json").read_text())
    assert (record["format"], record["placement"]["precision"]) == (2, "fp32")
    assert record["settings"]["model"]["width"] == 16 and record["result"]["curves"]["step"] == [10, 20]
    assert record["result"]["versions"]["torch"] == torch.__version__ and record["result"]["device"].startswith("cpu")


@pytest.mark.parametrize("name", ["run.json", "roles.json"])
@pytest.mark.parametrize(
    "damage", [lambda text: text[:90], lambda text: text.replace("0.0", "0.1", 1), lambda text: ""]
)
def test_a_damaged_folder_is_named_left_out_and_mended(cdrop, tiny, name, damage):
    before = run_sweep(tiny())
    path = Path(before[0]["folder"], name)
    path.write_text(damage(path.read_text()))
    report = json.loads(cdrop("report", "--format=json").stdout)
    assert len(report["runs"]) == 7 and f"{path} is damaged" in report["notes"][-1]
    assert run_sweep(tiny()) == before == load_results()


def test_a_run_from_a_later_release_is_never_overwritten(cdrop, tiny):
    path = Path(run_sweep(tiny())[0]["folder"], "run.json")
    path.write_text(newer := path.read_text().replace('"format": 2', '"format": 3'))
    assert "has format 3" in cdrop("sweep", tiny(), status=2).stderr
    assert path.read_text() == newer


def test_damaged_weights_are_refused(tmp_path):
    (path,) = shutil.copytree(FORMAT_1, tmp_path / "copy").rglob("weights.safetensors")
    path.write_bytes(path.read_bytes()[:-1] + b"x")
    with pytest.raises(InputError, match="damaged"):
        load_model(path.parent)


def test_runs_copied_twice_count_once(tiny):
    run_sweep(tiny())
    shutil.copytree("runs", "copy")
    assert len(load_results("runs", "copy")) == 8
