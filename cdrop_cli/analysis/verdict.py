"""Paired comparisons, corrected together within each recipe."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from cdrop_cli.analysis.blocks import grouped
from cdrop_cli.analysis.intervals import difference, differences, gain
from cdrop_cli.analysis.rows import Arm, Row
from cdrop_cli.analysis.statistics import ALPHA, Estimate, boost, holm
from cdrop_cli.objectives.metrics import METRICS


class Finding(StrEnum):
    better = "better"
    worse = "worse"
    tie = "no detectable difference"


class Obstacle(StrEnum):
    same = "they are the same runs"
    lapse = "the function did not follow its schedule"
    unseeded = "every seed gave the same run"
    diverged = "a run diverged"
    seeds = "it takes two seeds finished in both"
    one_group = "the test examples are all one group"


@dataclass(frozen=True, eq=False)
class Pairing:
    """Two arms to compare, each with its row."""

    row: Row
    arm: Arm
    baseline_row: Row
    baseline: Arm

    @property
    def differences(self) -> list[float]:
        return list(differences(self.arm, self.baseline, self.arm.default_metric).values())

    @cached_property
    def found(self) -> Estimate | Obstacle:
        ours, theirs = self.arm.runs, self.baseline.runs
        if {ours[place].record.id == theirs[place].record.id for place in ours.keys() & theirs.keys()} == {True}:
            return Obstacle.same
        if self.arm.label != self.baseline.label and (self.arm.lapse or self.baseline.lapse):
            return Obstacle.lapse
        if self.arm.is_one_run_repeated and self.baseline.is_one_run_repeated:
            return Obstacle.unseeded
        if self.arm.troubles["diverged"] or self.baseline.troubles["diverged"]:
            return Obstacle.diverged  # leaving it out would flatter its arm
        if len(self.differences) < 2:
            return Obstacle.seeds
        return difference(self.arm, self.baseline) or Obstacle.one_group

    @property
    def difference(self) -> Estimate | None:
        return self.found if isinstance(self.found, Estimate) else None


@dataclass(frozen=True)
class Comparison:
    pairing: Pairing
    p: float | None
    """Corrected."""
    among: int
    """How many comparisons it was corrected over."""

    @property
    def difference(self) -> Estimate | None:
        return self.pairing.difference

    @property
    def detectable(self) -> float | None:
        return self.difference.detectable(self.among) if self.difference else None

    @property
    def outcome(self) -> Finding | Obstacle:
        found = self.pairing.found
        if isinstance(found, Obstacle):
            return found
        if self.p is None or self.p >= ALPHA:
            return Finding.tie
        return Finding.better if self.pairing.arm.score.sign * found.mean > 0 else Finding.worse


@dataclass(frozen=True)
class Verdict:
    baseline: object
    """A schedule's label, or the value of `key`."""
    comparisons: list[Comparison]
    lacking: Sequence[Row] = ()
    """Rows with schedules to compare, but without the baseline."""
    key: str | None = None
    """The setting along which rows are compared, if it is not the schedule."""
    is_tuned: bool = False

    @cached_property
    def by_arm(self) -> dict[Arm, Comparison]:
        return {comparison.pairing.arm: comparison for comparison in self.comparisons}

    def boost(self, row: Row, metric: str) -> float | None:
        """The paper's, for a verdict against `constant`. It divides by that one's gain, which must not be noise."""
        none = self.by_arm.get(row.arms["none"]) if "none" in row.arms else None
        dropout, curriculum = gain(row, "constant", metric), gain(row, "curriculum", metric)
        is_real = none is not None and none.outcome == Finding.worse
        if not is_real or dropout is None or curriculum is None or METRICS[metric].split is None:
            return None
        return boost(row.data.score.sign * dropout, row.data.score.sign * curriculum)


def judge(pairings: Sequence[Pairing]) -> list[Comparison]:
    judged: dict[Pairing, Comparison] = {}
    for family in grouped(pairings, lambda pairing: pairing.row.family):
        p_values = {pairing: pairing.difference.p for pairing in family if pairing.difference}
        corrected = dict(zip(p_values, holm(list(p_values.values())), strict=True))
        judged |= {pairing: Comparison(pairing, corrected.get(pairing), len(corrected)) for pairing in family}
    return [judged[pairing] for pairing in pairings]
