import pytest

from cdrop_cli.objectives.metrics import Curves, measure
from cdrop_cli.objectives.score import ACCURACY


def test_each_metric_on_a_curve_worked_out_on_paper():
    curves = Curves(
        step=list(range(5, 65, 5)),
        test=[10, 20, 30, 40, 50, 60, 70, 80, 90, 85, 84, 83],
        val=[0, 0, 0, 60, 0, 0, 88, 80, 88, 0, 0, 75],
        val_loss=[9] * 11 + [0.5],
        steps_per_epoch=20,
        train_score=95,
        recall=[100, None, 50],
    )
    assert measure(curves, ACCURACY) == pytest.approx(
        {
            "final": 83,
            "test-at-best-val": 70,  # the first of the two 88s
            "top10": (30 + 40 + 50 + 60 + 70 + 80 + 90 + 85 + 84 + 83) / 10,
            "balanced": 75,
            "final-val": 75,
            "peak-val": 88,
            "val-loss": 0.5,
            "discounted": (60 / 1 + 80 / 2 + 75 / 3) / 3,
            "gap": 20,
        }
    )


def test_a_metric_is_absent_where_the_curve_cannot_give_it():
    assert set(measure(Curves(step=[5], test=[1]), ACCURACY)) == {"final"}
    assert "discounted" not in measure(Curves(step=[3, 6], test=[1, 1], val=[1, 1], steps_per_epoch=2), ACCURACY)
