"""Finding the splits, classes and images of a folder, each once."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from cdrop_cli.base.errors import InputError
from cdrop_cli.data.sources.names import as_text
from cdrop_cli.data.sources.pictures import clutter

Files = dict[str, dict[Path, str]]
"""Class name → its images, each with its path below the class folder."""

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation"), "val")
log = logging.getLogger(__name__)


class Listing:
    def __init__(self, root: Path, exclude: Sequence[str] = ()) -> None:
        if not root.is_dir():
            raise InputError(f"{root} is not a folder")
        self._root = root
        self._exclude = [as_text(pattern).removeprefix("./").strip("/").lower() for pattern in exclude]

    def _is_excluded(self, path: Path) -> bool:
        """A pattern is for a file's or folder's name or, if it has a slash, for the end of its path."""
        for pattern in self._exclude:
            end = path.parts[-1 - pattern.count("/") :]
            if fnmatchcase(as_text("/".join(end)).lower(), pattern):
                return True
        return False

    def _entries(self, folder: Path) -> Iterator[tuple[str, Path, bool]]:
        """Name, path and whether it is a folder, in the order of names. A link upward leads to nothing new."""
        with os.scandir(folder) as scan:
            entries = sorted(((as_text(entry.name), entry) for entry in scan), key=lambda pair: (pair[0], pair[1].name))
        for name, entry in entries:
            path = folder / entry.name
            if clutter.is_hidden(name) or self._is_excluded(path):
                continue
            is_folder = path.is_dir() if entry.is_symlink() else entry.is_dir()
            if not (is_folder and entry.is_symlink() and self._leads_upward(path)):
                yield name, path, is_folder

    def _leads_upward(self, link: Path) -> bool:
        target = link.resolve()
        above = (folder for folder in link.parents if folder.is_relative_to(self._root))
        return any(folder.resolve().is_relative_to(target) for folder in above)

    def _folders(self, folder: Path) -> list[tuple[str, Path]]:
        return [(name, path) for name, path, is_folder in self._entries(folder) if is_folder]

    def _files(self, folder: Path, owner: Path, owners: dict[Path, Path], below: str) -> Iterator[tuple[Path, str]]:
        """Those under a class folder, `owner`. `owners` has the class of each real folder that has been seen."""
        if (real := folder.resolve()) in owners:
            if owners[real] != owner:
                raise InputError(f"a link puts {real} in both {owners[real]} and {owner}; remove it, or exclude it")
            return
        owners[real] = owner
        for name, path, is_folder in self._entries(folder):
            yield from self._files(path, owner, owners, f"{below}{name}/") if is_folder else [(path, below + name)]

    def classes(self, folder: Path) -> Files:
        found: Files = {}
        owners: dict[Path, Path] = {}
        for name, path in self._folders(folder):
            files = dict(self._files(path, path, owners, ""))
            images = {file: below for file, below in files.items() if clutter.is_image(file)}
            unknown = [file for file in files if file not in images and not clutter.is_document(file)]
            if images:
                found.setdefault(name, {}).update(images)
                if unknown:
                    log.info("Skipping %s files in %s that are not images, such as %s.", len(unknown), path, unknown[0])
            elif unknown and not any(file.name == "run.json" for file in files):
                raise InputError(
                    f"{path} has files, such as {unknown[0].name}, but no image that can be read; convert them to "
                    f"JPEG or PNG or, if it is not a class, add exclude: ['{name}'] to the recipe's dataset"
                )
            else:
                log.info("Ignoring %s, which has no images.", path)
        if found and (loose := [path for _, path, _ in self._entries(folder) if clutter.has_image_suffix(path)]):
            log.info("Ignoring %s images that are in no class folder, such as %s.", len(loose), loose[0])
        return found

    def _has_class_folders(self, folder: Path) -> bool:
        inside = (self._files(path, path, {}, "") for _, path in self._folders(folder))
        return any(clutter.is_image(file) for files in inside for file, _ in files)

    def _split_folders(self) -> dict[str, Path]:
        """By split, or none if the classes lie in the root."""
        folders = self._folders(self._root)
        named = [(_SPLITS[name.lower()], path) for name, path in folders if name.lower() in _SPLITS]
        # A folder `train` without class folders of its own holds pictures of trains.
        if not any(split == "train" and self._has_class_folders(path) for split, path in named):
            for name, path in folders:
                if re.search(r"(?<![a-z])(train|test|valid)", name.lower()) and self._has_class_folders(path):
                    raise InputError(f"{path} looks like a split, not a class; name the splits train and test")
            if "train" in dict(named) and len(named) == len(folders):
                raise InputError(f"{dict(named)['train']} needs one folder of images for each class")
            return {}
        splits: dict[str, Path] = {}
        for split, path in named:
            if (first := splits.setdefault(split, path)).resolve() != path.resolve():
                raise InputError(f"both {first} and {path} could be the {split} split; merge them, or exclude one")
        classes = {name for name, _ in self._folders(splits["train"])}
        for name, path in folders:
            if name.lower() in _SPLITS:
                continue
            if classes & {inner for inner, _ in self._folders(path)}:
                raise InputError(
                    f"{path} has class folders but is not train, val or test; merge it into one of those, "
                    f"or add exclude: ['{name}'] to the recipe's dataset"
                )
            log.info("Ignoring %s, which is not train, val or test.", path)
        return splits

    def splits(self) -> dict[str, Files]:
        """The files of `train` and, if they have folders of their own, of `val` and `test`."""
        folders = self._split_folders() or {"train": self._root}
        found = {split: self.classes(folder) for split, folder in folders.items()}
        for split, files in found.items():
            clutter.refuse_by_product_classes({name: list(images) for name, images in files.items()})
            for images in files.values():
                clutter.refuse_by_products(images)
            if split == "train" and len(files) < 2:
                raise InputError(f"{self._root} needs at least two class folders with images; it has {len(files)}")
            if not files:
                raise InputError(
                    f"{folders[split]} has no class folders; to split the labelled images, point at {folders['train']}"
                )
            if strangers := sorted(files.keys() - found["train"].keys()):
                raise InputError(f"{folders[split] / strangers[0]} is a class that {folders['train']} does not have")
        if "val" in found and "test" not in found:  # as in ImageNet, whose test labels are not public
            found["test"] = found.pop("val")
        return found
