import gzip
import hashlib
import os
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torchvision
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st

from cdrop_cli import InputError
from cdrop_cli.data.dataset import checked
from cdrop_cli.data.sources import download
from cdrop_cli.data.sources.catalogue import DATASETS
from cdrop_cli.data.sources.idx import read_idx
from tests.made_up import idx_bytes, noise, write_every_standard_set, write_idx_set


@pytest.fixture
def data(tmp_path):
    write_every_standard_set(tmp_path / "data")
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("name", "shape", "classes"),
    [
        ("mnist", (200, 28, 28, 1), 10),
        ("fashion_mnist", (200, 28, 28, 1), 10),
        ("emnist", (200, 28, 28, 1), 47),
        ("double_mnist", (200, 64, 64, 1), 55),
        ("svhn", (40, 32, 32, 3), 10),
        ("cifar10", (100, 32, 32, 3), 10),
        ("cifar100", (100, 32, 32, 3), 100),
        ("caltech101", (36, 128, 128, 3), 3),
        ("caltech256", (36, 128, 128, 3), 3),
    ],
)
def test_a_small_copy_loads_says_so_and_is_not_written_to(data, name, shape, classes):
    before = sorted(data.rglob("*"))
    dataset = DATASETS[name](data)
    assert (checked(dataset)[0].inputs.shape, len(dataset.classes)) == (shape, classes)
    assert "not the official copy" in dataset.note
    assert sorted(data.rglob("*")) == before


def test_each_format_is_unpacked_the_right_way_round(data):
    np.testing.assert_array_equal(DATASETS["emnist"](data).images, noise(200, 28, 28).transpose(0, 2, 1))
    svhn = DATASETS["svhn"](data)
    np.testing.assert_array_equal(svhn.images[3], noise(32, 32, 3, 40)[..., 3])
    assert svhn.labels[:10].tolist() == [1, 2, 3, 4, 5, 6, 7, 8, 9, 0]
    green = checked(DATASETS["cifar10"](data))[1].inputs[0, :, :, 1]
    np.testing.assert_array_equal(green.ravel(), noise(20, 3072)[0, 1024:2048])


def test_double_mnist_has_55_labels_and_keeps_test_digits_apart(tmp_path):
    """Each digit is one pixel, whose value tells its class and its split."""
    images = [np.zeros((3000, 28, 28), np.uint8) for _ in range(2)]
    for pictures, base in zip(images, (1, 101), strict=True):
        pictures[:, 9, 9] = base + np.arange(3000) % 10
    write_idx_set(tmp_path, images=images)
    dataset = DATASETS["double_mnist"](tmp_path)
    for split, base in zip(checked(dataset), (1, 101), strict=True):
        assert set(split.labels) == set(range(55))
        for canvas, label in zip(split.inputs, split.labels, strict=True):
            if len(marks := sorted(canvas[canvas > 0].astype(int) - base)) == 2:  # else they fell on one pixel
                low, high = marks
                assert 0 <= low <= high <= 9 and label == high * (high + 1) // 2 + low
                assert dataset.classes[label] == f"{high}+{low}"
    np.testing.assert_array_equal(DATASETS["double_mnist"](tmp_path).images, dataset.images)
    assert (DATASETS["double_mnist"](tmp_path, seed=1).labels != dataset.labels).any()


def test_a_pickle_cannot_run_code(data):
    class Payload:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    (data / "cifar-100-python/train").write_bytes(pickle.dumps({"data": Payload()}))
    with pytest.raises(InputError, match=r"train is not a CIFAR file.*mkdir"):
        DATASETS["cifar100"](data)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx_bytes(np.zeros(7)), "has 7 labels"),
        (idx_bytes(np.zeros(200))[:-5], "cut short"),
        (b"<html>oops</html>", "not an IDX"),
    ],
    ids=["count", "truncated", "html"],
)
def test_a_bad_idx_file_is_named(data, content, message):
    (data / "MNIST/raw/train-labels-idx1-ubyte").write_bytes(content)
    with pytest.raises(InputError, match=f"train-labels-idx1-ubyte.*{message}"):
        DATASETS["mnist"](data)


