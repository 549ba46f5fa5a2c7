"""How long a search may go on."""

from dataclasses import dataclass
from math import inf

from cdrop_cli.base.errors import InputError
from cdrop_cli.store.journal import SIDES, Journal

MAX_RUNS = 2_000
_DEFAULT_MINUTES, _DEFAULT_RUNS = 5.0, 300
_SAFETY = 0.9
"""The share of the time left that is planned for, since a round may be slower than the one before."""


@dataclass(frozen=True)
class Budget:
    seconds: float
    runs: int

    @classmethod
    def of(cls, minutes: float | None, runs: int | None) -> "Budget":
        if minutes is not None and runs is not None:
            raise InputError("give --minutes or --runs, not both")
        if minutes is not None and not 0 < minutes < inf:
            raise InputError(f"--minutes must be above 0, not {minutes:g}")
        if runs is not None and not len(SIDES) <= runs <= MAX_RUNS:
            raise InputError(f"--runs must be from {len(SIDES)} to {MAX_RUNS:,}, not {runs:,}")
        if runs:
            return cls(inf, runs)
        return cls(60 * minutes, MAX_RUNS) if minutes else cls(60 * _DEFAULT_MINUTES, _DEFAULT_RUNS)

    def __str__(self) -> str:
        minutes, runs = "1 minute" if self.seconds == 60 else f"{self.seconds / 60:.3g} minutes", f"{self.runs:,} runs"
        return runs if self.seconds == inf else minutes if self.runs == MAX_RUNS else f"{minutes} or {runs}"

    def runs_left(self, journal: Journal) -> int:
        in_time = _SAFETY * (self.seconds - journal.seconds) / journal.rounds[-1].pace if journal.rounds else inf
        return max(0, int(min(self.runs - journal.runs, in_time)))
