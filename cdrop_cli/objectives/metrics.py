"""What a run measures, and the metrics that sum it up."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from pydantic import BaseModel

from cdrop_cli.objectives.score import Score

_LOSS_DECIMALS = 3


class Curves(BaseModel):
    """One value per evaluation in each of the first five lists; the last two are empty without a validation split."""

    step: list[int] = []
    loss: list[float] = []
    """Mean training loss, with dropout, since the evaluation before."""
    test: list[float] = []
    val: list[float] = []
    val_loss: list[float] = []
    steps_per_epoch: int = 1
    train_score: float | None = None
    """Without dropout, after the last step. Measured only where there is a validation split."""
    recall: list[float | None] = []
    """Per class, on test, where the default metric is read. None for a class without test examples."""

    def best(self, score: Score) -> int:
        """The first evaluation with the best validation score."""
        return self.val.index(min(self.val) if score.lower_is_better else max(self.val))


@dataclass(frozen=True)
class Metric:
    template: str
    of: Callable[[Curves, Score], float | None]
    needs: str = "a validation split"
    chooser: str = "peak-val"
    """The validation metric that picks a best cell when this one is shown."""
    quantity: Literal["score", "loss"] = "score"
    split: Literal["test", "val"] | None = None
    """The split whose mean score it is, if it is one."""

    def meaning(self, score: Score) -> str:
        return self.template.format(score=score.name, loss=score.loss)

    def decimals(self, score: Score) -> int:
        return _LOSS_DECIMALS if self.quantity == "loss" else score.decimals

    def sign(self, score: Score) -> int:
        """The metric times this is higher where it is better."""
        return -1 if self.quantity == "loss" else score.sign


def _top10(curves: Curves, score: Score) -> float | None:
    return fmean(sorted(curves.test, reverse=score.lower_is_better)[-10:]) if len(curves.test) >= 10 else None


def _discounted(curves: Curves, score: Score) -> float | None:
    at_step = dict(zip(curves.step, curves.val, strict=False))
    epochs = range(1, curves.step[-1] // curves.steps_per_epoch + 1)
    if not epochs or any(epoch * curves.steps_per_epoch not in at_step for epoch in epochs):
        return None
    return fmean(at_step[epoch * curves.steps_per_epoch] / epoch for epoch in epochs)


def _balanced(curves: Curves, score: Score) -> float | None:
    recalls = [recall for recall in curves.recall if recall is not None]
    return fmean(recalls) if recalls else None


METRICS = {
    "final": Metric("test {score} after the last step", lambda c, _: c.test[-1], chooser="final-val", split="test"),
    "test-at-best-val": Metric(
        "test {score} at the best validation {score}",
        lambda c, score: c.test[c.best(score)] if c.val else None,
        split="test",
    ),
    "top10": Metric(
        "mean test {score} of the ten best evaluations (optimistic: it selects on test)",
        _top10,
        needs="ten evaluations",
        split="test",
    ),
    "balanced": Metric("balanced test {score}, the mean recall of the classes", _balanced, needs="classes"),
    "final-val": Metric(
        "validation {score} after the last step",
        lambda c, _: c.val[-1] if c.val else None,
        chooser="final-val",
        split="val",
    ),
    "peak-val": Metric(
        "best validation {score}", lambda c, score: c.val[c.best(score)] if c.val else None, split="val"
    ),
    "val-loss": Metric(
        "validation {loss} after the last step",
        lambda c, _: c.val_loss[-1] if c.val_loss else None,
        chooser="val-loss",
        quantity="loss",
    ),
    "discounted": Metric(
        "mean over epochs e of validation {score} / e",
        _discounted,
        needs="a validation split and an evaluation after each epoch",
        chooser="discounted",
    ),
    "gap": Metric(
        "distance between training and validation {score} after the last step",
        lambda c, _: abs(c.train_score - c.val[-1]) if c.val and c.train_score is not None else None,
        chooser="final-val",
    ),
}


def default_metric(has_validation: bool) -> str:
    return "test-at-best-val" if has_validation else "final"


def measure(curves: Curves, score: Score) -> dict[str, float]:
    """Every metric that a finished run's curves allow."""
    values = {name: metric.of(curves, score) for name, metric in METRICS.items()}
    return {name: value for name, value in values.items() if value is not None}
