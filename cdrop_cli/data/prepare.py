"""From a recipe's `dataset` section to the examples that a run sees."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np

from cdrop_cli.base.digests import digest, source_digest
from cdrop_cli.base.errors import InputError
from cdrop_cli.data.cache import cached, default_data_folder
from cdrop_cli.data.dataset import Array, Dataset, Examples, checked_parts, take
from cdrop_cli.data.groups import by_key, copies_apart, has_groups, kept_apart, merged, require_training
from cdrop_cli.data.kinds import DataKind, Images, OwnObjective, Vectors
from cdrop_cli.data.splits import Places, divide, with_noise
from cdrop_cli.data.tables.dataset import TableDataset, TableRows
from cdrop_cli.data.tables.encoding import Encoding
from cdrop_cli.objectives.levels import Levels
from cdrop_cli.objectives.objective import Moments, Objective
from cdrop_cli.recipe.schema import PATHS, Data, Sampling
from cdrop_cli.registry.discovery import Registry

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Splits:
    train: Examples
    val: Examples
    """Empty without a validation split."""
    test: Examples
    objective: Objective
    test_ids: Array
    """Each test example's place in the data set, whose own test split is numbered after its training split."""
    test_groups: Array | None = None
    """The same number for test examples that belong together, in every fold."""
    image_shape: tuple[int, int, int] = (0, 0, 0)
    """Height, width and channels of the images, before features replace them. Zeros for other data."""
    fingerprint: str = ""
    source: str = ""
    """A digest of the data set before it was split."""
    note: str | None = None
    true_labels: Array | None = None
    """The classes of the training examples, before any noise. None where there are no classes to count."""
    copies: int = 0
    """Examples that left training because a held-out split has a copy of them."""
    levels: Levels = field(default_factory=Levels)
    encoding: Encoding | None = None

    @cached_property
    def moments(self) -> Moments:
        return self.objective.moments(self.train.inputs)


@dataclass(frozen=True)
class Partition:
    """A data set, read and divided. A fold's examples are copied out only when they are asked for."""

    data: Data
    cut: Callable[[int], Splits]


@runtime_checkable
class SelfDividing(Protocol):
    """What a factory returns in place of a `Dataset` if its splits are not drawn example by example, as a text's."""

    def cut(self, sampling: Sampling, fold: int) -> Splits: ...


def _own_places(parts: dict[str, Examples], pooled: bool) -> Places:
    ends = np.cumsum([len(part) for part in parts.values()])
    places = {name: np.arange(end - len(part), end) for (name, part), end in zip(parts.items(), ends, strict=True)}
    train, val, test = (places.get(name, np.arange(0)) for name in ("training", "validation", "test"))
    return Places(np.concatenate([train, test]), val, test[:0]) if pooled else Places(train, val, test)


def _losses(before: Places, after: Places, example: str, reason: str) -> Iterator[str]:
    for name, old, new in zip(("training", "validation", "test"), before, after, strict=True):
        if len(new) < len(old):
            yield f"{len(old) - len(new):,} of {len(old):,} {name} {example}s were left out, because {reason}"


def _kind_of(dataset: Dataset, parts: dict[str, Examples], sampling: Sampling, code: object) -> DataKind:
    kind: DataKind
    if dataset.objective:
        kind = OwnObjective(dataset, parts, sampling, code)
    elif isinstance(dataset, TableDataset):
        kind = TableRows(dataset, parts, sampling)
    else:
        kind = (Vectors if parts["training"].inputs.ndim == 2 else Images)(dataset, parts, sampling)
    if sampling.features and not isinstance(kind, Images):
        raise InputError("dataset.features needs images")
    sizes = (sampling.train_size, sampling.val_size, sampling.test_size)
    if not kind.classes and (sampling.label_noise or any(str(size).endswith("/class") for size in sizes)):
        raise InputError(f"{'dataset.label_noise' if sampling.label_noise else 'a size for each class'} needs classes")
    return kind


