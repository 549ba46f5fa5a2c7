"""From a recipe's `dataset` section to the examples that a run sees."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cdrop_cli.base.digests import digest
from cdrop_cli.base.errors import InputError
from cdrop_cli.data.cache import default_data_folder
from cdrop_cli.data.dataset import Array, Examples, checked
from cdrop_cli.data.splits import split, with_noise
from cdrop_cli.objectives.images import FeatureClassification, ImageClassification
from cdrop_cli.objectives.objective import Moments, Objective
from cdrop_cli.recipe.schema import Data
from cdrop_cli.registry.discovery import Registry


@dataclass(frozen=True)
class Splits:
    train: Examples
    val: Examples
    """Empty without a validation split."""
    test: Examples
    objective: Objective
    test_ids: Array
    """Each test example's place in the data set, whose own test split is numbered after the rest."""
    test_groups: Array | None = None
    """The same number for test examples that belong together."""
    image_shape: tuple[int, int, int] = (0, 0, 0)
    """Height, width and channels of the images, before features replace them."""
    fingerprint: str = ""
    source: str = ""
    """A digest of the data set before it was split."""
    note: str | None = None
    true_labels: Array | None = None
    """Of the training images, before any noise."""

    @cached_property
    def moments(self) -> Moments:
        return self.objective.moments(self.train.inputs)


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
    source = digest(image_shape, *(part.inputs.ravel().data for part in (pool, own_test) if part))
    objective: Objective = ImageClassification(image_shape, classes)
    if name := sampling.features:
        from cdrop_cli.data.features import features_of

        def encoded(examples: Examples) -> Examples:
            return Examples(features_of(examples.inputs, name), examples.labels)

        del parts, content
        parts = cut(encoded(pool), encoded(own_test) if own_test else None)
        objective = FeatureClassification(parts[0].inputs.shape[1], classes)
    test_ids = test_index + (len(pool) if own_test else 0)
    train, val, test = parts
    return Splits(
        train,
        val,
        test,
        objective,
        test_ids,
        None,
        image_shape,
        fingerprint,
        source,
        dataset.note,
        pool.labels[train_index],
    )