@given(st.integers(0, 60), st.binary(max_size=6), st.integers(0, 60), st.booleans())
def test_any_idx_file_gives_an_array_or_one_line(start, junk, end, zipped):
    whole = idx_bytes(noise(2, 3, 4))
    whole = gzip.compress(whole, mtime=0) if zipped else whole
    (path := Path("file.gz" if zipped else "file")).write_bytes(whole[:start] + junk + whole[end:])
    try:
        assert read_idx(path, 3).ndim == 3
    except InputError as error:
        assert str(path) in str(error) and "\n" not in str(error)


@pytest.fixture
def mirror(monkeypatch):
    """An MNIST mirror on this machine, which misbehaves as told."""
    arrays = {"images-idx3": noise(20, 28, 28), "labels-idx1": np.arange(20) % 10}
    files = {
        f"{split}-{part}-ubyte.gz": gzip.compress(idx_bytes(array))
        for split in ("train", "t10k")
        for part, array in arrays.items()
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if server.fault == "gone" or self.path[1:] not in files:
                return self.send_error(404)
            server.requests += "Method" not in self.headers  # torchvision first asks only for redirects
            content = files[self.path[1:]]
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            if server.fault == "stall":
                time.sleep(0.6)
            last = self.path.endswith("t10k-labels-idx1-ubyte.gz")
            self.wfile.write({"html": b"<html>", "cut": content[: -9 if last else None]}.get(server.fault, content))

        def log_message(self, *arguments):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.fault, server.requests, server.files, server.handle_error = None, 0, files, lambda *_: None
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(torchvision.datasets.MNIST, "mirrors", [f"http://127.0.0.1:{server.server_port}/"])
    checksums = [(name, hashlib.md5(content).hexdigest()) for name, content in files.items()]
    monkeypatch.setattr(torchvision.datasets.MNIST, "resources", checksums)
    yield server
    server.shutdown()


def test_two_at_once_download_once(mirror, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        assert [len(dataset.labels) for dataset in pool.map(DATASETS["mnist"], [tmp_path] * 2)] == [20, 20]
    assert mirror.requests == 4


@pytest.mark.parametrize(
    ("fault", "cause"), [("html", "corrupted"), ("cut", "corrupted"), ("stall", "timed out"), ("gone", "404")]
)
def test_a_failed_download_says_what_to_do_and_leaves_no_half_copy(mirror, tmp_path, monkeypatch, fault, cause):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.2)
    mirror.fault = fault
    with pytest.raises(InputError, match=rf"{cause}.*Fetch it from https://.*MNIST/raw/train-images"):
        DATASETS["mnist"](tmp_path)
    assert not list(tmp_path.rglob("*ubyte*")) and not list(tmp_path.glob(".download-*"))


def test_a_file_that_arrived_whole_is_kept_and_not_fetched_again(mirror, data, tmp_path, monkeypatch):
    contents = {split: (data / f"{split}_32x32.mat").read_bytes() for split in ("train", "test")}
    for split, content in contents.items():
        name = f"{split}_32x32.mat"
        place = [f"http://127.0.0.1:{mirror.server_port}/{name}", name, hashlib.md5(content).hexdigest()]
        monkeypatch.setitem(torchvision.datasets.SVHN.split_list, split, place)
    mirror.files["train_32x32.mat"] = contents["train"]
    with pytest.raises(InputError, match=r"404.*so that the folder has test_32x32.mat$"):
        DATASETS["svhn"](tmp_path)
    mirror.files["test_32x32.mat"] = contents["test"]
    assert len(DATASETS["svhn"](tmp_path).labels) == 40 and mirror.requests == 2


@pytest.mark.parametrize("fetched_by_hand", [False, True])
def test_what_a_killed_download_left_is_removed(mirror, tmp_path, fetched_by_hand):
    (draft := tmp_path / ".download-x1y2/MNIST").mkdir(parents=True)
    (draft / "half.gz").write_bytes(b"half")
    if fetched_by_hand:
        write_idx_set(tmp_path)
    DATASETS["mnist"](tmp_path)
    assert not draft.parent.exists()


def test_a_download_that_is_under_way_is_left_alone(data):
    (draft := data / ".download-x1y2").mkdir()
    with FileLock(data / ".download.lock"):
        DATASETS["mnist"](data)
    assert draft.exists()
