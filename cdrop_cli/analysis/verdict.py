"""The paired comparisons under a table, corrected together."""

from collections.abc import Sequence
from dataclasses import dataclass

from cdrop_cli.analysis.rows import Arm, Row
from cdrop_cli.analysis.statistics import ALPHA, Estimate, estimate, holm, paired
from cdrop_cli.render.labels import counted, number
from cdrop_cli.render.table import Table

NO_DIFFERENCE = "no detectable difference"


@dataclass(frozen=True)
class Pairing:
    """Two arms to compare. `context` says which row they are in, where there are several."""

    context: str
    name: str
    row: Row
    arm: Arm
    baseline: Arm

    @property
    def differences(self) -> list[float]:
        return paired(self.arm.values(self.row.default_metric), self.baseline.values(self.row.default_metric))

    @property
    def obstacle(self) -> str | None:
        if self.arm.ids & self.baseline.ids:
            return "they are the same runs"
        if self.arm.troubles["diverged"] or self.baseline.troubles["diverged"]:
            return "a run diverged"  # leaving it out would flatter its arm
        return None if len(self.differences) > 1 else "it takes two seeds finished in both"


@dataclass(frozen=True)
class Comparison:
    pairing: Pairing
    difference: Estimate | None = None
    p: float | None = None
    """After Holm's correction."""
    detectable: float | None = None

    @property
    def outcome(self) -> str:
        if self.difference is None or self.p is None:
            return f"no verdict: {self.pairing.obstacle}"
        return NO_DIFFERENCE if self.p >= ALPHA else "better" if self.difference.mean > 0 else "worse"


@dataclass(frozen=True)
class Verdict:
    baseline: str
    comparisons: list[Comparison]
    notes: list[str]

    def table(self) -> Table:
        if not any(comparison.difference for comparison in self.comparisons):
            reasons = dict.fromkeys(f"No verdict: {comparison.pairing.obstacle}." for comparison in self.comparisons)
            return Table("", [], [], 0, [*reasons, *self.notes])
        several = len({comparison.pairing.context for comparison in self.comparisons}) > 1
        body = []
        for comparison in self.comparisons:
            line, found = [comparison.pairing.context] * several + [comparison.pairing.name], comparison.difference
            if found and comparison.p is not None:
                low, high = (number(found.mean + side * found.margin, signed=True) for side in (-1, 1))
                p = f"{comparison.p:.3f}" if comparison.p >= 0.001 else "<0.001"
                limit = _limit(comparison.detectable) * (comparison.outcome == NO_DIFFERENCE)
                line += [number(found.mean, signed=True), f"{low} to {high}", p, limit, comparison.outcome]
            else:
                line += ["", "", "", "", comparison.outcome]
            body.append(line)
        metrics = " or ".join(sorted({comparison.pairing.row.default_metric for comparison in self.comparisons}))
        counts = [comparison.difference.count for comparison in self.comparisons if comparison.difference]
        pairs = f"{min(counts)} to " * (min(counts) < max(counts)) + counted(max(counts), "paired seed")
        method = (
            f"p is Holm-corrected over {counted(len(counts), 'comparison')}. Intervals are not, and cover the choice "
            "of seeds on this one split of the data."
        )
        header = [""] * several + ["", "Difference", "95% interval", "p", "Could\ndetect", "Verdict"]
        title = f"Against {self.baseline}, by {metrics}; {pairs}"
        return Table(
            title,
            header,
            body,
            1 + several,
            [method, *self.notes],
            {"Difference": "Diff."},
            ends_in_words=True,
            in_sections=several,
        )


def _limit(detectable: float | None) -> str:
    return f"±{number(detectable)}" if detectable is not None and detectable < 100 else "none"


def judge(baseline: str, pairings: Sequence[Pairing], notes: Sequence[str] = ()) -> Verdict:
    estimates = {
        index: estimate(pairing.differences, resolution=100 / pairing.row.data.test)
        for index, pairing in enumerate(pairings)
        if not pairing.obstacle
    }
    corrected = dict(zip(estimates, holm([found.p for found in estimates.values()]), strict=True))
    comparisons = [
        Comparison(pairing, found, corrected[index], found.detectable(len(estimates)))
        if (found := estimates.get(index))
        else Comparison(pairing)
        for index, pairing in enumerate(pairings)
    ]
    return Verdict(baseline, comparisons, list(notes))
