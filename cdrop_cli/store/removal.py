"""Deleting a study or a run. Only files that cdrop wrote are deleted, each by its name, and no link is followed."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cdrop_cli.base.atomic import UNFINISHED
from cdrop_cli.base.errors import InputError
from cdrop_cli.store.documents import write_document
from cdrop_cli.store.folder import ROLES
from cdrop_cli.store.records import Roles
from cdrop_cli.store.searches import JOURNAL
from cdrop_cli.store.studies import LOCK, FoundRun, Study, find_studies, no_claims, runs_in, study_name


@dataclass(frozen=True)
class Removal:
    name: str
    """Of the study, or the folder of the one run."""
    out: Path
    doomed: Sequence[FoundRun]
    studies: Sequence[Study]
    """Those that lose runs. A command that trains one of them may have those runs in its queue."""
    shared: Sequence[FoundRun] = ()
    """Another study has them too, so they lose only their roles in this one."""
    searches: Sequence[Path] = ()
    search_runs: Sequence[FoundRun] = ()
    linked: Sequence[Path] = ()
    """What belongs to the study, but lies behind a link, and so stays."""

    def extent(self) -> list[list[Path]]:
        return [[run.path for run in self.doomed], [run.path for run in self.shared], list(self.searches)]


def _is_behind_link(path: Path, out: Path) -> bool:
    return path.resolve() != out.resolve() / path.relative_to(out)


def _of_study(study: Study, out: Path) -> Removal:
    searches = [search.path for search in study.searches]
    linked = [path for path in (*(run.path for run in study.runs), *searches) if _is_behind_link(path, out)]
    runs = [run for run in study.runs if not _is_behind_link(run.path, out)]
    return Removal(
        study.name,
        out,
        doomed=[run for run in runs if len(run.recipes) <= 1],
        studies=[study],
        shared=[run for run in runs if len(run.recipes) > 1],
        searches=[path for path in searches if path not in linked],
        search_runs=[run for run in study.search_runs if not _is_behind_link(run.path, out)],
        linked=linked,
    )


def _of_run(path: Path) -> Removal:
    if path.is_symlink():
        raise InputError(f"{path} is a link; to delete the run behind it, name {path.resolve()}")
    (run,) = runs_in(path.resolve(), depth=0)
    studies = [study for name, study in find_studies(run.path.parent).items() if name in run.recipes]
    return Removal(str(path), run.path.parent, [run], studies or [Study(path.name, [run])])


def _find(given: str, out: Path) -> Removal:
    for path in (Path(given).expanduser(), out / given):
        if given and path.is_dir() and runs_in(path, depth=0):
            return _of_run(path)
    studies = find_studies(out)
    return _of_study(studies[study_name(given, studies, out, "--out")], out)


def _refuse_if_running(removal: Removal) -> None:
    for study in removal.studies:
        if study.is_running():
            raise InputError(f"another command is training {study.name}; stop it or let it finish, and try again")


def plan_removal(given: str, out: Path) -> Removal:
    """For a run's folder or its name in `out`, or for a recipe's name or file. It changes nothing."""
    removal = _find(given, out)
    for run in (*removal.doomed, *removal.shared, *removal.search_runs):
        if run.is_newer:
            raise InputError(f"{run.path} comes from a later release; upgrade cdrop to remove it")
    if not (removal.doomed or removal.shared or removal.searches):
        raise InputError(f"all of {removal.name} lies behind links, such as {removal.linked[0]}; give its own --out")
    with no_claims(removal.out):
        _refuse_if_running(removal)
    return removal


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _delete_runs(runs: Iterable[FoundRun]) -> None:
    for run in runs:
        for file in run.files():
            file.unlink()
        _remove_if_empty(run.path)


def _delete_search(search: Path) -> None:
    """What is left of it once its runs are gone."""
    for parent, _, _ in os.walk(search, topdown=False):  # which follows no link
        folder = Path(parent)
        for file in (folder / LOCK, *folder.glob(UNFINISHED), *([folder / JOURNAL] if folder == search else [])):
            file.unlink(missing_ok=True)
        _remove_if_empty(folder)
    _remove_if_empty(search.parent)


def carry_out(agreed: Removal, given: str, out: Path) -> list[Path]:
    """Returns the folders that stay because they hold other files."""
    with no_claims(agreed.out):
        removal = _find(given, out)  # again, because a command may have begun while the user was being asked
        _refuse_if_running(removal)
        if removal.extent() != agreed.extent():
            raise InputError(f"{removal.name} has changed meanwhile, so nothing was removed; try again")
        for run in removal.shared:
            write_document(run.path / ROLES, Roles(roles=[role for role in run.roles if role.recipe != removal.name]))
        _delete_runs([*removal.search_runs, *removal.doomed])
        for search in removal.searches:
            _delete_search(search)
    return [folder for folder in (*(run.path for run in removal.doomed), *removal.searches) if folder.exists()]
