"""Short, stable names for settings, arrays and source code."""

import hashlib
import json
import sys
from functools import cache
from pathlib import Path


def digest(*parts: object) -> str:
    """Hash `memoryview`s and bytes as they are, and anything else as JSON."""
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part if isinstance(part, bytes | memoryview) else json.dumps(part, sort_keys=True).encode())
    return hasher.hexdigest()[:16]


@cache
def source_digest(module: str) -> str:
    """Hash the Python source of the top-level package, or single file, that `module` belongs to."""
    top = sys.modules[module.partition(".")[0]]
    files = [file for folder in getattr(top, "__path__", []) for file in sorted(Path(folder).rglob("*.py"))]
    return digest(*(file.read_bytes().replace(b"\r\n", b"\n") for file in files or [Path(str(top.__file__))]))
