"""LaTeX and Markdown."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from cdrop_cli.dropout.schedules import SCHEDULES
from cdrop_cli.render.compose import compose
from cdrop_cli.render.table import Best, Table
from cdrop_cli.render.text import to_latex, to_markdown
from tests.stored import stored

NAME = r'[1]*a_b|c&d%$\frac{~^#"é"č ą猫θ'
STORE = Path(__file__).parent.parent / "store"


def labels_in(latex):
    return re.findall(r"\\label\{(.*)\}", latex)


def test_eight_schedules_are_one_whole_table_with_its_notes():
    latex = to_latex(compose([run for name in SCHEDULES for run in stored(name, [90, 91])]).results, "mine")
    (inside,) = re.findall(r"\\begin\{table\}(.*?)\\end\{table\}", latex, re.DOTALL)
    assert r"\caption{final: test accuracy after the last step; 2 seeds.}" in inside and "95\\% interval" in inside
    assert labels_in(inside) == ["tab:mine:final"] and latex.startswith(r"% Needs \usepackage{booktabs}")


def test_labels_name_the_recipe_so_that_a_document_can_hold_several_reports(cdrop):
    latex = cdrop("report", STORE / "format-1", "--format=latex").stdout
    recipe = re.search(r'"recipe": "(\w+)"', cdrop("report", STORE / "format-1", "--format=json").stdout)[1]
    assert {label.split(":")[1] for label in labels_in(latex)} == {recipe}


@settings(max_examples=30)
@given(st.lists(st.text("a2 .:猫}%\n", max_size=4), max_size=6), st.text(max_size=4))
def test_labels_are_valid_and_distinct(titles, name):
    labels = labels_in(to_latex([Table(title, ["a"], [["b"]], 1) for title in titles], name))
    assert len(set(labels)) == len(titles) and all(re.fullmatch(r"tab:[a-z0-9:.-]+", label) for label in labels)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no LaTeX")
def test_wide_long_and_many_tables_compile_and_stay_on_the_page():
    wide = Table(NAME, [NAME, *map(str, range(20))], [[NAME * 3, *[Best("-90.00 ±1.00")] * 20]], 1, [NAME])
    long = Table("long", ["", "", "p"], [[str(at // 2), "a", "0.5"] for at in range(150)], 2, in_sections=True)
    Path("tables.tex").write_text(to_latex([wide, *[long] * 12], NAME), "utf-8")
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{tables}\end{document}"
    done = subprocess.run(["pdflatex", "-halt-on-error", "-draftmode", document], capture_output=True, input=b"")
    assert done.returncode == 0 and not re.search(b"Overfull|too large", done.stdout), done.stdout


@pytest.mark.parametrize("name", [NAME, "1. a", "- a", "+ a", "---", "    a", "<b>&amp;", "`a`"])
def test_markdown_shows_a_name_as_it_is(name):
    tables = [Table(name, ["a"], [[name]], 1, [name], paragraphs=[name])]
    tokens = MarkdownIt().enable("table").parse(to_markdown(tables))
    texts = ["".join(part.content for part in token.children) for token in tokens if token.children]
    assert texts == [name.strip(), name.strip(), "a", name.strip(), name.strip()]


def test_markdown_sets_apart_the_best_cell_remarks_commands_and_closing_notes():
    tables = [Table("", ["a"], [[Best("9 ±1\n1 failed")]], 0), Table.of_notes(["One.", "See `report --tuned`."])]
    assert to_markdown(tables) == "| a |\n| --: |\n| **9 ±1**\\* (1 failed) |\n\n- One.\n- See `report --tuned`.\n"
