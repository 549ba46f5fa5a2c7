"""Where `cdrop tune` keeps its searches. The folder is hidden, so that reports do not take their runs for results."""

import json
from dataclasses import dataclass
from pathlib import Path

SEARCHES, JOURNAL = ".searches", "search.json"
TUNED = "-tuned"
"""What `tune` adds to a recipe's name to name its study."""
UNDER_WAY = "runs"
"""A search's folder for the runs of its current round, and for those that failed."""


@dataclass(frozen=True)
class StoredSearch:
    path: Path
    """It holds the journal and run folders."""
    recipe: str | None
    """None if the journal cannot be read."""
    finished: bool = False


def _read(folder: Path) -> StoredSearch:
    try:
        journal = json.loads((folder / JOURNAL).read_bytes())
        return StoredSearch(folder, str(journal["recipe"]), bool(journal["finished"]))
    except (OSError, ValueError, LookupError, TypeError):
        return StoredSearch(folder, None)


def find_searches(out: Path) -> list[StoredSearch]:
    return [_read(folder) for folder in sorted((out / SEARCHES).glob("*")) if folder.is_dir()]
