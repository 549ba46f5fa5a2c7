"""What a run measures, and the metrics that sum it up. Accuracies are in percent."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from pydantic import BaseModel


class Curves(BaseModel):
    """One value per evaluation in each of the first five lists; the last two are empty without a validation split."""

    step: list[int] = []
    loss: list[float] = []
    """Mean training loss, with dropout, since the evaluation before."""
    test: list[float] = []
    val: list[float] = []
    val_loss: list[float] = []
    steps_per_epoch: int = 1
    train_accuracy: float | None = None
    """Without dropout, after the last step. Measured only where there is a validation split."""
    recall: list[float | None] = []
    """Per class, on test, where the default metric is read. None for a class without test images."""

    @property
    def best(self) -> int:
        """The first evaluation with the best validation accuracy."""
        return self.val.index(max(self.val))


@dataclass(frozen=True)
class Metric:
    meaning: str
    of: Callable[[Curves], float | None]
    needs: str = "a validation split"
    chooser: str = "peak-val"
    """The validation metric that picks a best cell when this one is shown."""
    decimals: int = 2
    lower_is_better: bool = False


def _discounted(curves: Curves) -> float | None:
    at_step = dict(zip(curves.step, curves.val, strict=False))
    epochs = range(1, curves.step[-1] // curves.steps_per_epoch + 1)
    if not epochs or any(epoch * curves.steps_per_epoch not in at_step for epoch in epochs):
        return None
    return fmean(at_step[epoch * curves.steps_per_epoch] / epoch for epoch in epochs)


def _balanced(curves: Curves) -> float | None:
    recalls = [recall for recall in curves.recall if recall is not None]
    return fmean(recalls) if recalls else None


METRICS = {
    "final": Metric("test accuracy after the last step", lambda c: c.test[-1], chooser="final-val"),
    "test-at-best-val": Metric(
        "test accuracy at the best validation accuracy", lambda c: c.test[c.best] if c.val else None
    ),
    "top10": Metric(
        "mean of the ten best test accuracies (optimistic: it selects on test)",
        lambda c: fmean(sorted(c.test)[-10:]) if len(c.test) >= 10 else None,
        needs="ten evaluations",
    ),
    "balanced": Metric("balanced test accuracy, the mean recall of the classes", _balanced),
    "final-val": Metric(
        "validation accuracy after the last step", lambda c: c.val[-1] if c.val else None, chooser="final-val"
    ),
    "peak-val": Metric("highest validation accuracy", lambda c: max(c.val, default=None)),
    "val-loss": Metric(
        "validation cross-entropy after the last step",
        lambda c: c.val_loss[-1] if c.val_loss else None,
        chooser="val-loss",
        decimals=3,
        lower_is_better=True,
    ),
    "discounted": Metric(
        "mean over epochs e of validation accuracy / e",
        _discounted,
        needs="a validation split and an evaluation after each epoch",
        chooser="discounted",
    ),
    "gap": Metric(
        "distance between training and validation accuracy after the last step",
        lambda c: abs(c.train_accuracy - c.val[-1]) if c.val and c.train_accuracy is not None else None,
        chooser="final-val",
    ),
}


def default_metric(has_validation: bool) -> str:
    return "test-at-best-val" if has_validation else "final"


def measure(curves: Curves) -> dict[str, float]:
    """Every metric that a finished run's curves allow."""
    values = {name: metric.of(curves) for name, metric in METRICS.items()}
    return {name: value for name, value in values.items() if value is not None}
