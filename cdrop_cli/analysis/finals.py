"""The end of a search: no dropout, the best constant rate and the best schedule, on fresh seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

from cdrop_cli.analysis.answer import Answer
from cdrop_cli.analysis.intervals import differences
from cdrop_cli.analysis.rows import Arm
from cdrop_cli.analysis.statistics import estimate
from cdrop_cli.analysis.tuned import best_by


def _is_as_good(arm: Arm, best: Arm) -> bool:
    """Within one standard error, over seeds."""
    behind = [best.score.sign * each for each in differences(best, arm, "peak-val").values()]
    if arm.troubles["diverged"] or len(behind) < 2:
        return arm is best
    found = estimate(behind)
    return found.mean <= found.noises[0].variance ** 0.5


def simplest_of_the_best(arms: Sequence[Arm]) -> Arm | None:
    """By validation alone. `arms` go from the simplest on."""
    place = best_by(dict(enumerate(arms)), "peak-val")
    return None if place is None else next(arm for arm in arms if _is_as_good(arm, arms[place]))


@dataclass(frozen=True)
class FinalAnswer(Answer):
    """Test says how sure the choice is, and has no part in it."""

    @property
    def schedule(self) -> str | None:
        arm = simplest_of_the_best([choice.arm for choice in self.choices.values()])
        return arm.label if arm else None
