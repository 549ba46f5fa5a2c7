import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cdrop_cli import InputError
from cdrop_cli.data.sources.folder import folder
from cdrop_cli.data.sources.pictures.images import read_image
from tests.made_up import RGB, folds_of, noise, write_photos

X, Y = noise(12, 6, 5, 3), np.arange(12) % 3


def load(x=X, y=Y, **others):
    np.savez("a.npz", **{"x_train": x, "y_train": y, "x_test": x[:6, ::-1], "y_test": y[:6]} | others)
    return folds_of(name="npz", path="a.npz")[0]


@pytest.mark.parametrize(
    "saved",
    [
        {"x": X / 255},
        {"x": (X / 255).astype(np.float16)},
        {"x": X.astype(np.float32)},
        {"x": X.astype(np.int64)},
        {"x": X.astype(np.uint16) * 257},
        {"x": X.transpose(0, 3, 1, 2)},
        {"y": Y + 1},
        {"y": Y[:, None]},
        {"y": Y.astype(float)},
        {"y": np.eye(3)[Y]},
        {"y": np.array(["ant", "bee", "cat"])[Y]},
        {"y": np.array([b"2", b"10", b"11"])[Y]},
    ],
)
def test_npz_as_people_save_it(saved):
    data = load(**saved)
    np.testing.assert_array_equal(data.train.inputs, X)
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == (Y.tolist(), Y[:6].tolist())


def test_npz_without_channels():
    np.testing.assert_array_equal(load(X[..., 0]).train.inputs, X[..., :1])


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ({"x": np.where(X.max() == X, np.nan, X)}, "not finite"),
        ({"train_images": X}, "both x_train and train_images"),
        ({"x_val": X}, "y_val is missing"),
        ({"group_train": Y}, "group_test is missing"),
        ({"x_test": X[:6] / 255}, "scale them alike"),
        ({"x": X[..., None, None]}, "expected N×H×W"),
        ({"x": noise(12, 3, 5, 3)}, "which axis holds the channels"),
        ({"y": np.where(Y, Y, np.nan)}, "not whole numbers"),
        ({"y": np.ones((12, 3))}, "not one-hot"),
        ({"y": Y.astype(object)}, "not as objects"),
        ({"y_train": Y[:9]}, "12 training images and 9 labels"),
        ({"y_test": Y[:6] + 1}, "class 3, which y_train does not have"),
    ],
)
def test_an_ambiguous_npz_is_refused(saved, message):
    with pytest.raises(InputError, match=message):
        load(**saved)


def test_classes_come_from_train_and_clutter_is_skipped(tmp_path):
    write_photos(tmp_path / "train", RGB | {".ipynb_checkpoints": (0, 0, 0), "__MACOSX": (0, 0, 0)}, count=2)
    write_photos(tmp_path / "Test", {"red": RGB["red"]}, count=2)
    for stray in ("train/red/._00.jpg", "train/red/Thumbs.db", "train/notes.txt"):
        (tmp_path / stray).write_text("not a picture")
    dataset = folder(Path(), tmp_path, 8)
    assert (dataset.classes, dataset.labels.tolist()) == (["blue", "green", "red"], [0, 0, 1, 1, 2, 2])
    assert dataset.test_labels.tolist() == [2, 2]
    shutil.copytree(tmp_path / "Test/red", tmp_path / "Test/pink")
    with pytest.raises(InputError, match="pink is a class that"):
        folder(Path(), tmp_path)


def test_a_class_may_be_called_train(tmp_path):
    write_photos(tmp_path, {"bus": (0, 0, 0), "train": (9, 9, 9)}, count=1)
    assert folder(Path(), tmp_path).classes == ["bus", "train"]


def test_a_changed_image_is_read_again_and_an_unreadable_one_is_named(tmp_path):
    write_photos(tmp_path, RGB, count=1)
    folder(Path(), tmp_path)
    (tmp_path / "red/00.jpg").write_bytes((tmp_path / "red/00.jpg").read_bytes()[:-90])
    with pytest.raises(InputError, match=r"red/00\.jpg cannot be read"):
        folder(Path(), tmp_path)


def test_images_are_read_as_a_person_sees_them():
    grey = noise(6, 4)
    turned, exif = Image.fromarray(np.rot90(grey)), Image.Exif()
    exif[0x0112] = 6
    turned.save("turned.png", exif=exif)
    Image.fromarray(grey.astype(np.uint16) * 257).save("deep.png")
    for name in ("turned.png", "deep.png"):
        np.testing.assert_array_equal(read_image(Path(name), (6, 4, 3)), np.stack([grey] * 3, axis=2))
    Image.new("RGBA", (4, 4), (0, 0, 0, 0)).save("clear.png")
    assert (read_image(Path("clear.png"), (4, 4, 1)) == 255).all()


def test_splits_under_other_names_are_never_taken_for_classes(tmp_path):
    for name in ("Training", "Testing"):
        write_photos(tmp_path / name, RGB, count=1)
    assert folder(Path(), tmp_path).test_labels.tolist() == [0, 1, 2]
    (tmp_path / "Training").rename(tmp_path / "seg_train")
    with pytest.raises(InputError, match="looks like a split"):
        folder(Path(), tmp_path)


def test_an_image_whose_white_is_unclear_is_refused():
    Image.fromarray(noise(4, 4).astype(np.float32)).save("floats.tif")
    with pytest.raises(InputError, match="which value is white"):
        read_image(Path("floats.tif"), (4, 4, 1))
