import re
from base64 import b64decode
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.text import Text

from cdrop_cli.dropout.schedules import SCHEDULES
from cdrop_cli.render.canvas import FORMATS, colours, render
from cdrop_cli.render.compose import compose
from cdrop_cli.render.figures import differences_figure, page_charts, results_figure
from cdrop_cli.render.html import to_html
from tests.stored import RMSE, stored

CURVES = {"test": "test accuracy (%)", "val": "validation accuracy (%)", "loss": "training cross-entropy (nats)"}


def trained(*schedules, **options):
    """Two seeds each, with three evaluations of everything."""
    runs = [run for name in schedules for run in stored(name, [90, 92], [80, 81], earlier=[50, 70], **options)]
    for run in runs:
        curves = run.record.result.curves
        curves.val, curves.val_loss = [40, 60, *curves.val], [3, 2, 1]
    return runs


def shown(figure):
    return [text.get_text() for text in figure.findobj(Text) if text.get_visible()]


def test_a_title_and_each_schedule_are_named_once_and_outside_the_curves():
    figure = results_figure(compose(trained(*SCHEDULES)))
    assert len(figure.axes) == 3 and all(shown(figure).count(name) == 1 for name in ("MNIST MLP", *SCHEDULES))
    figure.draw_without_rendering()
    legend = figure.subfigs[0].legends[0].get_window_extent()
    assert 0 <= legend.x0 < legend.x1 <= figure.bbox.x1
    assert not any(legend.overlaps(axes.get_tightbbox()) for axes in figure.axes)


def test_the_page_shows_validation_and_loss():
    alts = re.findall('alt="(.*?)"', to_html(compose(trained("none", "constant"))))
    assert alts[1:] == [*CURVES.values(), "validation cross-entropy (nats)", "retain probability θ(t)"]


def test_a_grids_page_shows_validation_and_the_curves_of_the_cell_to_use():
    runs = [run for width in (1, 2, 3) for run in trained("constant", cell={"model.width": width})]
    for run in runs[2:4]:
        run.record.result.curves.val[-1] = 99
    cells, curves = page_charts(compose(runs))
    assert "best validation accuracy (%)" in [panel.quantity for panel in cells.panels]
    assert curves.title == "MNIST MLP width=2"


def test_a_grids_panels_share_a_scale():
    cells = [{"model.activation": name, "retain.fc": retain} for name in "ab" for retain in (0.5, 0.7, 0.9)]
    runs = [
        run
        for at, cell in enumerate(cells)
        for name in ("none", "anti")
        for run in stored(name, [at, at + 1], cell=cell)
    ]
    first, second = results_figure(compose(runs)).axes
    assert first.get_ylim() == second.get_ylim() and first.get_ylim()[1] > 6


@settings(max_examples=6)
@given(st.sets(st.sampled_from(["val", "loss"])), st.booleans())
def test_only_the_curves_that_were_recorded_are_drawn(recorded, has_test):
    report = compose(runs := trained("none", "constant"))
    for curves in (run.record.result.curves for run in runs):
        curves.val_loss = []
        for series in {"val", "loss"} - recorded:
            setattr(curves, series, [])
        curves.test = curves.test if has_test else []
    (chart,) = page_charts(report)
    expected = [title for series, title in CURVES.items() if series in {"test", *recorded}]
    assert [panel.quantity for panel in chart.panels[:-1]] == expected
    assert len(results_figure(report).axes) == (1 if has_test else len(expected))


def test_a_functions_curves_are_what_it_logged_at_its_own_steps():
    runs = stored("none", [90, 92]) + stored("constant", [91, 93])
    for run in runs:
        run.record.maker, run.record.settings = "function", {"function": {"path": "train.py"}}
        run.record.result.logged = {"loss": {step: step % 2 for step in range(4000)}, "val": {9: 2, 3: 1}}
    loss, val, test = results_figure(compose(runs)).axes
    assert set(loss.lines[0].get_ydata()) == {0.5} and val.lines[0].get_xydata().tolist() == [[3, 1], [9, 2]]
    assert [dot.lines[0].get_ydata()[0] for dot in test.containers] == [91, 92]


def test_seeds_that_stop_at_different_steps_are_averaged_as_far_as_all_go():
    runs = stored("none", [30], earlier=[10]) + stored("none", [0, 90], earlier=[20, 50])[1:]
    (line,) = results_figure(compose(runs)).axes[0].lines
    np.testing.assert_allclose(line.get_xydata(), [[1, 15], [2, 40]])


def test_differences_in_other_units_have_an_axis_of_their_own():
    table = {"recipe": "houses", "score": RMSE, "settings": {"dataset.target": "price", "dataset.name": "houses"}}
    figure = differences_figure(compose(trained("none", "constant") + trained("none", "constant", **table)).wording)
    units = [re.search(r"\((.*)\)", axes.get_xlabel().replace("\n", " "))[1] for axes in figure.axes]
    assert units == ["points", "units of price"]


def test_lost_runs_are_counted_and_have_no_key():
    words = shown(results_figure(compose(trained("none") + trained("anti", status="diverged"))))
    assert "anti" not in words and "Left out: 2 diverged." in " ".join(" ".join(words).split())


def test_any_name_is_drawn_as_it_is():
    report = compose(trained("constant", "_a$b^$<c>\x1b"))
    assert "_a$b^$<c>?" in shown(results_figure(report))
    image = b64decode(re.search('base64,(.*?)"', to_html(report))[1])
    assert "_a$b^$<c>?" in ElementTree.fromstring(image).itertext()


def test_a_schedule_keeps_its_colour_and_shares_it_with_none():
    palette = colours(["mine", *SCHEDULES, "yours"])
    assert len(set(palette.values())) == 10 and all(colours([name])[name] == palette[name] for name in SCHEDULES)


@pytest.mark.parametrize("form", FORMATS)
def test_a_figure_is_the_same_file_each_time(form, monkeypatch):
    report, files = compose(trained("none")), set()
    for day in ("0", "86400"):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", day)
        files.add(render(results_figure(report), form))
    assert len(files) == 1
