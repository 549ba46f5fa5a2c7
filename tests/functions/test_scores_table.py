import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from cdrop_cli import load_results

SCORES = {
    "none": [90.12, 90.55, 89.81, 90.3],
    "constant": [91.02, 91.5, 90.84, 91.11],
    "curriculum": [91.2, 91.31, 90.9, 91.25],
}
LINES = [(name, seed, score) for name, scores in SCORES.items() for seed, score in enumerate(scores)]


def write(header, lines, delimiter=",", **options):
    Path("scores.csv").write_text("\n".join(delimiter.join(map(str, line)) for line in [header, *lines]), **options)


def report(cdrop, *options):
    return json.loads(cdrop("report", "scores.csv", "--format=json", *options).stdout)


def test_the_verdict_is_a_paired_t_test_with_holms_correction(cdrop):
    write(["schedule", "seed", "test"], LINES)
    none, curriculum = report(cdrop)["comparisons"]
    expected = stats.ttest_rel(SCORES["none"], SCORES["constant"])
    assert (none["low"], none["high"]) == pytest.approx(tuple(expected.confidence_interval()))
    assert none["p_holm"] == pytest.approx(2 * expected.pvalue) and none["limited_by"] == "seeds only"
    assert (none["verdict"], curriculum["verdict"]) == ("worse", "no detectable difference")
    turned = report(cdrop, "--better=lower")
    assert turned["comparisons"][0]["verdict"] == "better" and turned["answer"]["use"][0]["schedule"] == "none"


@pytest.mark.parametrize("spelling", ["constant.", "\uff43\uff4f\uff4e\uff53\uff54\uff41\uff4e\uff54"])
def test_a_stray_spelling_is_no_schedule_of_its_own(cdrop, spelling):
    write(["schedule", "seed", "test"], LINES)
    clean = report(cdrop)["comparisons"]
    write(["schedule", "seed", "test"], [*LINES[:5], (spelling, *LINES[5][1:]), *LINES[6:]], encoding="utf-8")
    assert report(cdrop)["comparisons"] == clean


def test_a_gap_in_validation_is_named(cdrop):
    write(["schedule", "seed", "test", "val"], [(*line, "" if line == LINES[2] else 90) for line in LINES])
    assert "row 3 below the header has no validation" in cdrop("report", "scores.csv", status=2).stderr


@settings(max_examples=12)
@given(st.permutations(LINES), st.sampled_from([";", "\t"]), st.sampled_from(["", "%", " %"]))
def test_a_spreadsheets_file_gives_the_clean_files_verdict(cdrop, lines, delimiter, sign):
    write(["schedule", "seed", "test"], LINES)
    clean = report(cdrop)["comparisons"]
    saved = [(f"{score}{sign}".replace(".", ","), name.title(), seed, seed + score) for name, seed, score in lines]
    saved = [(*line[:3], round(line[3] * 100)) for line in saved]
    write(
        ["Test", " Schedule", "SEED", "Seconds"],
        [*saved[:5], ["", "", ""], *saved[5:]],
        delimiter,
        encoding="utf-8-sig",
    )
    assert report(cdrop)["comparisons"] == clean


@pytest.mark.parametrize("moot", ["", 0])
def test_settings_make_a_grid_that_validation_tunes(cdrop, moot):
    noise = iter(np.random.default_rng(0).normal(0, 0.01, 99))
    cells = [("none", moot, ""), *(("constant", rate, "") for rate in (0.1, 0.5))]
    cells += [("curriculum", rate, gamma) for rate in (0.1, 0.5) for gamma in (1, 2)]
    lines = [
        (name, rate, gamma, seed, (rate or 0) + (gamma or 0), next(noise) - (rate or 0))
        for name, rate, gamma in cells
        for seed in range(3)
    ]
    write(["schedule", "rate", "gamma", "seed", "val", "test"], lines)
    found = report(cdrop, "--tuned")
    chosen = {choice["schedule"]: choice for choice in found["tuned"]}
    assert chosen["curriculum"]["cell"] == {"rate": 0.5, "gamma": 2} and chosen["constant"]["cell"]["rate"] == 0.5
    assert [len(row["arms"]) for row in found["rows"]] == [3, 3, 3, 3]
    assert found["comparisons"][0]["difference"] == pytest.approx(0.5, abs=0.03)


