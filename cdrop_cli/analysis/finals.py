"""The end of a search: no dropout, the best constant rate and the best schedule, on fresh seeds."""

from dataclasses import dataclass, replace
from typing import Self

from cdrop_cli.analysis.answer import Answer, compare_with_none
from cdrop_cli.analysis.intervals import differences
from cdrop_cli.analysis.rows import Arm
from cdrop_cli.analysis.statistics import estimate


def _is_as_good(arm: Arm, best: Arm) -> bool:
    """Within one standard error, over seeds."""
    behind = [best.score.sign * each for each in differences(best, arm, "peak-val").values()]
    if arm.troubles["diverged"] or arm.lapse or len(behind) < 2:
        return arm is best
    found = estimate(behind)
    return found.mean <= found.noises[0].variance ** 0.5


@dataclass(frozen=True)
class FinalAnswer(Answer):
    """Test says how sure the choice is, and has no part in it."""

    @classmethod
    def of(cls, answer: Answer) -> Self:
        """The schedule is tested against `none` even if it trails on validation, or `none` would go unchallenged."""
        choices, against_none = answer.choices, answer.best_against_none
        for label in choices.keys() - {"none", "constant"}:
            against_none = against_none or compare_with_none(choices[label], choices["none"], len(choices) - 1)
        return cls(**vars(replace(answer, best_against_none=against_none)))

    @property
    def schedule(self) -> str | None:
        """The simplest that is as good as the best, by validation alone. `choices` go from the simplest on."""
        if self.best is None:
            return None
        best = self.choices[self.best].arm
        return next(label for label, choice in self.choices.items() if _is_as_good(choice.arm, best))
