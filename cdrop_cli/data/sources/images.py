"""Reading image files as a person sees them."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from math import prod
from pathlib import Path

import numpy as np
import psutil
from PIL import Image, ImageOps

from cdrop_cli.base.errors import InputError, describe
from cdrop_cli.data.cache import cached
from cdrop_cli.data.dataset import Array

SUFFIXES = {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
Shape = tuple[int, int, int]
"""Height, width, channels."""

log = logging.getLogger(__name__)


def open_image(path: Path, at_least: int) -> Image.Image:
    """The picture upright, in 8-bit RGB, on white where it is transparent."""
    try:
        with Image.open(path) as file:
            file.draft(None, (2 * at_least, 2 * at_least))  # a large JPEG decodes much faster at a fraction of its size
            image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I") or image.mode == "F":
            pixels, white = np.asarray(image), 1 if image.mode == "F" else 65535
            if pixels.min() < 0 or pixels.max() > white or (image.mode == "I" and file.format == "TIFF"):
                raise ValueError("it is unclear which value is white; save it with 8 or 16 bits, or from 0.0 to 1.0")
            image = Image.fromarray((pixels / white * 255).round().astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"the image {path} cannot be read ({describe(error)})") from None


def read_image(path: Path, shape: Shape) -> Array:
    """The whole picture, stretched to `shape`."""
    height, width, channels = shape
    image = open_image(path, max(height, width)).convert("L" if channels == 1 else "RGB")
    return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC)).reshape(shape)


def read_images(paths: Sequence[Path], shape: Shape) -> Array:
    """Many pictures, decoded once and cached until a file changes."""

    def decode() -> Array:
        needed, free = len(paths) * prod(shape), psutil.virtual_memory().available
        if needed > free / 2:
            raise InputError(
                f"{len(paths):,} images at {shape[0]}×{shape[1]} take {needed / 2**30:.1f} GiB, more than half of "
                f"the {free / 2**30:.1f} GiB free; lower dataset.image_size"
            )
        log.info("Reading %s images", f"{len(paths):,}")
        images = np.empty((len(paths), *shape), np.uint8)
        with ThreadPoolExecutor() as pool:
            for index, image in enumerate(pool.map(lambda path: read_image(path, shape), paths)):
                images[index] = image
        return images

    stamps = [(str(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path in paths for stat in [path.stat()]]
    return cached("images", [stamps, shape], decode)
