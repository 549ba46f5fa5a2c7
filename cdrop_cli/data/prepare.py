"""From a recipe's `dataset` section to the examples that a run sees."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from cdrop_cli.data.cache import default_data_folder
from cdrop_cli.data.dataset import Array, Examples, checked
from cdrop_cli.data.splits import split, with_noise
from cdrop_cli.digests import digest
from cdrop_cli.errors import InputError
from cdrop_cli.recipe.schema import Data
from cdrop_cli.registry import Registry


@dataclass(frozen=True)
class Splits:
    train: Examples
    val: Examples
    """Empty without a validation split."""
    test: Examples
    classes: list[str]
    image_shape: tuple[int, int, int]
    """Height, width and channels of the images, before features replace them."""
    fingerprint: str
    note: str | None = None
    true_labels: Array | None = None
    """Of the training images, before any noise."""

    @property
    def input_shape(self) -> tuple[int, int, int]:
        """Channels, height and width of what the model takes."""
        _, height, width, channels = self.train.inputs.shape
        return channels, height, width

    @property
    def white(self) -> int:
        """What inputs are divided by."""
        return 255 if self.train.inputs.dtype == np.uint8 else 1

    @property
    def nbytes(self) -> int:
        return sum(part.inputs.nbytes for part in (self.train, self.val, self.test))

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """Each channel's mean and standard deviation over the training split, after dividing by `white`."""
        values = self.train.inputs.reshape(-1, self.input_shape[0])
        sums = np.zeros((2, values.shape[1]))
        for chunk in np.array_split(values, 1 + values.size // 2**22):
            wide = chunk.T.astype(np.float64, order="C")
            sums += wide.sum(1), np.square(wide).sum(1)
        mean, square = sums / len(values)
        std = np.sqrt(np.maximum(square - mean**2, 0)) / self.white
        return mean / self.white, np.where(std > 1e-6, std, 1)


def prepare(data: Data, data_folder: Path | None, registry: Registry) -> Splits:
    folder = Path(data.folder) if data.folder else data_folder or default_data_folder()
    dataset, sampling = registry.make("dataset", data.source, folder), data.sampling
    try:
        pool, own_test = checked(dataset)
    except InputError as error:
        raise InputError(f"dataset {data.source.options.get('path', data.source.name)}: {error}") from None
    train_index, val_index, test_index = split(pool.labels, own_test.labels if own_test else None, sampling)

    def noisy(examples: Examples, stream: int) -> Examples:
        seed = [sampling.split_seed, stream]
        return Examples(examples.inputs, with_noise(examples.labels, sampling.label_noise, len(dataset.classes), seed))

    def cut(pool: Examples, own_test: Examples | None) -> list[Examples]:
        return [noisy(pool[train_index], 3), noisy(pool[val_index], 4), (own_test or pool)[test_index]]

    parts, image_shape = cut(pool, own_test), pool.inputs.shape[1:]
    classes = [str(name) for name in dataset.classes]
    # Features differ in their last bits between machines, so the fingerprint covers their images and their name.
    content = [piece for part in parts for piece in (len(part), part.inputs.ravel().data, part.labels.data)]
    fingerprint = digest(image_shape, classes, sampling.features, *content)
    if name := sampling.features:
        from cdrop_cli.data.features import features_of

        def encoded(examples: Examples) -> Examples:
            return Examples(features_of(examples.inputs, name), examples.labels)

        del parts, content
        parts = cut(encoded(pool), encoded(own_test) if own_test else None)
    return Splits(
        parts[0], parts[1], parts[2], classes, image_shape, fingerprint, dataset.note, pool.labels[train_index]
    )
