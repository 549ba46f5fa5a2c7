from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from cdrop_cli import InputError
from cdrop_cli.api import plan_sweep
from cdrop_cli.data.copies import find_copies
from tests.made_up import folds_of, noise, put, write_idx_set

FOLDER = {"name": "folder", "path": "set", "image_size": 8, "colour": "grey"}
X, Y = noise(60, 8, 8), np.arange(60) % 2


def saved(**splits):
    """A recipe's `dataset` for an .npz whose splits are these places in X."""
    np.savez(
        "a.npz",
        **{f"{kind}_{split}": array[at] for split, at in splits.items() for kind, array in (("x", X), ("y", Y))},
    )
    return {"name": "npz", "path": "a.npz"}


@pytest.mark.parametrize("val", ["val", "Validation"])
def test_a_folder_of_validation_images_is_the_validation_split(val):
    for index, image in enumerate(X):
        put(f"set/{('train', val, 'test')[index // 20]}/{Y[index]}/{index:02}.png", image)
    (data,) = folds_of(**FOLDER, val_size="20%")
    np.testing.assert_array_equal(data.val.inputs[..., 0], np.concatenate([X[20:40:2], X[21:40:2]]))
    assert (len(data.train), len(data.test)) == (20, 20)


@pytest.mark.parametrize("key", ["{kind}_{split}", "{split}_{word}", "{KIND}_{longer}"])
def test_an_npz_may_have_a_validation_split_and_medmnists_names(key):
    arrays = {}
    for start, split, longer in ((0, "train", "train"), (30, "val", "valid"), (40, "test", "testing")):
        for kind, word, array in (("x", "images", X), ("y", "labels", Y[:, None].astype(np.uint8))):
            name = key.format(kind=kind, KIND=kind.upper(), word=word, split=split, longer=longer)
            arrays[name] = array[start : {0: 30, 30: 40, 40: 60}[start]]
    np.savez("a.npz", **arrays)
    (data,) = folds_of(name="npz", path="a.npz")
    np.testing.assert_array_equal(np.concatenate([data.train.inputs, data.val.inputs, data.test.inputs])[..., 0], X)
    assert (len(data.val), data.test_ids.tolist()) == (10, list(range(30, 50)))


@settings(max_examples=40)
@given(st.lists(st.integers(0, 59), max_size=100), st.integers(0, 99), st.sampled_from([None, 3]))
def test_copies_stay_on_one_side_and_count_as_one(extra, seed, folds):
    originals = np.array([*range(60), *extra])
    for data in folds_of(**saved(train=originals), val_size="20%", split_seed=seed, folds=folds):
        assert sum(len(np.unique(split.inputs, axis=0)) for split in (data.train, data.val, data.test)) == 60
        if data.test_groups is None:
            assert len(set(originals[data.test_ids])) == len(data.test)
        else:
            assert data.test_groups.tolist() == originals[data.test_ids].tolist()


def test_a_picture_that_was_resized_or_compressed_again_is_a_copy():
    for index, image in enumerate(X[:20]):
        photo = Image.fromarray(image).resize((96, 96), Image.Resampling.BICUBIC)
        put(f"set/{Y[index]}/{index:02}.png", np.asarray(photo))
        put(f"set/{Y[index]}/{index:02} (1).jpg", np.asarray(photo), quality=60)
        put(f"set/{Y[index]}/{index:02} small.webp", np.asarray(photo.resize((48, 48))))
    for side in (16, 80):
        for data in folds_of(**FOLDER | {"image_size": side}, folds=4):
            assert data.test_groups.tolist() == (data.test_ids // 3 * 3).tolist()


def test_images_that_are_only_dark_or_share_a_background_are_not_copies():
    dark = np.concatenate([X, noise(20, 8, 8, seed=1) // 64])
    marked = np.repeat(X[:1], 64, axis=0)
    marked.reshape(64, 64)[np.arange(64), np.arange(64)] ^= 16
    for images in (dark, marked):
        assert find_copies([images[..., None]], np.arange(len(images)) % 2).tolist() == list(range(len(images)))


def test_a_copy_under_another_label_stays_with_its_original():
    assert find_copies([X[:4, ..., None], X[:1, ..., None]], np.array([0, 1, 0, 1, 1])).tolist() == [0, 1, 2, 3, 0]


def test_copies_in_the_users_own_splits_leave_training_and_are_counted(tiny):
    dataset = saved(train=np.arange(40), val=np.arange(36, 48), test=np.r_[0:6, 46:60])
    (data,) = folds_of(**dataset)
    np.testing.assert_array_equal(data.train.inputs[..., 0], X[6:36])
    assert (len(data.val), len(data.test), data.test_groups) == (10, 20, None)
    facts = plan_sweep([tiny(dataset=dataset)], ["train.batch_size=8"]).runs[0].data
    assert facts.copies == 10 and facts.note.startswith("2 of 12 validation images were left out")


def test_a_test_split_that_holds_all_of_training_gives_it_up():
    (data,) = folds_of(**saved(train=np.arange(40), test=np.arange(60)))
    np.testing.assert_array_equal(data.test.inputs[..., 0], X[40:])
    assert len(data.train) == 40 and data.note.startswith("40 of 60 test images were left out")
    with pytest.raises(InputError, match="every test example has a copy"):
        folds_of(**saved(train=np.arange(40), test=np.arange(40)))


def test_copies_of_most_of_training_are_refused():
    with pytest.raises(InputError, match=r"share copies.* 30 of 40 training images; set dataset\.folds"):
        folds_of(**saved(train=np.arange(40), test=np.arange(10, 60)))


def test_a_validation_split_that_is_the_test_split_chooses_nothing():
    (data,) = folds_of(**saved(train=np.arange(40), val=np.arange(40, 60), test=np.arange(40, 60)), val_size=8)
    assert (len(data.train), len(data.val), len(data.test)) == (32, 8, 20)


def test_a_standard_set_keeps_its_copies():
    images = noise(40, 28, 28)
    write_idx_set(Path("data"), images=[images, images[:20]])
    (data,) = folds_of(name="mnist", path="data")
    assert (len(data.train), len(data.test), data.copies) == (40, 20, 0)


@pytest.mark.parametrize("value", [np.uint8(0), np.uint16(300), np.float32(0.5)])
def test_images_that_are_all_alike_are_refused(value):
    np.savez("a.npz", x_train=np.full((60, 8, 8), value), y_train=Y)
    with pytest.raises(InputError, match="all 60 images are alike"):
        folds_of(name="npz", path="a.npz")