class _Divided:
    """All of a data set's examples in one numbering, with the places of each fold's splits among them."""

    def __init__(self, dataset: Dataset, sampling: Sampling, code: object) -> None:
        parts, names = checked_parts(dataset)
        self._sampling, self._kind = sampling, _kind_of(dataset, parts, sampling, code)
        self._source = digest(*self._kind.source())

        copies = np.arange(len(self._kind.strata)) if dataset.standard else self._find_copies(parts)
        self._grouping = copies if names is None else merged(copies, by_key(names))
        given = _own_places(parts, pooled=sampling.folds is not None)
        without_copies, example = copies_apart(given, copies), dataset.example
        self._own = kept_apart(without_copies, self._grouping)
        for kept, shared in ((without_copies, "copies"), (self._own, "groups")):
            require_training(given, kept, self._kind.strata, self._kind.classes, example, shared)
        self._copies = len(given.train) - len(without_copies.train)
        self._left_out = sum(map(len, given)) > sum(map(len, self._own))
        notes = [
            dataset.note,
            # Reports word the copies that left training themselves.
            *_losses(given._replace(train=without_copies.train), without_copies, example, "another split has a copy"),
            *_losses(without_copies, self._own, example, "their group is also in another split"),
        ]
        self._note = "; ".join(filter(None, notes)) or None

    def _find_copies(self, parts: Mapping[str, Examples]) -> Array:
        """The search takes a second for 70,000 images, which every worker and every later command would repeat."""
        sizes = {name: len(part) for name, part in parts.items()}
        key = digest(source_digest("cdrop_cli"), self._source, sizes, np.ascontiguousarray(self._kind.strata).data)
        return np.array(cached("copies", key, self._kind.copies))

    @cached_property
    def divisions(self) -> list[Places]:
        groups = self._grouping if has_groups(self._grouping) else None
        return divide(self._kind.strata, self._own, self._sampling, groups)

    @cached_property
    def _tests_groups(self) -> bool:
        return has_groups(self._grouping[np.concatenate([places.test for places in self.divisions])])

    def cut(self, fold: int, blind: bool = False) -> Splits:
        places, sampling, kind = self.divisions[fold], self._sampling, self._kind
        if blind:
            places = places._replace(test=places.val[:1])
        labels = [self._noisy(places.train, 3), self._noisy(places.val, 4), take(kind.labels, places.test)]
        fitted = kind.fit(places, labels)
        test_groups = self._grouping[places.test] if self._tests_groups and not blind else None

        content = [*fitted.content]
        # A run also records these, so one that differs in them cannot stand in for it.
        if sampling.folds or (self._left_out and not blind) or test_groups is not None:
            content += [self._source, fold, sampling.folds, self._grouping.data]
        if fitted.levels.stretched:
            content.append(fitted.levels.model_dump())

        train, val, test = map(Examples, fitted.inputs, labels)
        return Splits(
            train,
            val,
            test,
            fitted.objective,
            test_ids=places.test,
            test_groups=test_groups,
            image_shape=fitted.image_shape,
            fingerprint=digest(*content),
            source=self._source,
            note=self._note,
            true_labels=kind.strata[places.train] if kind.classes else None,
            copies=self._copies,
            levels=fitted.levels,
            encoding=fitted.encoding,
        )

    def _noisy(self, places: Array, stream: int) -> Array:
        labels, share = take(self._kind.labels, places), self._sampling.label_noise
        seed = [self._sampling.split_seed, stream]
        return with_noise(labels, share, len(self._kind.classes), seed) if share else labels


def divided_by(dataset: Dataset, sampling: Sampling) -> Callable[[int], Splits]:
    """Each fold's splits, for a data set that no recipe names yet."""
    return _Divided(dataset, sampling, None).cut


def _code_of(data: Data, registry: Registry) -> object:
    """What may decide a plugin's own objective: its code, and its options other than where its files are."""
    code = registry.find("dataset", data.source.name).source
    return code and [code, {key: value for key, value in data.source.options.items() if key not in PATHS}]


def _blinded(splits: Splits) -> Splits:
    first, fingerprint = np.arange(1), digest(splits.fingerprint, "blind")
    return replace(splits, test=splits.val[first], test_ids=first, test_groups=None, fingerprint=fingerprint)


def partition(data: Data, data_folder: Path | None, registry: Registry) -> Partition:
    folder = Path(data.folder) if data.folder else data_folder or default_data_folder()
    dataset, sampling = registry.make("dataset", data.source, folder), data.sampling
    if isinstance(dataset, SelfDividing) and data.blind:
        return Partition(data, [_blinded(dataset.cut(sampling, 0))].__getitem__)
    if isinstance(dataset, SelfDividing):
        return Partition(data, lru_cache(maxsize=1)(partial(dataset.cut, sampling)))
    try:
        divided = _Divided(dataset, sampling, _code_of(data, registry))
    except InputError as error:
        raise InputError(f"dataset {data.source.options.get('path', data.source.name)}: {error}") from None
    if sampling.val_size and dataset.val_images is not None and not data.blind:
        log.info("The data set's own validation split is used whole, in place of val_size.")
    if sampling.folds and dataset.test_images is not None:
        log.info("The folds are drawn from the data set's training and test splits together.")
    if sampling.folds:
        return Partition(data, lru_cache(maxsize=1)(divided.cut))
    # Cut at once, so that the rest of the data set can be freed.
    return Partition(data, [divided.cut(0, data.blind)].__getitem__)


def prepare(data: Data, data_folder: Path | None, registry: Registry, fold: int = 0) -> Splits:
    return partition(data, data_folder, registry).cut(fold)
