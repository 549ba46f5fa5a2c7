"""Small data sets in the official formats, and installed plugins."""

import gzip
import pickle
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import savemat

ROOT = Path(__file__).parent.parent
SCHEDULES_PLUGIN = ROOT / "plugins/cdrop-schedules"
RESNET_PLUGIN = ROOT / "plugins/cdrop-resnet"


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def striped(labels, side=8, seed=0):
    """Easy images: dark noise, with a bright row that tells the class."""
    images = noise(len(labels), side, side, seed=seed) // 4
    images[np.arange(len(labels)), 3 * np.asarray(labels)] += 190
    return images


def put(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)


def folds_of(**dataset):
    """The splits of each fold of a recipe's `dataset` section."""
    from cdrop_cli.data.prepare import partition
    from cdrop_cli.recipe.settings import read_settings
    from cdrop_cli.registry.discovery import load_registry

    data = read_settings({"dataset": dataset, "model": "mlp"}, Path.cwd(), load_registry()).dataset
    return list(map(partition(data, None, load_registry()).cut, range(data.folds)))


def idx_bytes(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype(np.uint8).tobytes()


def write_idx_set(data, folder="MNIST", prefixes=("train", "t10k"), classes=10, images=None):
    raw = data / folder / "raw"
    raw.mkdir(parents=True, exist_ok=True)
    for seed, (prefix, count) in enumerate(zip(prefixes, (200, 60), strict=True)):
        pictures = images[seed] if images else noise(count, 28, 28, seed=seed)
        (raw / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx_bytes(pictures)))
        (raw / f"{prefix}-labels-idx1-ubyte").write_bytes(idx_bytes(np.arange(len(pictures)) % classes))
    return raw


def write_svhn(data):
    for seed, split in enumerate(("train", "test")):
        savemat(
            data / f"{split}_32x32.mat", {"X": noise(32, 32, 3, 40, seed=seed), "y": np.arange(40)[:, None] % 10 + 1}
        )


def write_cifar(data):
    def dump(path, **content):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(content, protocol=2))

    ten, hundred = data / "cifar-10-batches-py", data / "cifar-100-python"
    for seed, name in enumerate(["test_batch", *(f"data_batch_{number}" for number in range(1, 6))]):
        dump(ten / name, data=noise(20, 3072, seed=seed), labels=[index % 10 for index in range(20)])
    dump(ten / "batches.meta", label_names=list("abcdefghij"))
    for seed, name in enumerate(["test", "train"]):
        dump(hundred / name, data=noise(100, 3072, seed=seed), fine_labels=list(range(100)))
    dump(hundred / "meta", fine_label_names=[f"thing{index}" for index in range(100)])


def write_photos(folder, colours, count=12, side=20):
    """Class name → the colour of its noisy pictures."""
    for name, colour in colours.items():
        (folder / name).mkdir(parents=True)
        for index in range(count):
            pixels = noise(side, side + index % 3, 3, seed=index) // 4 + np.array(colour, np.uint8)
            Image.fromarray(pixels).save(folder / name / f"{index:02}.jpg")
    return folder


RGB = {"blue": (0, 0, 190), "green": (0, 190, 0), "red": (190, 0, 0)}


def write_every_standard_set(data):
    write_idx_set(data)
    write_idx_set(data, "FashionMNIST")
    write_idx_set(data, "EMNIST", ("emnist-balanced-train", "emnist-balanced-test"), classes=47)
    write_svhn(data)
    write_cifar(data)
    write_photos(data / "caltech101/101_ObjectCategories", RGB | {"BACKGROUND_Google": (0, 0, 0)})
    write_photos(data / "caltech256/256_ObjectCategories", RGB | {"257.clutter": (0, 0, 0)})


def install(folder, name, module, monkeypatch, source=None):
    """Make a module look like an installed plugin."""
    from cdrop_cli.registry import discovery

    info = folder / f"{name.replace('-', '_')}-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[cdrop]\n{name} = {module}\n")
    for path in filter(None, (folder, source)):
        monkeypatch.syspath_prepend(path)
        monkeypatch.setenv("PYTHONPATH", str(path), prepend=":")
    monkeypatch.setattr(discovery, "_registry", discovery.cache(discovery._registry.__wrapped__))


def houses(count, seed=0):
    """A data frame with numbers, gaps and categories, from which `price` and `sold` can be learnt."""
    import pandas as pd

    random = np.random.default_rng(seed)
    area, town = random.uniform(40, 200, count).round(2), random.choice(["north", "south", "east"], count)
    price = (2000 * area + 90_000 * (town == "north") + random.normal(0, 20_000, count)).round(2)
    age = np.where(random.random(count) < 0.2, np.nan, random.integers(0, 60, count))
    sold = np.where(area + random.normal(0, 25, count) > 120, "yes", "no")
    return pd.DataFrame({"area": area, "town": town, "age": age, "price": price, "sold": sold})
