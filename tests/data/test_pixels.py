import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from cdrop_cli import InputError, load_model, run_sweep
from cdrop_cli.data.features import features_of
from cdrop_cli.data.levels import fit_levels, to_bytes
from cdrop_cli.data.sources.pictures import images as reading
from tests.made_up import folds_of, noise, put, striped

FOLDER = {"name": "folder", "path": "set", "image_size": 8, "colour": "grey"}
Y = np.repeat([0, 1, 2], 20)
X = striped(Y)


def assert_shows_the_clean_images(data):
    seen, clean = data.test.inputs[:, :7].ravel(), X[data.test_ids, :7].ravel()  # outliers are put in the last row
    assert np.corrcoef(seen, clean)[0, 1] > 0.98 and np.ptp(np.percentile(seen, [5, 95])) > 60


def with_pixel(images, where, value):
    images = images.copy()
    images[where, 7, 7] = value
    return images


def write_deep_colour(path, pixels):
    """Pillow cannot write a PNG of 48 bits."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    rows = b"".join(b"\0" + np.repeat(row, 3).astype(">u2").tobytes() for row in pixels)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", *pixels.shape, 16, 2, 0, 0, 0))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b""))


def write_deep_colour_tiff(path, pixels):
    """Nor such a TIFF. This one is compressed, as most are, so libtiff decodes it."""
    strip = zlib.compress(np.repeat(pixels, 3).astype("<u2").tobytes())
    tags = {256: 8, 257: 8, 258: 16, 259: 8, 262: 2, 273: 122, 277: 3, 278: 8, 279: len(strip)}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + strip)


WIDE = X.astype(np.uint16)
FILES = {
    "7 bits of 16": (put, "tif", WIDE // 2),
    "12 bits of 16": (put, "png", WIDE * 16),
    "on a high floor": (put, "png", WIDE + 30_000),
    "a hot pixel in each": (put, "tif", with_pixel(WIDE, slice(None), 65_535)),
    "9 bits of 48": (write_deep_colour, "png", WIDE * 2),
    "8 bits of 48": (write_deep_colour_tiff, "tif", WIDE),
    "faint floats": (put, "tif", X.astype(np.float32) / 255e3),
    "signed": (put, "tif", X.astype(np.int32) * 4 - 1000),
    "3 bits of 8": (put, "png", X // 32),
    "white ink": (put, "png", np.stack([*[np.full_like(X, 255)] * 3, X], axis=3)),
    "pale ink": (put, "png", np.stack([np.full_like(X, 235), X], axis=3)),
    "yellow ink": (put, "tif", np.stack([*[np.full_like(X, 255)] * 2, 0 * X, X], axis=3)),
    "black ink": (put, "png", np.stack([0 * X, 255 - X], axis=3)),
}


def write_files(kind):
    write, suffix, images = FILES[kind]
    for index, image in enumerate(images):
        write(f"set/{Y[index]}/{index:02}.{suffix}", image)


@pytest.mark.parametrize("kind", FILES)
def test_dim_deep_and_transparent_files_show_what_the_clean_ones_do(kind):
    write_files(kind)
    assert_shows_the_clean_images(*folds_of(**FOLDER))


@pytest.mark.parametrize(
    "images",
    [
        X / 255e3,
        X / 128 - 1,
        X / 50,
        with_pixel(X / 255, 5, 255),
        with_pixel(X / 255, 5, -9999),
        X / 255 * np.where(np.arange(60) == 5, 255, 1)[:, None, None],
        X.astype(np.int16) * 8 - 1024,
    ],
)
def test_faint_arrays_and_outliers_show_what_the_clean_ones_do(images):
    np.savez("a.npz", x_train=images, y_train=Y)
    for data in folds_of(name="npz", path="a.npz", folds=2):
        if 5 not in data.test_ids:
            assert_shows_the_clean_images(data)


@settings(max_examples=40)
@given(st.integers(-20, 20), st.floats(-50, 50))
def test_any_gain_and_offset_keeps_the_picture(exponent, offset):
    images = ((X / 255 + offset) * 3.0**exponent).astype(np.float32)[..., None]
    seen = to_bytes(images, fit_levels(images))
    assert np.corrcoef(seen.ravel(), X.ravel())[0, 1] > 0.999 and np.ptp(seen) >= 63


def test_sparse_ink_is_not_taken_for_outliers():
    images = np.zeros((30, 8, 8, 1), np.float32)
    images[:, 3, 3, 0] = np.arange(1, 31) / 30
    np.testing.assert_allclose(to_bytes(images, fit_levels(images)), images * 255, atol=0.51)


def test_held_out_images_have_no_say_in_the_range():
    def trained_on(images):
        np.savez("a.npz", x_train=images, y_train=Y)
        return folds_of(name="npz", path="a.npz", folds=3)[0]

    faint = X / 255e3
    before = trained_on(faint)
    faint[before.test_ids] *= 3
    after = trained_on(faint)
    assert before.levels == after.levels and before.levels.stretched
    np.testing.assert_array_equal(before.train.inputs, after.train.inputs)


def test_a_trained_run_reads_new_images_as_it_read_its_own(tiny, cdrop):
    write_files("on a high floor")
    sweep = {"seeds": 1, "schedules": "none"}
    (run,) = run_sweep(tiny(dataset=FOLDER, normalize=True, sweep=sweep), keep_weights=True, device="cpu")
    new = striped([2, 0, 1], seed=1)
    for index, image in enumerate(new):
        put(f"deep{index}.png", image.astype(np.uint16) + 30_000)
        put(f"viewable{index}.png", image)
    files = [f"{kind}{index}.png" for kind in ("deep", "viewable") for index in range(3)]
    answers = json.loads(cdrop("predict", run["folder"], *files, "--format", "json").stdout)
    assert [answer["class"] for answer in answers] == ["2", "0", "1"] * 2
    logits = load_model(run["folder"])((torch.tensor(new)[:, None].float() + 30_000) / 65_535)
    expected = [[answer["probabilities"][name] for name in "012"] for answer in answers[:3]]
    np.testing.assert_allclose(logits.softmax(1).detach(), expected, atol=0.01)


def test_depths_may_be_mixed_unless_that_leaves_some_blank():
    for index, image in enumerate(X):
        put(f"set/{Y[index]}/{index:02}.png", WIDE[index] * 257 if index % 2 else image)
    (data,) = folds_of(**FOLDER)
    np.testing.assert_array_equal(data.test.inputs[..., 0], X[data.test_ids])
    put("set/0/01.png", WIDE[1])
    with pytest.raises(InputError, match=r"01\.png is uint16.*unclear which value is white"):
        folds_of(**FOLDER)


def test_arrays_that_were_cached_under_other_rules_are_not_used(monkeypatch):
    write_files("7 bits of 16")
    with monkeypatch.context() as earlier:
        earlier.setattr(reading, "RULES", reading.RULES - 1)
        earlier.setattr(reading, "read_pixels", lambda path, shape: np.zeros(shape, np.uint8))
        with pytest.raises(InputError, match="alike"):
            folds_of(**FOLDER)
    assert_shows_the_clean_images(*folds_of(**FOLDER))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["png", "jpg", "webp"])
def test_exif_that_is_cut_anywhere_gives_the_image_or_one_line(suffix):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "A camera"
    for length in range(1, len(whole := exif.tobytes())):
        put(f"cut.{suffix}", X[0], exif=whole[:length])
        try:
            assert reading.read_image(Path(f"cut.{suffix}"), (8, 8, 1)).any()
        except InputError as error:
            assert f"cut.{suffix} cannot be read" in str(error)


@pytest.mark.parametrize("channels", [2, 4])
def test_features_need_grey_or_rgb(channels):
    with pytest.raises(InputError, match=f"these have {channels} channels"):
        features_of(noise(2, 8, 8, channels), "resnet18")
