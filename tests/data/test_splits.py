import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cdrop_cli import InputError
from cdrop_cli.base.options import Spec
from cdrop_cli.data.prepare import prepare
from cdrop_cli.data.splits import split
from cdrop_cli.recipe.schema import Data, Sampling
from cdrop_cli.registry.discovery import load_registry

LABELS = np.repeat([0, 1, 2], [600, 300, 100])


def digits(**sampling):
    return prepare(Data(source=Spec(name="digits"), sampling=Sampling(**sampling)), None, load_registry())


@given(st.integers(0, 2**32), st.integers(1, 300), st.integers(2, 700), st.integers(1, 50))
def test_splits_are_disjoint_stratified_and_of_the_size_asked(seed, test_size, train_size, val_percent):
    sampling = Sampling(split_seed=seed, test_size=test_size, train_size=train_size, val_size=f"{val_percent}%")
    train, val, test = split(LABELS, None, sampling)
    assert (len(test), len(train) + len(val)) == (test_size, train_size)
    assert len({*train, *val, *test}) == test_size + train_size
    assert np.abs(np.bincount(LABELS[test], minlength=3) - np.array([0.6, 0.3, 0.1]) * test_size).max() < 1.5


def test_a_count_a_class():
    train, _, test = split(LABELS, None, Sampling(train_size="20/class", test_size="10/class"))
    assert (np.bincount(LABELS[train]).tolist(), np.bincount(LABELS[test]).tolist()) == ([20] * 3, [10] * 3)


@pytest.mark.parametrize(
    "sizes", [{"train_size": 801}, {"train_size": "81/class"}, {"val_size": "100%"}, {"test_size": 0}]
)
def test_asking_for_more_than_exists_is_refused(sizes):
    with pytest.raises(InputError, match="dataset"):
        split(LABELS, None, Sampling(**sizes))


def test_noise_changes_that_share_of_training_labels_and_no_test_label():
    clean, noisy = digits(train_size=1000), digits(train_size=1000, label_noise=0.2)
    assert (clean.train.labels != noisy.train.labels).sum() == 200
    np.testing.assert_array_equal(clean.test.labels, noisy.test.labels)
    assert len({clean.fingerprint, noisy.fingerprint, digits(train_size=1000, split_seed=1).fingerprint}) == 3


def test_moments_come_from_the_training_split_alone():
    data = digits(train_size=50, val_size=20)
    np.testing.assert_allclose(np.ravel(data.moments), [data.train.inputs.mean() / 255, data.train.inputs.std() / 255])
