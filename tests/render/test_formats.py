import csv
import io
import json
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.text import Text
from rich.console import Console

from cdrop_cli import InputError
from cdrop_cli.dropout.schedules import SCHEDULES
from cdrop_cli.render.compose import compose
from cdrop_cli.render.figures import differences_figure, results_figure
from cdrop_cli.render.html import to_html
from cdrop_cli.render.records import to_csv, to_json
from cdrop_cli.render.text import to_latex, to_markdown, to_terminal
from tests.made_up import write_idx_set
from tests.stored import ERROR, stored

NASTY = r"=[red]<script>a_b|c&d%$\frac{$é猫"


def report_with(*schedules, **options):
    return compose(
        [run for gain, name in enumerate(schedules) for run in stored(name, [90 + gain, 91 + gain**2 / 9], **options)]
    )


def on_terminal(report, width):
    console = Console(file=io.StringIO(), width=width)
    for part in to_terminal(report.tables(), width):
        console.print(part)
    return console.file.getvalue()


@pytest.mark.parametrize("width", [80, 120])
@pytest.mark.parametrize("recipe", ["double-mnist", "mine"])
def test_eight_schedules_fit_with_no_number_cut(width, recipe):
    report = report_with(*SCHEDULES, settings={"dataset.name": "double-mnist"}, recipe=recipe)
    shown = on_terminal(report, width)
    assert all(cell in shown for cell in report.results[0].body[0]) and "…" not in shown
    assert all(name in shown for name in ("poly", "power", "switch", "annealed"))


