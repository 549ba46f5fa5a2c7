"""Short, stable names for settings, arrays, files and source code."""

import hashlib
import json
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import ModuleType


def digest(*parts: object) -> str:
    """Hash `memoryview`s and bytes as they are, and anything else as JSON."""
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part if isinstance(part, bytes | memoryview) else json.dumps(part, sort_keys=True).encode())
    return hasher.hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def text_digest(files: Iterable[Path]) -> str:
    """The same whichever line ends a checkout gave them."""
    return digest(*(file.read_bytes().replace(b"\r\n", b"\n") for file in files))


def source_files(module: ModuleType) -> list[Path]:
    """All of a package's, or a plain module's one."""
    files = [file for folder in getattr(module, "__path__", []) for file in sorted(Path(folder).rglob("*.py"))]
    return files or [Path(str(module.__file__))]


@cache
def source_digest(package: str) -> str:
    return text_digest(source_files(sys.modules[package]))
