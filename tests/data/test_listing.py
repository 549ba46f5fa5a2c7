import os
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import yaml

from cdrop_cli import InputError
from cdrop_cli.data.sources.folder import folder
from cdrop_cli.data.sources.npz import npz
from cdrop_cli.recipe.overrides import read_override
from cdrop_cli.recipe.yaml_reader import read_yaml
from tests.made_up import noise, put

X = noise(9, 8, 8)


def write(name="{label}/{index}.png", images=X, root="set", **options):
    for index, image in enumerate(images):
        put(f"{root}/{name.format(label='abc'[index // 3], index=index)}", image, **options)


def read(**options):
    return folder(Path(), Path("set").absolute(), 8, "grey", **options)


def assert_clean(**options):
    dataset = read(**options)
    np.testing.assert_array_equal(dataset.images[..., 0], X)
    assert (dataset.classes, dataset.labels.tolist()) == (["a", "b", "c"], [0, 0, 0, 1, 1, 1, 2, 2, 2])


@pytest.mark.parametrize(
    ("suffix", "form"), [(".jp2", "JPEG2000"), (".TGA", "TGA"), (".pnm", "PPM"), ("", "PNG"), (".png_large", "PNG")]
)
def test_a_class_in_another_format_is_read(suffix, form):
    write(images=X[:6])
    write("c/{index}" + suffix, X[6:], format=form)
    Path("set/c/notes.txt").write_text("Not a picture.")
    assert_clean()


@pytest.mark.parametrize(("name", "pattern"), [("0.svg", "d"), ("0.nii.gz", "d"), ("0.mat", "d"), ("0.HEIC", "*.HEIC")])
def test_a_class_that_cannot_be_read_never_vanishes(name, pattern):
    write()
    Path("set/d").mkdir()
    Path("set/d", name).write_text("Not for Pillow.")
    with pytest.raises(InputError) as refusal:
        read()
    assert f"exclude: ['{pattern}']" in str(refusal.value)
    assert_clean(exclude=[pattern])


@pytest.mark.parametrize(
    ("others", "message"),
    [(["training"], "could be the train"), (["val", "valid"], "could be the val"), (["train_extra"], "is not train")],
)
def test_two_folders_for_one_split_are_refused(others, message):
    for split in ["train", *others]:
        write(root=f"set/{split}")
    with pytest.raises(InputError, match=message):
        read()
    assert_clean(exclude=others)


@pytest.mark.parametrize(
    ("link", "target"), [("a/up", ".."), ("a/top", "../.."), ("b/self", "."), ("all", "."), ("a/x", "x")]
)
def test_a_link_that_loops_adds_nothing(link, target):
    write()
    Path("set", link).symlink_to(target)
    assert_clean()


def test_a_link_is_followed_unless_it_gives_images_two_classes():
    write()
    Path("set/c").rename("elsewhere")
    Path("set/c").symlink_to("../elsewhere")
    assert_clean()
    Path("set/a/more").symlink_to("../b")
    with pytest.raises(InputError, match=r"a link puts .* in both"):
        read()


@pytest.mark.parametrize(
    "name",
    ["{label}/@eaDir/{index}.png/SYNOFILE_THUMB_M.jpg", "{label}/.@__thumb/s100{index}.png", "#recycle/{index}.png"],
)
def test_a_file_servers_own_files_are_skipped(name):
    write()
    write(name, X // 2)
    assert_clean()


@pytest.mark.parametrize(
    ("images", "others", "pattern"),
    [
        ("{label}/{index}.png", "{label}/{index}_mask.png", "*_mask*"),
        ("{label}/cyst ({index}).png", "{label}/cyst ({index})_Mask_1.png", "*_mask_*"),
        ("{label}/img_{index}.png", "{label}/mask_{index}.png", "mask_*"),
        ("{label}/images/{index}.png", "{label}/masks/{index}.png", "masks"),
        ("{label}/{index}.png", "{label}/Thumbnails/{index}.jpg", "thumbnails"),
        ("{label}/{index}.png", "{label}/{index}.png.thumb.jpg", "*.thumb*"),
        ("{label}/{index}.png", "masks/{index}.png", "masks"),
    ],
)
def test_masks_and_thumbnails_are_refused_with_the_exclude_to_add(images, others, pattern):
    write(images)
    write(others, X // 128 * 255)
    with pytest.raises(InputError) as refusal:
        read()
    assert f"exclude: ['{pattern}']" in str(refusal.value)
    assert_clean(exclude=[pattern])


def test_init_excludes_masks_and_thumbnails_itself(cdrop):
    for name in ("{index}.png", "{index}b.png", "{index}_mask.png", "thumbs/{index}.png"):
        write("{label}/" + name)
    cdrop("init", "set")
    assert yaml.safe_load(Path("set.yaml").read_text())["dataset"]["exclude"] == ["*_mask*", "thumbs"]


def test_pictures_of_masks_are_examples():
    for index, image in enumerate(X[:4]):
        put(f"set/{'masks' if index % 2 else 'faces'}/{index}_{'mask' if index % 2 else 'face'}.png", image)
    assert read().labels.tolist() == [0, 0, 1, 1]


def test_exclude_takes_names_and_ends_of_paths():
    write()
    write("{label}/old/{index}.png", X // 2)
    write("{label}/{index}.BAD.png", X // 3)
    assert_clean(exclude=["*/old/*", "*.bad.*"])
    assert_clean(exclude=["old/", "?.bad.png"])


def test_patterns_are_taken_as_typed():
    assert read_override(r"dataset.group=[a-z]\d{1,3}") == ("dataset.group", r"[a-z]\d{1,3}")
    assert read_override("dataset.exclude=*_mask.png,old") == ("dataset.exclude", ["*_mask.png", "old"])
    assert read_override('dataset.exclude=["*.gif"]') == ("dataset.exclude", ["*.gif"])
    for text in ("exclude: *_mask.png", "exclude: [*.gif]", r'group: "p\d+"'):
        with pytest.raises(InputError, match="single quotes"):
            read_yaml(text)


@pytest.mark.parametrize("spelling", [unicodedata.normalize("NFD", "café").encode(), "café".encode("latin-1")])
def test_a_class_name_is_one_class_however_it_is_encoded(spelling):
    for name in ("train/café", "train/tea", f"train/{os.fsdecode(spelling)}", f"test/{os.fsdecode(spelling)}"):
        put(f"set/{name}/{len(os.fsencode(name))}.png", X[0])
    dataset = read()
    assert (dataset.classes, dataset.labels.tolist(), dataset.test_labels.tolist()) == (["café", "tea"], [0, 0, 1], [0])
    np.savez("a.npz", x_train=X[:3], y_train=["café".encode(), spelling, b"tea"])
    assert npz(Path(), Path("a.npz")).classes == ["café", "tea"]
