"""Three more dropout schedules. Each is a function of the step that returns a strength from 0 to 1."""

from collections.abc import Callable
from math import cos, pi
from typing import Literal

import numpy as np

from cdrop_cli import Duration, Horizon, hookimpl

Schedule = Callable[[int, Horizon], float]


def cosine(until: Duration = "100%") -> Schedule:
    """Half a cosine from 0 up to full strength at `until`."""
    return lambda step, horizon: (1 - cos(pi * min(1, step / max(1, horizon.resolve(until))))) / 2


def early(until: Duration = "20%", shape: Literal["linear", "constant"] = "linear") -> Schedule:
    """Early dropout (Liu et al., 2023): full strength, held or falling, then none."""

    def strength(step: int, horizon: Horizon) -> float:
        end = horizon.resolve(until)
        return 0.0 if step >= end else 1.0 if shape == "constant" else 1 - step / end

    return strength


def knots(points: str = "0,0@0.20,1@0.50,0") -> Schedule:
    """Straight lines between strength@share knots, as in Kaldi's dropout_schedule."""
    items = [item.split("@") for item in points.split(",")]
    if len(items) < 2 or any(len(item) != 2 for item in items[1:-1]):
        raise ValueError(f"{points!r} is not a first strength, any number of strength@share, and a last strength")
    strengths = [float(item[0]) for item in items]
    shares = [float(item[1]) if len(item) == 2 else float(index > 0) for index, item in enumerate(items)]
    if shares != sorted(shares) or not all(0 <= value <= 1 for value in strengths + shares):
        raise ValueError(f"in {points!r}, strengths and shares must lie from 0 to 1, and the shares must rise")
    return lambda step, horizon: float(np.interp(step / horizon.steps, shares, strengths))


@hookimpl
def cdrop_schedules() -> dict[str, Callable[..., Schedule]]:
    return {"cosine": cosine, "early": early, "knots": knots}
