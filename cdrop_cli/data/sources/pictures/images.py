"""Reading image files as a person sees them, at the depth that they were saved in."""

import logging
import struct
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from PIL import Image, ImageOps

from cdrop_cli.base.errors import InputError, describe
from cdrop_cli.data.cache import cached
from cdrop_cli.data.dataset import Array
from cdrop_cli.data.levels import to_bytes
from cdrop_cli.objectives.levels import FULL_SCALE, Levels

RULES = 2
"""Part of the cache's key. Raise it when the same file would be read as other pixels."""
Shape = tuple[int, int, int]
"""Height, width, channels."""

_LIGHT_INK = 200
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_BATCH = 256
_FAULTS = (OSError, ValueError, SyntaxError, EOFError, LookupError, TypeError, struct.error)
log = logging.getLogger(__name__)


def _on_background(image: Image.Image) -> Image.Image:
    """On white, unless all that there is to see is so light that it would vanish there."""
    grey, opacity = np.asarray(image.convert("LA"), np.float32).reshape(-1, 2).T
    background = "black" if (grey * opacity).sum() > _LIGHT_INK * opacity.sum() else "white"
    return Image.alpha_composite(Image.new("RGBA", image.size, background), image)


def _low_bytes(path: Path) -> Image.Image | None:
    """Pillow keeps the high byte of 16-bit colour. Told that they come the other way round, it keeps the low one."""
    with Image.open(path) as file:
        for index, tile in enumerate(file.tile):
            layout, *others = tile.args if isinstance(tile.args, tuple) else (tile.args,)
            swapped = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B", "RGB;16N": "RGB;16B"}.get(str(layout))
            if swapped is None:
                return None
            file.tile[index] = tile._replace(args=(swapped, *others) if others else swapped)
        return ImageOps.exif_transpose(file)


def open_image(path: Path, at_least: int) -> Image.Image | Array:
    """The picture upright: in RGB if it has 8 bits, and otherwise as uint16 or float32, height × width × channels."""
    try:
        with Image.open(path) as file:
            file.draft(None, (2 * at_least, 2 * at_least))  # a large JPEG decodes much faster at a fraction of its size
            deep_colour = any("RGB;16" in str(tile.args) for tile in file.tile)
            image = ImageOps.exif_transpose(file)
        if deep_colour and (low := _low_bytes(path)):
            return np.asarray(image, np.uint16) * 256 + np.asarray(low)
        if image.mode.startswith("I") or image.mode == "F":
            # Pillow widens the 16 bits of some formats to 32; a TIFF that it opens so is signed or really has 32.
            is_unsigned = image.mode.startswith("I;16") or (image.mode == "I" and file.format != "TIFF")
            pixels = np.asarray(image).astype(np.uint16 if is_unsigned else np.float32)[..., None]
            if not np.isfinite(pixels).all():
                raise ValueError("it holds values that are not finite numbers")
            return pixels
        return (_on_background(image.convert("RGBA")) if image.has_transparency_data else image).convert("RGB")
    except (*_FAULTS, Image.DecompressionBombError) as error:
        raise InputError(f"the image {path} cannot be read ({describe(error)})") from None


def read_pixels(path: Path, shape: Shape) -> Array:
    """The whole picture, stretched to `shape`, at its own depth."""
    height, width, channels = shape
    image = open_image(path, max(height, width))
    if isinstance(image, Image.Image):
        image = image.convert("L" if channels == 1 else "RGB")
        return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC)).reshape(shape)
    planes = image.astype(np.float32)
    if planes.shape[2] > channels:
        planes = (planes * _LUMA).sum(2, keepdims=True)
    # A plain average, which keeps a hot pixel in one place where a cubic would ring around it.
    resized = [
        Image.fromarray(plane).resize((width, height), Image.Resampling.BOX) for plane in planes.transpose(2, 0, 1)
    ]
    pixels = np.broadcast_to(np.dstack([np.asarray(plane) for plane in resized]), shape)
    return (pixels.round() if image.dtype == np.uint16 else pixels).astype(image.dtype)


def read_image(path: Path, shape: Shape, levels: Levels | None = None) -> Array:
    """In 8 bits: by `levels` if they were fitted on its like, and otherwise by the full scale of its depth."""
    pixels = read_pixels(path, shape)
    depth = pixels.dtype.name
    if levels and (depth == levels.depth or "uint8" not in (depth, levels.depth)):
        return to_bytes(pixels[None], levels)[0]
    white = FULL_SCALE[depth]
    if depth != "uint8" and (pixels.min() < 0 or pixels.max() > white or 0 < pixels.max() < white / 16):
        raise InputError(
            f"the image {path} is {depth}, from {pixels.min():g} to {pixels.max():g}, and the others have another "
            "depth, so it is unclear which value is white; save them all alike"
        )
    return to_bytes(pixels[None], Levels(depth=depth, white=white, unit=white))[0]


def _stacked(paths: Sequence[Path], read: Callable[[Path], Array]) -> Array | None:
    """None if they differ in depth."""
    first = read(paths[0])
    needed, free = len(paths) * first.nbytes, psutil.virtual_memory().available
    if needed > free / 2:
        raise InputError(
            f"{len(paths):,} images at {first.shape[0]}×{first.shape[1]} take {needed / 2**30:.1f} GiB, more than half "
            f"of the {free / 2**30:.1f} GiB free; lower dataset.image_size"
        )
    images = np.empty((len(paths), *first.shape), first.dtype)
    with ThreadPoolExecutor() as pool:
        for start in range(0, len(paths), _BATCH):
            for index, image in enumerate(pool.map(read, paths[start : start + _BATCH]), start):
                if image.dtype != first.dtype:
                    return None
                images[index] = image
    return images


def _stamp(path: Path) -> tuple[str, int, int, int]:
    try:
        stat = path.stat()
    except OSError as error:
        raise InputError(f"the image {path} cannot be read ({error.strerror})") from None
    return str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def read_images(paths: Sequence[Path], shape: Shape) -> Array:
    """Many pictures, decoded once and cached until a file changes. They keep their depth if they all have one."""

    def decode() -> Array:
        log.info("Reading %s images", f"{len(paths):,}")
        images = _stacked(paths, lambda path: read_pixels(path, shape))
        if images is None:
            images = _stacked(paths, lambda path: read_image(path, shape))
        assert images is not None
        return images

    return cached("images", [RULES, list(map(_stamp, paths)), shape], decode)
