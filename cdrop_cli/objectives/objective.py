"""The seam between the engine and any one kind of problem."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from numpy.typing import NDArray
from torch import Tensor

from cdrop_cli.base.errors import InputError
from cdrop_cli.objectives.score import Score

Array = NDArray[Any]
Moments = tuple[list[float], list[float]]
"""Means and standard deviations of the training inputs."""


@dataclass(frozen=True)
class Form:
    """How a model wants its inputs."""

    device: torch.device
    dtype: torch.dtype
    channels_last: bool
    moments: Moments | None = None
    """What to standardize them by, if anything."""


class Augmenter(Protocol):
    draws: int
    """How many random int16 values it needs for one example."""

    def __call__(self, stored: Tensor, bits: Tensor) -> Tensor: ...


class Objective(ABC):
    """All that takes tensors is traced, so it may not read their values."""

    score: Score
    classes: Sequence[str] = ()
    vocabulary: int = 0
    """Where the model's inputs are tokens, how many different ones there are."""
    cut_draws: int = 0
    """How many random int16 values `cut` needs for one example."""

    @property
    @abstractmethod
    def input_shape(self) -> tuple[int, ...]:
        """Of one example, as the model takes it."""

    @property
    @abstractmethod
    def output_shape(self) -> tuple[int, ...]:
        """Of the model's answer for one example."""

    @abstractmethod
    def blank_inputs(self, count: int, channels_last: bool) -> Tensor:
        """A batch to try a model on."""

    @abstractmethod
    def moments(self, stored: Array) -> Moments:
        """What `normalize` fits on the training split."""

    @abstractmethod
    def reader(self, form: Form) -> Callable[[Tensor], Tensor]:
        """From stored examples, under any leading axes, to the model's input in a tensor of its own."""

    def cut(self, stored: Tensor, targets: Tensor, bits: Tensor) -> tuple[Tensor, Tensor]:
        """The part of each stored example that one step trains on, with its targets."""
        return stored, targets

    def augmenter(self, kinds: Sequence[str], device: torch.device) -> Augmenter:
        raise InputError("augment needs images")

    @abstractmethod
    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Runs × batch, in fp32. Both arguments begin with those two axes."""

    def smoothed_losses(self, outputs: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        """What training lowers under `train.label_smoothing`, which is refused unless a subclass defines this."""
        raise NotImplementedError

    @abstractmethod
    def scores(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Like `losses`, in the unit of `score`, or in its square if that is a root."""

    def check(self, augment: Sequence[str], smoothing: float | None) -> None:
        """Refuse, before anything trains, the settings that this objective does not have."""
        if augment:
            self.augmenter(augment, torch.device("cpu"))
        if smoothing and type(self).smoothed_losses is Objective.smoothed_losses:
            raise InputError("train.label_smoothing needs classes or tokens to predict")

    def by_class(self, scores: Array, targets: Array) -> list[float | None]:
        """Each class's mean score, or None where it has no example."""
        return []