def test_a_users_text_stays_text_in_every_format():
    report = report_with("constant", NASTY, recipe=NASTY)
    assert NASTY in on_terminal(report, 200)
    assert "<script>" not in to_html(report) and "&lt;script&gt;" in to_html(report)
    assert [line["schedule"] for line in csv.DictReader(io.StringIO(to_csv(report)))] == ["constant", "'" + NASTY]
    assert json.loads(to_json(report))["runs"][0]["recipe"] == NASTY
    table = to_markdown(report.results).split("\n\n")[1]
    assert len({len(re.findall(r"(?<!\\)\|", line)) for line in table.splitlines()}) == 1 and "<script>" not in table
    assert r"a\_b\textbar{}c\&d\%\$\textbackslash{}frac\{" in to_latex(report.tables())


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no LaTeX")
def test_latex_compiles():
    report = report_with(*SCHEDULES, NASTY, vals=[1, 2], recipe="svhn", settings={"model.size_rule": "n-theta"})
    body = to_latex(report.tables())
    Path("t.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout


def in_every_format(report):
    page = re.sub(r"<(style|head)>.*?</\1>|<img.*?>", "", to_html(report), flags=re.DOTALL)
    texts = [on_terminal(report, 120), to_markdown(report.tables()), to_latex(report.tables()), page]
    return [" ".join(text.split()) for text in (*texts, to_json(report), to_csv(report))]


def words_in(figure):
    return " ".join(word for text in figure.findobj(Text) for word in text.get_text().split())


def test_the_answer_comes_first():
    report = report_with("none", "constant", "curriculum")
    *documents, spreadsheet = in_every_format(report)
    assert all(0 <= text.find(report.opening[0][:30]) < 100 for text in documents)
    lines = csv.DictReader(io.StringIO(to_csv(report)))
    assert [line["schedule"] for line in lines if line["recommended"] == "True"] == [report.answers[0].schedule]
    assert "limited_by" in spreadsheet


@pytest.mark.parametrize(
    ("recipe", "departures", "is_table_one"),
    [
        ("quickstart", {}, True),
        ("svhn", {"train.steps": 1}, True),
        ("svhn", {"model.name": "a"}, False),
        ("a", {}, False),
    ],
)
def test_only_the_papers_recipes_and_the_demo_have_table_one(recipe, departures, is_table_one):
    (table,) = report_with("none", "constant", "curriculum", recipe=recipe, role={"departures": departures}).results
    if is_table_one:
        assert table.header[2:] == ["Configuration", "Classes", "none", "constant", "curriculum (boost)"]
        assert table.body[0][2:6] == ["n", "2", "90.50", "+0.56"]
    else:
        assert table.header == ["Dataset", "Model", "none", "constant", "curriculum"]
        assert [cell[:7] for cell in table.body[0][2:]] == ["90.50 ±", "91.06 ±", "91.72 ±"]


def test_nothing_assumes_images_accuracy_or_percent():
    arms = {"none": [9, 9.1, 9.2], "constant": [7, 7.2, 7.1], "anti": [8, 8.1, 8.15]}
    report = compose([run for name, arm in arms.items() for run in stored(name, arm, arm, score=ERROR, copies=3)])
    *documents, _, _ = in_every_format(report)
    for text in (*documents, words_in(results_figure(report)), words_in(differences_figure(report.wording))):
        assert "absolute error" in text and "kg" in text and not re.search("accuracy|image|points", text), text
    assert "constant beats none by 2.000" in report.opening[0] and "3 rows left training" in documents[0]
    assert [type(cell).__name__ for cell in report.results[0].body[0][2:]] == ["str", "Best", "str"]
    assert [line[-1] for line in report.wording.table().body] == ["worse", "worse"]


@pytest.mark.parametrize("recipe", ["quickstart", "mine"])
def test_none_is_not_called_unregularized_where_something_still_drops(recipe):
    report = report_with("none", "constant", recipe=recipe, role={"unscheduled": ["DropBlock"]}, imbalance=2)
    texts = in_every_format(report)
    assert all("no scheduled dropout" in text and "DropBlock" in text and "nregularized" not in text for text in texts)
    for text in (*texts[:4], words_in(results_figure(report)), words_in(differences_figure(report.wording))):
        assert "no scheduled dropout" in text and not re.search(r"\bnone\b", text), text


@st.composite
def any_runs(draw):
    runs, validates, folds = [], draw(st.booleans()), draw(st.integers(1, 2))
    for _ in range(draw(st.integers(1, 8))):
        tests = draw(st.lists(st.sampled_from([0, 50, 50.1, 100]), min_size=1, max_size=3))
        schedule = draw(st.sampled_from(["none", "constant", "anti", "curriculum"]))
        options = {
            "cell": {"retain.fc": draw(st.sampled_from([0.5, 0.5, 0.9]))},
            "format": draw(st.sampled_from([2, 2, 2, 1])),
            "status": draw(st.sampled_from(["done", "done", "done", "partial", "diverged"])),
            "recipe": draw(st.sampled_from(["quickstart", "quickstart", "mine"])),
        }
        for fold in range(draw(st.sampled_from([folds, folds, 1]))):
            runs += stored(schedule, tests, tests if validates else None, fold=fold, folds=folds, **options)
    return runs


@settings(max_examples=60)
@given(
    any_runs(), st.sampled_from([{}, {}, {"tune": True}, {"baseline": ("fc", 0.5)}, {"baseline": ("schedule", "none")}])
)
def test_any_mixture_of_runs_has_an_answer_and_plain_numbers(runs, options):
    with suppress(InputError):
        report = compose(runs, **options)
        document = json.loads(to_json(report), parse_constant=pytest.fail)
        assert document["answer"]["text"].endswith(".") and to_csv(report)
        assert not re.search(r"\b(None|nan|inf)\b", to_markdown(report.tables()))


def test_figures_say_what_their_bands_are():
    report = report_with("none", "constant")
    assert "standard deviation across seeds" in words_in(results_figure(report))
    assert "95% intervals over seeds and test images" in words_in(differences_figure(report.wording))


def test_the_page_needs_nothing_else():
    page = to_html(report_with("none", "constant", "curriculum"))
    assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * 3
    assert all(f"<h2>{part}</h2>" in page for part in ("Results", "Verdict", "Curves", "Settings"))


def test_each_kind_of_sweep_gets_its_figure():
    def y_labels(report):
        return [axes.get_ylabel() for axes in results_figure(report).axes]

    assert y_labels(report_with("none", "constant")) == ["test accuracy (%)"]
    assert y_labels(report_with("constant", "switch(at=10ep)", earlier=[50])) == [
        "retain probability θ(t)",
        "training cross-entropy (nats)",
        "test accuracy (%)",
    ]
    lines = compose([run for size in (1, 2, 3) for run in stored("constant", [size, 9], cell={"model.width": size})])
    assert results_figure(lines).axes[0].lines[0].get_ydata().tolist() == [5, 5.5, 6]
    dots = compose([run for name in "ab" for run in stored("constant", [2, 4], cell={"model.activation": name})])
    assert [dot.lines[0].get_ydata()[0] for dot in results_figure(dots).axes[0].containers] == [3, 3]


def test_published_figures_stand_beside_ours_with_what_differs(cdrop, tmp_path):
    write_idx_set(tmp_path / "data")
    write_idx_set(tmp_path / "data", "EMNIST", ("emnist-balanced-train", "emnist-balanced-test"), classes=47)
    small = ["--set=train.epochs=1", "--set=sweep.seeds=1", "--set=model.width=8", "--set=train.precision=fp32"]
    cdrop("sweep", "mnist-mlp", "emnist-optimizers", "emnist-rate", *small)
    shown = " ".join(cdrop("report", "--published").stdout.split())
    assert "published 98.67 +0.38 +0.04 +0.36† (-5.3%)" in shown and "published 77.3 81.1 79.3" in shown
    assert "model.width is 8, not 2000; train.epochs is 1, not 150" in shown and "not the official copy" in shown
    assert "4.18" not in shown and "comparable only at the same length" in shown


def test_long_labels_wrap_and_leave_the_verdicts_numbers_whole():
    cells = [
        {"model.activation": "a rather long name for " + name, "model.depth": depth}
        for name in "ab"
        for depth in (1, 2)
    ]
    runs = [run for gain, cell in enumerate(cells) for run in stored("constant", [gain, 2 * gain, 9], cell=cell)]
    report = compose(runs, baseline=("activation", "a rather long name for a"))
    assert all(cell in on_terminal(report, 80) for line in report.wording.table().body for cell in line[2:-2])
