"""Dropout schedules: pure functions from the step t to a strength s(t) between 0 and 1.

A layer whose target is θ̄ keeps a unit with probability θ(t) = 1 − (1 − θ̄)·s(t). T is the length of the run.
"""

from collections.abc import Callable
from math import exp
from typing import Annotated, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from cdrop_cli.base.durations import Duration, Horizon, PositiveDuration
from cdrop_cli.base.errors import InputError, describe

Schedule = Callable[[int, Horizon], float]
Positive = Annotated[float, Field(gt=0)]
Number = TypeVar("Number")


def none() -> Schedule:
    """No dropout: s = 0."""
    return lambda step, horizon: 0.0


def constant() -> Schedule:
    """Ordinary dropout: s = 1."""
    return lambda step, horizon: 1.0


def curriculum(gamma: Positive | None = None) -> Schedule:
    """Curriculum Dropout: s = 1 − exp(−γt), with γ = 10/T unless given."""
    fading = anti(gamma)
    return lambda step, horizon: 1 - fading(step, horizon)


def poly(degree: Positive = 2, until: PositiveDuration = "50%") -> Schedule:
    """A polynomial ramp: s = min(1, t/until)^degree."""
    return lambda step, horizon: min(1, step / horizon.resolve(until)) ** degree


def power(alpha: Positive = 2) -> Schedule:
    """A later curriculum: s = 1 − exp(−10·(t/T)^α)."""
    return lambda step, horizon: 1 - exp(-10 * (step / horizon.steps) ** alpha)


def switch(at: Duration = "25%") -> Schedule:
    """No dropout, then all of it at once: s = 0 before `at`, then 1."""
    return lambda step, horizon: float(step >= horizon.resolve(at))


def anti(gamma: Positive | None = None) -> Schedule:
    """Anti-curriculum: s = exp(−γt), with γ = 10/T unless given."""
    return lambda step, horizon: exp(-(gamma or 10 / horizon.steps) * step)


def annealed(until: PositiveDuration = "100%") -> Schedule:
    """Annealed dropout: s = max(0, 1 − t/until)."""
    return lambda step, horizon: max(0, 1 - step / horizon.resolve(until))


SCHEDULES: dict[str, Callable[..., Schedule]] = {
    factory.__name__: factory for factory in (none, constant, curriculum, poly, power, switch, anti, annealed)
}


def retain_at(target: Number | float, strength: Number) -> Number:
    """θ for a target θ̄ and a strength: numbers, arrays or tensors."""
    return 1 - (1 - target) * strength  # type: ignore[operator, return-value]


def strength_at(schedule: Schedule, name: str, step: int, horizon: Horizon) -> float:
    """s(step), checked: a schedule may be anyone's code."""
    try:
        strength = float(schedule(step, horizon))
    except Exception as error:
        raise InputError(f"schedule {name} fails at step {step}: {describe(error)}") from error
    if not -1e-9 <= strength <= 1 + 1e-9:
        raise InputError(f"schedule {name} gives {strength} at step {step}; a strength lies between 0 and 1")
    return min(1.0, max(0.0, strength))


def tabulate(schedule: Schedule, name: str, horizon: Horizon, count: int) -> NDArray[np.float64]:
    """s(0), …, s(count − 1)."""
    return np.fromiter((strength_at(schedule, name, step, horizon) for step in range(count)), np.float64, count)


def is_curriculum(strengths: NDArray[np.float64]) -> bool:
    """Whether θ starts at 1, never rises, and comes within 1% of the way to θ̄."""
    return bool(strengths[0] == 0 and (np.diff(strengths) >= -1e-12).all() and strengths[-1] >= 0.99)
