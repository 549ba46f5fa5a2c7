"""Names of classes and files as text, and the groups that a pattern finds in them."""

import os
import re
import unicodedata
from collections.abc import Sequence

from cdrop_cli.base.errors import InputError

BY_FOLDER = "folder"
_EXAMPLE = r"such as 'patient\d+' or '^([^_]+)_'"


def as_text(name: str | bytes) -> str:
    """One spelling for a name, whether it was saved composed or decomposed, in UTF-8 or in Latin-1."""
    saved = os.fsencode(name)
    try:
        return unicodedata.normalize("NFC", saved.decode())
    except UnicodeDecodeError:
        return saved.decode("latin-1")


def check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"'{pattern:.60}' is not a regular expression ({error}); write one {_EXAMPLE}") from None
    return pattern


def _group_of(path: str, pattern: re.Pattern[str]) -> str:
    folders, _, name = path.rpartition("/")
    if pattern.pattern == BY_FOLDER:
        if not folders:
            raise InputError(f"dataset.group: {name} lies in its class folder, not in a folder of a group inside it")
        return folders.partition("/")[0]
    # A slash inside brackets, as in [^/]+, is about folders too.
    match = (None if "/" in pattern.pattern else pattern.search(name)) or pattern.search(path)
    group = match and "/".join(filter(None, match.groups() or [match[0]]))
    if not group:
        raise InputError(
            f"dataset.group: '{pattern.pattern}' finds no group in {path}; write a regular expression {_EXAMPLE}"
        )
    return group


def groups_in(paths: Sequence[str], pattern: str) -> list[str]:
    """The group of each of these paths, which start below their class folder."""
    compiled = re.compile(pattern, re.IGNORECASE)
    groups = [_group_of(path, compiled).casefold() for path in paths]
    if (count := len(set(groups))) in (1, len(groups)):
        outcome = "all files in one group" if count == 1 else "each file in a group of its own"
        raise InputError(
            f"dataset.group: '{pattern}' puts {outcome} ({paths[0]} is in '{groups[0]}'); "
            f"write a regular expression for what a group's names share, {_EXAMPLE}"
        )
    return groups
