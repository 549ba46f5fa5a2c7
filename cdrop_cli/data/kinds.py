"""What differs between kinds of data: what counts as a copy, and what is fitted on the training split."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.copies import find_copies, find_repeated_rows
from cdrop_cli.data.dataset import Array, Dataset, Examples, content_of, overlaps, take
from cdrop_cli.data.levels import fit_levels, to_bytes
from cdrop_cli.data.splits import Places
from cdrop_cli.data.tables.encoding import Encoding
from cdrop_cli.objectives.images import ImageClassification, ImageRegression
from cdrop_cli.objectives.levels import Levels
from cdrop_cli.objectives.objective import Objective
from cdrop_cli.objectives.tables import VectorClassification, VectorRegression
from cdrop_cli.recipe.schema import Sampling

_LEAST_SPREAD = 1e-5
"""Of the targets' mean. Below it, float32 rounds away what tells them apart."""


@dataclass(frozen=True)
class Fitted:
    """One fold, ready to train on."""

    inputs: list[Array]
    """Of its training, validation and test splits."""
    objective: Objective
    content: list[object]
    """All that tells these examples and their objective from others."""
    image_shape: tuple[int, int, int] = (0, 0, 0)
    levels: Levels = field(default_factory=Levels)
    encoding: Encoding | None = None


def mean_and_spread(targets: Array) -> tuple[float, float]:
    mean, spread = float(targets.mean(dtype=np.float64)), float(targets.std(dtype=np.float64))
    if spread <= _LEAST_SPREAD * abs(mean):
        raise InputError(
            f"every training target is {mean:.5g}, so there is nothing to predict; "
            "if they differ in later digits, subtract what they share"
        )
    return mean, spread


class DataKind(ABC):
    def __init__(self, dataset: Dataset, parts: dict[str, Examples], sampling: Sampling) -> None:
        self.dataset, self.sampling = dataset, sampling
        self.parts = [part.inputs for part in parts.values()]
        self.labels = [part.labels for part in parts.values()]
        self.classes = [] if dataset.objective else [str(name) for name in dataset.classes]
        self.strata = np.concatenate(self.labels) if self.classes else np.zeros(sum(map(len, self.parts)), np.int64)
        """What a split keeps in proportion."""

    def source(self) -> list[object]:
        """The content of the whole data set."""
        return [item for part in self.parts for item in content_of(part)]

    def copies(self) -> Array:
        return find_repeated_rows(self.parts)

    @abstractmethod
    def fit(self, places: Places, labels: Sequence[Array]) -> Fitted:
        """`labels` are those of the three splits."""

    def _content(self, inputs: Sequence[Array], labels: Sequence[Array]) -> list[object]:
        return [self.classes, *(item for array in (*inputs, *labels) for item in content_of(array))]

    def _vector_objective(self, width: int, targets: Array, example: str) -> Objective:
        if self.classes:
            return VectorClassification(width, self.classes, example)
        return VectorRegression(width, *mean_and_spread(targets), example)


class Images(DataKind):
    def __init__(self, dataset: Dataset, parts: dict[str, Examples], sampling: Sampling) -> None:
        super().__init__(dataset, parts, sampling)
        self._shape = self.parts[0].shape[1:]
        self._features: dict[Levels, list[Array]] = {}

    def source(self) -> list[object]:
        return [self._shape, *(images.ravel().data for images in self.parts)]

    def copies(self) -> Array:
        return find_copies(self.parts, self.strata)

    def fit(self, places: Places, labels: Sequence[Array]) -> Fitted:
        inputs = [take(self.parts, index) for index in places]
        levels = Levels() if self.dataset.standard else fit_levels(inputs[0])
        inputs = [to_bytes(images, levels) for images in inputs]
        # Features differ in their last bits between machines, so the content is their images and their name.
        content: list[object] = [self._shape, self.classes, self.sampling.features]
        for images, targets in zip(inputs, labels, strict=True):
            content += [len(targets), images.ravel().data, targets.data]
        if self.sampling.features:
            inputs = [take(self._encoded(self.sampling.features, levels), index) for index in places]
            objective = self._vector_objective(inputs[0].shape[1], labels[0], "image")
        elif self.classes:
            objective = ImageClassification(self._shape, self.classes)
        else:
            objective = ImageRegression(self._shape, *mean_and_spread(labels[0]))
        return Fitted(inputs, objective, content, self._shape, levels)

    def _encoded(self, name: str, levels: Levels) -> list[Array]:
        from cdrop_cli.data.features import features_of

        if levels not in self._features:
            self._features[levels] = [features_of(to_bytes(images, levels), name) for images in self.parts]
        return self._features[levels]


class Vectors(DataKind):
    def fit(self, places: Places, labels: Sequence[Array]) -> Fitted:
        inputs = [take(self.parts, index) for index in places]
        objective = self._vector_objective(inputs[0].shape[1], labels[0], "row")
        return Fitted(inputs, objective, self._content(inputs, labels))


class OwnObjective(DataKind):
    """Arrays that only the data set's own objective can read. `code` tells that objective from another."""

    def __init__(self, dataset: Dataset, parts: dict[str, Examples], sampling: Sampling, code: object) -> None:
        super().__init__(dataset, parts, sampling)
        if not isinstance(dataset.objective, Objective):
            raise InputError(f"its objective is {dataset.objective!r:.60}, not an instance of cdrop_cli.Objective")
        self._objective, self._code = dataset.objective, code
        # Windows that overlap share their content, and so may examples that are longer than those held out.
        self._are_windows = any(overlaps(part) or part.shape[1:] != self.parts[0].shape[1:] for part in self.parts)
        draws_a_split = sampling.folds or "test" not in parts or (sampling.val_size and "validation" not in parts)
        if self._are_windows and draws_a_split:
            raise InputError(
                "its examples overlap, so a split drawn at random would share content with training; "
                "use the data set's own splits, without folds or val_size"
            )

    def copies(self) -> Array:
        return np.arange(len(self.strata)) if self._are_windows else super().copies()

    def fit(self, places: Places, labels: Sequence[Array]) -> Fitted:
        inputs = [take(self.parts, index) for index in places]
        own = [self._code, list(self._objective.classes), self._objective.score.model_dump()]
        return Fitted(inputs, self._objective, [*own, *self._content(inputs, labels)])