def test_nothing_is_tuned_over_data_sets(cdrop):
    write(["dataset", "schedule", "seed", "test", "val"], [(name, *line, 1) for name in ("a", "b") for line in LINES])
    assert len(report(cdrop)["answer"]["use"]) == 2
    assert "needs a grid" in cdrop("report", "scores.csv", "--tuned", status=2).stderr


def test_seeds_that_agree_in_rounded_scores_prove_nothing(cdrop):
    write(["schedule", "seed", "test"], [("constant", 0, 91), ("constant", 1, 93), ("anti", 0, 92), ("anti", 1, 94)])
    assert report(cdrop)["comparisons"][0]["verdict"] == "no detectable difference"


def test_a_missing_score_is_left_out_and_counted(cdrop):
    write(["schedule", "seed", "test"], [*LINES, ("constant", 9, "")])
    assert "1 failed" in cdrop("report", "scores.csv").stdout and len(load_results("scores.csv")) == 13


@pytest.mark.parametrize(
    ("header", "lines", "message"),
    [
        ("schedule seed accuracy", LINES, "no column 'test'"),
        ("schedule seed test", [*LINES, LINES[1]], "rows 2 and 13 below the header are both none with seed 1"),
        ("schedule seed test", LINES[:4], "no schedule named constant"),
        ("schedule seed test", [*LINES, ("none", 9, "high")], "has 'high', not a number"),
        ("schedule seed test", [*LINES, ("none", 0.5, 1)], "row 13 below the header has no whole number"),
        ("schedule seed test", [*LINES, ("", 9, 1)], "has no schedule"),
        ("schedule seed test", [*LINES, ("none", 9, "90%")], "only some scores have a percent sign"),
    ],
)
def test_a_bad_table_is_refused_with_its_fault(cdrop, header, lines, message):
    write(header.split(), lines)
    assert message in cdrop("report", "scores.csv", status=2).stderr


def test_stored_runs_are_reported_without_pandas_or_torch_and_know_their_direction(cdrop, script):
    cdrop("sweep", script("return {'test': trial.seed}"))
    assert "--better is for a table" in cdrop("report", "--better=lower", status=2).stderr
    code = "import sys; from cdrop_cli.cli import app; app(['report'], standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "cdrop_cli.render.compose" in loaded and not {"pandas", "torch"} & set(loaded)


def test_a_measurement_whose_values_recur_is_no_setting(cdrop):
    write(["schedule", "seed", "test"], LINES)
    clean = report(cdrop)["comparisons"]
    epochs = [9, 9, 10, 10, 9, 10, 9, 10, 10, 9, 9, 10]
    write(["schedule", "seed", "test", "epoch"], [(*line, epoch) for line, epoch in zip(LINES, epochs, strict=True)])
    assert report(cdrop)["comparisons"] == clean


def test_schedules_on_different_data_are_not_compared(cdrop):
    write(["schedule", "seed", "test", "dataset"], [(*line, "b" if "curriculum" in line else "a") for line in LINES])
    assert [each["verdict"] for each in report(cdrop)["comparisons"]] == ["worse"]


def test_seeds_that_no_schedules_share_are_explained(cdrop):
    write(["schedule", "seed", "test"], [(name, seed, score) for seed, (name, _, score) in enumerate(LINES)])
    assert "no runs are paired" in cdrop("report", "scores.csv").stderr


def test_cells_that_share_no_seed_say_so(cdrop):
    lines = [(name, seed + 10 * rate, score, score, rate) for name, seed, score in LINES for rate in (1, 2)]
    write(["schedule", "seed", "val", "test", "rate"], lines)
    assert "a seed that is finished in all of its cells" in report(cdrop)["answer"]["text"]
