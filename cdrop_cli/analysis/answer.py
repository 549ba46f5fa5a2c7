"""What to use. Validation names the best; test can only send that back to one of the baselines."""

from collections.abc import Sequence
from dataclasses import dataclass

from cdrop_cli.analysis.blocks import Block
from cdrop_cli.analysis.rows import Row
from cdrop_cli.analysis.tuned import Choice, Tuning, against_tuned, best_by
from cdrop_cli.analysis.verdict import Comparison, Finding, Obstacle, Verdict


@dataclass(frozen=True)
class Answer:
    """For one row, or for a grid that validation can tune."""

    block: Block
    choices: dict[str, Choice]
    """By schedule."""
    against_constant: dict[str, Comparison]
    """By schedule, as a verdict shows them."""
    best: str | None
    """On validation, or on test where there is no validation split."""
    best_against_none: Comparison | None
    """If the best is neither `none` nor `constant`."""

    @property
    def row(self) -> Row:
        return self.block.rows[0]

    @property
    def help(self) -> Comparison | None:
        """What shows whether dropout helps: `none` against `constant`, unless it takes a schedule to beat `none`."""
        plain, scheduled = self.against_constant.get("none"), self.best_against_none
        if plain is None or plain.difference is None:
            return scheduled if scheduled and scheduled.difference else plain or scheduled
        takes_a_schedule = plain.outcome != Finding.worse and scheduled and scheduled.outcome == Finding.better
        return scheduled if takes_a_schedule else plain

    @property
    def helps(self) -> bool:
        if self.help is None:
            return False
        return self.help.outcome == (Finding.better if self.help is self.best_against_none else Finding.worse)

    @property
    def schedule(self) -> str | None:
        """The one to use. It is never one that the verdict finds worse than `constant`."""
        if self.best is None:
            return None
        simplest = self._simplest_for(self.best)
        return "constant" if self._outcome(simplest) == Finding.worse else simplest

    def _outcome(self, label: str) -> Finding | Obstacle | None:
        return self.against_constant[label].outcome if label in self.against_constant else None

    def _simplest_for(self, best: str) -> str:
        if best == "none" or (_is_settled(self.help) and not self.helps):
            return "none"
        ties = _is_settled(self.against_constant.get(best)) and self._outcome(best) != Finding.better
        return "constant" if ties and self._outcome("none") != Finding.better else best

    @property
    def choice(self) -> Choice | None:
        return self.choices.get(self.schedule) if self.schedule else None


def _is_settled(comparison: Comparison | None) -> bool:
    return comparison is not None and (comparison.difference is not None or comparison.outcome == Obstacle.same)


def compare_with_none(best: Choice, none: Choice, among: int) -> Comparison:
    """No verdict shows this one, and any schedule could have been in it, so it is held to twice the correction."""
    pairing = best.against(none)
    return Comparison(pairing, min(1.0, 2 * among * pairing.difference.p) if pairing.difference else None, 2 * among)


def _answer(tuning: Tuning, verdict: Verdict) -> Answer:
    choices, has_validation = tuning.choices, tuning.block.rows[0].data.val > 0
    arms = {label: choice.arm for label, choice in choices.items()}
    shown = {label: verdict.by_arm[arm] for label, arm in arms.items() if arm in verdict.by_arm}
    if len(arms) > 1:
        arms = {label: arm for label, arm in arms.items() if not arm.lapse}
    # One seed, as `cdrop train` leaves, can be compared with nothing, so it is no rival to schedules that have more.
    arms = {label: arm for label, arm in arms.items() if len(arm.finished) > 1} or arms
    if has_validation:
        best = best_by(arms, "peak-val")
    else:
        winners = {label: arms[label] for label, each in shown.items() if each.outcome == Finding.better}
        best = best_by(winners or arms, "final")
    against_none = None
    if best and best not in ("none", "constant") and "none" in choices:
        among = max([len(choices) - 1, *(each.among for each in shown.values())])
        against_none = compare_with_none(choices[best], choices["none"], among)
    if not has_validation and not any(each and each.difference for each in (against_none, *shown.values())):
        best = None  # a lead on test that nothing has judged is no ground for a choice
    return Answer(tuning.block, choices, shown, best, against_none)


def answers(rows: Sequence[Row], verdict: Verdict, tunings: Sequence[Tuning]) -> list[Answer]:
    """`verdict` is the one against `constant`. Runs of format 1 yield to newer ones of their recipe."""
    tuned, in_grids = against_tuned(tunings), {row for tuning in tunings for row in tuning.block.rows}
    found = [_answer(tuning, tuned) for tuning in tunings]
    for row in rows:
        if row not in in_grids:
            choices = {label: Choice(row, arm) for label, arm in row.arms.items()}
            found.append(_answer(Tuning(Block([row], []), choices), verdict))
    renewed = {each.pairing.row.recipe for each in verdict.comparisons if each.difference and each.difference.limit}
    current = [answer for answer in found if not (answer.row.seeds_only and answer.row.recipe in renewed)]
    return sorted(current, key=lambda answer: answer.row.role.order)
