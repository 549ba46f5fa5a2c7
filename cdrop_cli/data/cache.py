"""Arrays that are slow to make, kept in the user's cache folder."""

import logging
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from cdrop_cli import __version__
from cdrop_cli.base.atomic import replacing
from cdrop_cli.base.digests import digest
from cdrop_cli.data.dataset import Array

log = logging.getLogger(__name__)


def cache_folder() -> Path:
    return Path(os.environ.get("CDROP_CACHE") or user_cache_path("cdrop"))


def default_data_folder() -> Path:
    return Path(os.environ.get("CDROP_DATA") or cache_folder() / "data").expanduser()


def cached(name: str, key: object, make: Callable[[], Array]) -> Array:
    """The array that `make` returns for `key`, memory-mapped so that worker processes share it."""
    path = cache_folder() / "arrays" / f"{name}-{digest(__version__, key)}.npy"
    array = None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock"), fallback_to_soft=False):
            try:
                return np.load(path, mmap_mode="c")
            except (FileNotFoundError, ValueError, EOFError):
                array = make()
            with replacing(path) as file:
                np.save(file, array)
    except OSError as error:
        log.warning("Cannot cache in %s (%s); set CDROP_CACHE to a folder with room.", path.parent, error.strerror)
    return make() if array is None else array
