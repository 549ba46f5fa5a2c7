"""Telling a folder's examples from the other files that lie among them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image

from cdrop_cli.base.errors import InputError

_IMAGES = {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".gif", ".webp", ".avif", ".bmp", ".dib"}
_IMAGES |= {".tif", ".tiff", ".jp2", ".j2k", ".jpf", ".jpx", ".pbm", ".pgm", ".ppm", ".pnm", ".pfm", ".tga", ".pcx"}
_UNREADABLE = {".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".dcm", ".exr"}
_DOCUMENTS = {".txt", ".md", ".json", ".xml", ".xmp", ".csv", ".tsv", ".yaml", ".yml", ".ini", ".db", ".log", ".html"}
_DOCUMENTS |= {".py", ".pyc", ".ipynb", ".lock", ".ico", ".safetensors"}
_SNIFFED = ("JPEG", "PNG", "GIF", "WEBP", "TIFF", "BMP", "JPEG2000", "PPM", "QOI", "SGI", "SUN", "PSD", "DDS", "FITS")
_OF_SYSTEMS = {"__macosx", "@eadir", "@__thumb", "@recycle", "@recently-snapshot", "#recycle", "#snapshot"}
_OF_SYSTEMS |= {"$recycle.bin", "system volume information", "lost+found"}

_THUMBNAIL = r"thumbs?|thumbnails?|previews?"
_BY_PRODUCT = rf"{_THUMBNAIL}|masks?|seg|segmentations?|gt|ground[_ -]?truth|labels?|annotations?|overlays?"
_MARK = re.compile(rf"[\W_]?(?<![a-z])(?:{_BY_PRODUCT})(?![a-z])[\W_]?")
_FILLER = re.compile(r"(?<![a-z])(?:img|image)(?![a-z])|\.(?:jpe?g|png|tiff?)$")


class NotExamples(InputError):
    """Some images seem to be made from the others."""

    def __init__(self, found: Path, beside: Path, pattern: str) -> None:
        super().__init__(
            f"{found} looks like a mask or thumbnail of {beside.name}, not an example; "
            f"add exclude: ['{pattern}'] to the recipe's dataset, or rename it if it is one"
        )
        self.pattern = pattern


def is_hidden(name: str) -> bool:
    """Whether an operating system or a file server keeps this for itself."""
    return name.startswith(".") or name.lower() in _OF_SYSTEMS


def is_document(path: Path) -> bool:
    return path.suffix.lower() in _DOCUMENTS


def has_image_suffix(path: Path) -> bool:
    return path.suffix.lower() in _IMAGES


def is_image(path: Path) -> bool:
    """By its suffix or, where that says nothing, by its first bytes."""
    suffix = path.suffix.lower()
    if suffix in _UNREADABLE:
        raise InputError(
            f"the image {path} cannot be read; convert {path.suffix} files to JPEG or PNG, "
            f"or add exclude: ['*{path.suffix}'] to the recipe's dataset"
        )
    if has_image_suffix(path):
        return True
    if is_document(path) or not path.is_file():
        return False
    try:
        with Image.open(path, formats=_SNIFFED):
            return True
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def _subject(stem: str) -> str:
    """What `img_001`, `mask-001` and `001.jpg.thumb` have in common."""
    return " ".join(re.findall(r"[^\W_]+", _FILLER.sub("", stem)))


def _marks(below: str) -> tuple[str, list[str]] | None:
    """If a path says that it is a by-product, the pattern for its like, and the stems that it may be made from."""
    *folders, name = below.lower().split("/")
    stem = name.rpartition(".")[0] or name
    folder = next((folder for folder in folders if _MARK.fullmatch(folder)), None)
    if mark := _MARK.search(stem):
        before, after = stem[: mark.start()], stem[mark.end() :]
        pattern = f"*{mark[0]}*" if before else f"{mark[0]}*"
        return folder or pattern, [f"{before} {after}".strip(), before]
    return (folder, [stem]) if folder else None


def refuse_by_products(files: Mapping[Path, str]) -> None:
    """Look for masks and thumbnails of other files among one class's, each given with its path below the class."""
    marked = {path: marks for path, below in files.items() if (marks := _marks(below))}
    if not marked:
        return
    plain = {_subject(path.stem.lower()): path for path in files if path not in marked}
    for path, (pattern, stems) in marked.items():
        for subject in map(_subject, stems):
            if subject in plain:
                raise NotExamples(path, plain[subject], pattern)


def refuse_by_product_classes(classes: Mapping[str, Sequence[Path]]) -> None:
    """Look for a folder of masks or thumbnails among the class folders. `mask` and `thumb` may well be classes."""
    for name, files in classes.items():
        if name.lower() in ("masks", "thumbs", "thumbnails", "previews"):
            others = {path.stem: path for other in classes.keys() - {name} for path in classes[other]}
            if all(path.stem in others for path in files) and len(files) == sum(map(len, classes.values())) / 2:
                raise NotExamples(files[0], others[files[0].stem], name)
