"""Scores on each test example, and weights that come after the result."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cdrop_cli import load_results, run_sweep
from cdrop_cli.engine.pack import Pack
from cdrop_cli.store.documents import Damaged
from cdrop_cli.store.folder import RunFolder
from cdrop_cli.store.scores import ExampleScores
from tests.store.scoring import DIGITS, scores_by_hand, scores_of

ONE = {"seeds": 1, "schedules": "curriculum"}


@pytest.fixture
def round_differently(monkeypatch):
    """From the call on, training gives other results under the same identity, as another pack or processor does."""
    make = Pack.__init__

    def shifted(pack, members, *rest, **options):
        make(pack, [replace(member, seed=member.seed + 100) for member in members], *rest, **options)

    return lambda: monkeypatch.setattr(Pack, "__init__", shifted)


@pytest.mark.parametrize(("val_size", "metric"), [(0, "final"), (20, "test-at-best-val")])
def test_scores_are_those_of_the_kept_model_on_the_examples_that_they_name(tiny, val_size, metric):
    overrides = {"dataset.val_size": val_size, "train.eval_every": 1, "optimizer.lr": 0.1}
    runs = run_sweep(tiny(), overrides, keep_weights=True, device="cpu")
    for run in runs:
        scores = scores_of(run["folder"])
        np.testing.assert_array_equal(scores.score, scores_by_hand(run["folder"], scores.example))
        assert len(set(scores.example)) == 200 and scores.score.mean() == pytest.approx(run[metric])
    assert metric == "final" or any(run[metric] != run["final"] for run in runs)


def test_a_data_sets_own_test_split_is_numbered_after_the_rest(tiny):
    x, y = DIGITS.images, DIGITS.labels
    np.savez("own.npz", x_train=x[:300], y_train=y[:300], x_test=x[300:500], y_test=y[300:500])
    (run,) = run_sweep(tiny(dataset={"name": "npz", "path": "own.npz", "test_size": 90}, sweep=ONE), keep_weights=True)
    scores = scores_of(run["folder"])
    np.testing.assert_array_equal(scores.score, scores_by_hand(run["folder"], scores.example))
    assert len(scores.example) == 90 and scores.example.min() >= 300


@given(st.lists(st.tuples(st.integers(0, 2**31 - 1), st.floats(width=32), st.integers(0, 9))), st.booleans())
def test_scores_come_back_as_they_were_written(rows, grouped):
    example, score, group = (np.array([row[i] for row in rows], kind) for i, kind in enumerate(("i4", "f4", "i4")))
    written = ExampleScores(example, score, group if grouped else None)
    np.testing.assert_equal(vars(ExampleScores.from_bytes(written.to_bytes())), vars(written))


DAMAGES = {
    "missing": Path.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "another run's": lambda path: path.write_bytes(max(Path().rglob(path.name), key=path.__ne__).read_bytes()),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_lost_scores_are_named_and_mended(cdrop, tiny, damage):
    before = run_sweep(tiny())
    DAMAGES[damage](path := Path(before[0]["folder"], "scores.npz"))
    with pytest.raises(Damaged, match=str(path)):
        scores_of(path.parent)
    assert str(path) in cdrop("report").output
    said = cdrop("sweep", tiny()).stderr
    assert said.count(str(path)) == 1 and "1 run to train" in said
    assert scores_of(path.parent).score.mean() == pytest.approx(load_results()[0]["final"])
    assert load_results()[1:] == before[1:] and "Nothing to train" in cdrop("sweep", tiny()).stderr


def test_mending_scores_loses_neither_the_weights_nor_their_score(cdrop, tiny, round_differently):
    (first,) = run_sweep(tiny(sweep=ONE), keep_weights=True)
    Path(first["folder"], "scores.npz").unlink()
    round_differently()
    (mended,) = run_sweep(tiny(sweep=ONE), device="cpu")
    scores = scores_of(mended["folder"])
    assert scores.score.mean() == pytest.approx(mended["final"]) != first["final"]
    own = RunFolder(Path(first["folder"])).record().result.weights_curves.test[-1]
    assert scores_by_hand(first["folder"], scores.example).mean() == pytest.approx(own) == first["final"]


@pytest.mark.parametrize("command", [["train"], ["sweep", "--keep-weights"]])
@pytest.mark.parametrize("had_weights", [False, True])
def test_later_weights_carry_their_own_score_and_change_no_result(cdrop, tiny, round_differently, command, had_weights):
    (run,) = run_sweep(recipe := tiny(sweep=ONE), keep_weights=had_weights)
    folder = RunFolder(Path(run["folder"]))
    (folder.path / "weights.safetensors").write_bytes(b"cut short")
    before, scores = folder.record(), (folder.path / "scores.npz").read_bytes()
    round_differently()
    shown = cdrop(*command, recipe, "--device=cpu").stdout

    after = folder.record()
    own = scores_by_hand(folder.path, scores_of(folder.path).example).mean()
    assert after.result.weights_curves.test[-1] == pytest.approx(own) != run["final"]
    after.result.weights, after.result.weights_curves = before.result.weights, None
    assert after == before and (folder.path / "scores.npz").read_bytes() == scores
    if command == ["train"]:
        assert f"{own:.2f}  test accuracy" in shown and f"first result (final {run['final']:.2f})" in shown


def test_train_says_nothing_of_a_first_result_that_is_the_same(cdrop, tiny):
    run_sweep(tiny(sweep=ONE), device="cpu")
    assert "first result" not in cdrop("train", tiny(sweep=ONE), "--device=cpu").stdout


def test_a_failure_to_get_weights_leaves_the_result(cdrop, tiny, monkeypatch):
    results = run_sweep(tiny(sweep=ONE))
    monkeypatch.setattr(Pack, "step", lambda *_: 1 / 0)
    assert "gave no weights" in cdrop("train", tiny(sweep=ONE), "--device=cpu", status=1).stderr
    assert load_results() == results


def test_a_run_says_how_it_ran_and_where_it_lies_in_its_grid(tiny):
    recipe = tiny(sweep={"seeds": 1, "schedules": "constant", "grid": {"optimizer.lr": [0.1, 0.2]}})
    folders = [Path(run["folder"]) for run in run_sweep(recipe, device="cpu")]
    low, high = (json.loads((folder / "roles.json").read_text())["roles"][0] for folder in folders)
    assert (low["cell"], high["cell"]) == ({"optimizer.lr": 0.1}, {"optimizer.lr": 0.2}) and low["grid"] == high["grid"]
    (alone,) = run_sweep(tiny(sweep=ONE), device="cpu")
    ran = json.loads(Path(alone["folder"], "run.json").read_text())["result"]["execution"]
    assert (ran["stacked"], ran["captured"]) == (False, False)
