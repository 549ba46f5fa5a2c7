"""Lengths of training: steps (`500`), epochs (`10ep`) or a share of the run (`25%`)."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from cdrop_cli.base.errors import InputError

MAX_STEPS = 10_000_000
_DURATION = re.compile(r"(\d{1,12}(?:\.\d*)?(?:e[+-]?\d{1,2})?|\.\d+)\s*(ep|epochs?|%|steps?|)", re.ASCII)


@lru_cache(maxsize=256)
def _parse(text: str) -> tuple[float, str]:
    match = _DURATION.fullmatch(text.strip().lower())
    if not match or float(match[1]) >= 1e12:
        raise InputError(f"{text[:40]!r} is not a duration; write steps (500), epochs (10ep) or a share (25%)")
    amount, unit = float(match[1]), {"e": "ep", "%": "%"}.get(match[2][:1], "")
    if not unit and not amount.is_integer():
        raise InputError(f"{text!r} is not a whole number of steps; write a share as 25% and epochs as 2.5ep")
    return amount, unit


def read_duration(value: object) -> int | str:
    """The one spelling of a duration: a number of steps, or text with its unit."""
    amount, unit = _parse(str(value))
    return f"{amount:.12g}{unit}" if unit else int(amount)


def _positive(duration: int | str) -> int | str:
    if _parse(str(duration))[0] == 0:
        raise InputError("must be longer than 0")
    return duration


Duration = Annotated[int | str, BeforeValidator(read_duration)]
PositiveDuration = Annotated[Duration, AfterValidator(_positive)]


@dataclass(frozen=True)
class Horizon:
    """How long a run is. `steps_per_epoch` is None where nobody has said."""

    steps: int
    steps_per_epoch: int | None = None

    def resolve(self, duration: int | str) -> float:
        """A duration in steps."""
        amount, unit = _parse(str(duration))
        if unit == "%":
            return amount * self.steps / 100
        if unit == "ep":
            if self.steps_per_epoch is None:
                raise InputError(f"{duration} is in epochs, so the number of steps per epoch must be given")
            return amount * self.steps_per_epoch
        return amount
