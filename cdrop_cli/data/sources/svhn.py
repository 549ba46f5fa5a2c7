"""Street View House Numbers."""

import hashlib
import string
from pathlib import Path

from cdrop_cli.base.errors import InputError, describe
from cdrop_cli.data.dataset import Array, Dataset, unofficial
from cdrop_cli.data.sources.download import Download

_DOWNLOAD = Download(
    "SVHN",
    "http://ufldl.stanford.edu/housenumbers/",
    ("train_32x32.mat", "test_32x32.mat"),
    ({"split": "train"}, {"split": "test"}),
)
_OFFICIAL_MD5 = ["e26dedcc434d2e4c54c9b2d4a06d8373", "eb5a983be6a315427106f1b164d9cef3"]


def _read(path: Path) -> tuple[Array, Array]:
    from scipy.io import loadmat

    try:
        content = loadmat(path)
        images, labels = content["X"].transpose(3, 0, 1, 2), content["y"].ravel().astype(int)
    except Exception as error:
        raise InputError(f"{path} is not an SVHN file with X and y: {describe(error)}") from None
    if len(images) != len(labels) or not ((labels >= 0) & (labels <= 10)).all():
        raise InputError(f"{path} needs one label from 1 to 10 for each of its {len(images):,} images")
    return images, labels % 10  # the digit 0 is stored as 10


def svhn(folder: Path) -> Dataset:
    """House-number digits, 32×32 colour (Netzer et al.)."""
    paths = _DOWNLOAD.paths(folder)
    train, test = map(_read, paths)
    same_bytes = [hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest() for path in paths] == _OFFICIAL_MD5
    note = unofficial("SVHN", (len(train[0]), len(test[0])), (73_257, 26_032), same_bytes)
    return Dataset(*train, list(string.digits), *test, note, standard=True)
