"""What an output folder holds, by study: the runs and searches of one recipe."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from cdrop_cli.base.atomic import UNFINISHED
from cdrop_cli.base.errors import InputError, unknown
from cdrop_cli.base.options import normal_name
from cdrop_cli.store.checkpoints import checkpoints
from cdrop_cli.store.documents import Damaged, NewerFormat
from cdrop_cli.store.folder import RECORD, ROLES, SCORES, WEIGHTS, RunFolder, find_runs, store_lock
from cdrop_cli.store.records import TRACEBACK, Record, Role
from cdrop_cli.store.searches import StoredSearch, find_searches

LOCK = ".lock"
STATES = ("newer format", "unfinished", "failed", "damaged", "done", "diverged")
"""A study is in the first of these that one of its runs is in."""
_RECIPE_SUFFIXES = (".yaml", ".yml")
_IDENTITY = re.compile(r"[0-9a-f]{16}(-2)?")


@dataclass(frozen=True)
class FoundRun:
    """A run folder, with as much as can be read of it."""

    folder: RunFolder
    record: Record | None
    roles: Sequence[Role]
    is_newer: bool
    """A later release wrote it."""

    @classmethod
    def read(cls, folder: RunFolder) -> "FoundRun":
        record, roles = None, []
        try:
            with suppress(Damaged):
                roles = folder.roles()
            with suppress(Damaged):
                record = folder.record()
        except NewerFormat:
            return cls(folder, None, roles, is_newer=True)
        return cls(folder, record, roles, is_newer=False)

    @property
    def path(self) -> Path:
        return self.folder.path

    @property
    def is_ours(self) -> bool:
        """Other tools write a `run.json` too."""
        return bool(self.record or self.roles or _IDENTITY.fullmatch(self.path.name))

    @property
    def recipes(self) -> set[str]:
        return {role.recipe for role in self.roles}

    @property
    def status(self) -> str:
        if self.is_newer:
            return "newer format"
        if self.record is None or not self.roles:
            return "damaged"
        try:
            self.folder.check_scores(self.record)
        except Damaged:
            return "damaged"
        return "unfinished" if self.record.result.status == "partial" else self.record.result.status

    @property
    def has_weights(self) -> bool:
        return bool(self.record and self.record.result.weights) and (self.path / WEIGHTS).exists()

    def files(self) -> list[Path]:
        """Those that cdrop wrote. The roles come last, so a removal that is cut short can be repeated."""
        named = [self.path / name for name in (RECORD, SCORES, WEIGHTS, TRACEBACK, LOCK)]
        files = [*named, *checkpoints(self.path).values(), *self.path.glob(UNFINISHED), self.path / ROLES]
        return [file for file in files if file.is_symlink() or file.is_file()]


def _may_be_locked(folder: Path) -> bool:
    """Trying a lock creates its file, which looking at a folder must not do."""
    lock = folder / LOCK
    return not lock.is_symlink() and os.access(lock, os.W_OK)


def _is_held(folder: Path) -> bool:
    if not _may_be_locked(folder):
        return False
    with RunFolder(folder).held() as ours:
        return not ours


def no_claims(out: Path) -> AbstractContextManager[object]:
    """While it is entered, no sweep enters or claims a run in `out`."""
    return store_lock(out) if _may_be_locked(out) else nullcontext()


def runs_in(folder: Path, depth: int = 1) -> list[FoundRun]:
    return [run for run in map(FoundRun.read, find_runs(folder, depth)) if run.is_ours]


def size_of(runs: Iterable[FoundRun]) -> int:
    size = 0
    for run in runs:
        for file in run.files():
            with suppress(FileNotFoundError):  # a sweep replaces its checkpoints as it goes
                size += file.lstat().st_size
    return size


@dataclass
class Study:
    name: str
    """Its recipe's. A run or a search that no longer says which that is goes by its folder."""
    runs: list[FoundRun] = field(default_factory=list)
    searches: list[StoredSearch] = field(default_factory=list)
    search_runs: list[FoundRun] = field(default_factory=list)

    @property
    def all_runs(self) -> list[FoundRun]:
        return [*self.runs, *self.search_runs]

    @cached_property
    def statuses(self) -> Counter[str]:
        """Without its searches' runs, most of which are not meant to finish."""
        return Counter(run.status for run in self.runs)

    def is_running(self) -> bool:
        """Ask under `no_claims`, or a sweep may find a run taken by the question. `tune` holds its search's folder."""
        return any(_is_held(each.path) for each in self.searches) or any(_is_held(run.path) for run in self.all_runs)

    def state(self, out: Path) -> str:
        with no_claims(out):
            if self.is_running():
                return "running"
        searched = ("done" if each.finished else "unfinished" if each.recipe else "damaged" for each in self.searches)
        return min([*self.statuses, *searched], key=STATES.index)

    @property
    def last_used(self) -> float:
        """When a command last asked for one of its runs, in seconds since 1970."""
        asked = [role.order[0] / 1e9 for run in self.all_runs for role in run.roles if role.recipe == self.name]
        folders = [*(run.path for run in self.runs), *(search.path for search in self.searches)]
        return max(asked or [folder.stat().st_mtime for folder in folders])


def find_studies(out: Path) -> dict[str, Study]:
    """By name. Like a sweep, it looks only at the runs that lie directly in `out`."""
    if not out.is_dir():
        return {}
    studies: dict[str, Study] = {}
    for run in runs_in(out):
        for name in run.recipes or [run.path.name]:
            studies.setdefault(name, Study(name)).runs.append(run)
    for search in find_searches(out):
        name = search.recipe or search.path.relative_to(out).as_posix()
        study = studies.setdefault(name, Study(name))
        study.searches.append(search)
        study.search_runs += runs_in(search.path, depth=3)
    return studies


def study_name(given: str, names: Collection[str], out: Path, option: str) -> str:
    """The study that a user means by a recipe's name or by its file. `option` is the one that gave `out`."""
    path = Path(given)
    is_file = path.expanduser().is_file() or path.suffix.lower() in _RECIPE_SUFFIXES
    typed = path.stem if is_file else path.as_posix()
    for name in (given, typed, normal_name(typed)):
        if name in names:
            return name
    shown = typed if path.suffix.lower() in _RECIPE_SUFFIXES else given
    raise InputError(f"{unknown('study', shown, names)} (looked in {out}; {option} names another folder)")
