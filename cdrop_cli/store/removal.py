"""Deleting a study or a run. Only files that cdrop wrote are deleted, each by its name, and no link is followed."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from cdrop_cli.base.atomic import UNFINISHED
from cdrop_cli.base.errors import InputError
from cdrop_cli.store.documents import write_document
from cdrop_cli.store.folder import ROLES, store_lock
from cdrop_cli.store.records import Roles
from cdrop_cli.store.searches import JOURNAL, SEARCHES
from cdrop_cli.store.studies import LOCK, FoundRun, Study, any_training, find_studies, runs_in, study_name


@dataclass(frozen=True)
class Removal:
    name: str
    """Of the study, or the folder of the one run."""
    out: Path
    doomed: Sequence[FoundRun]
    neighbours: Sequence[FoundRun]
    """While a command trains one of these, it may have the doomed ones in its queue."""
    shared: Sequence[FoundRun] = ()
    """Another study has them too, so they lose only their roles in this one."""
    searches: Sequence[Path] = ()
    search_runs: Sequence[FoundRun] = ()
    linked: Sequence[Path] = ()
    """What belongs to the study, but lies behind a link, and so stays."""

    def extent(self) -> list[list[Path]]:
        return [[run.path for run in runs] for runs in (self.doomed, self.shared, self.search_runs)]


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
        neighbours=study.all_runs,
        shared=[run for run in runs if len(run.recipes) > 1],
        searches=[path for path in searches if path not in linked],
        search_runs=[run for run in study.search_runs if not _is_behind_link(run.path, out)],
        linked=linked,
    )


def _of_run(path: Path) -> Removal:
    if path.is_symlink():
        raise InputError(f"{path} is a link; to delete the run behind it, name {path.resolve()}")
    (run,) = runs_in(path.resolve(), depth=0)
    neighbours = [other for other in runs_in(run.path.parent) if other.recipes & run.recipes]
    return Removal(str(path), run.path.parent, [run], [run, *neighbours])


def _find(given: str, out: Path) -> Removal:
    for path in (Path(given).expanduser(), out / given):
        if given and path.is_dir() and runs_in(path, depth=0):
            return _of_run(path)
    studies = find_studies(out)
    return _of_study(studies[study_name(given, studies, out, "--out")], out)


def _being_trained(removal: Removal) -> InputError:
    return InputError(f"another command is training {removal.name}; stop it or let it finish, and try again")


def plan_removal(given: str, out: Path) -> Removal:
    """For a run's folder or its name in `out`, or for a recipe's name or file. It changes nothing."""
    removal = _find(given, out)
    for run in (*removal.doomed, *removal.shared, *removal.search_runs):
        if run.is_newer:
            raise InputError(f"{run.path} comes from a later release; upgrade cdrop to remove it")
    if not (removal.doomed or removal.shared or removal.searches):
        raise InputError(f"all of {removal.name} lies behind links, such as {removal.linked[0]}; give its own --out")
    if any_training(removal.neighbours):
        raise _being_trained(removal)
    return removal


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _delete_search(search: Path, runs: Sequence[FoundRun]) -> None:
    """Once its runs are gone."""
    inner = {folder for run in runs for folder in run.path.parents if search in folder.parents}
    for folder in (*sorted(inner, reverse=True), search):
        for file in (folder / LOCK, *folder.glob(UNFINISHED), folder / JOURNAL):
            file.unlink(missing_ok=True)
        _remove_if_empty(folder)


def carry_out(agreed: Removal, given: str, out: Path) -> list[Path]:
    """Returns the folders that stay because they hold other files."""
    with ExitStack() as locks:
        # No sweep enters or claims a run while these are held. One may have done so while the user was being asked.
        for folder in sorted({agreed.out, *(run.path.parent for run in agreed.search_runs)}):
            locks.enter_context(store_lock(folder))
        removal = _find(given, out)
        if any(run.is_held() for run in removal.neighbours):
            raise _being_trained(removal)
        if removal.extent() != agreed.extent():
            raise InputError(f"{removal.name} has changed meanwhile, so nothing was removed; try again")
        for run in removal.shared:
            write_document(run.path / ROLES, Roles(roles=[role for role in run.roles if role.recipe != removal.name]))
        for run in (*removal.doomed, *removal.search_runs):
            for file in run.files():
                file.unlink()
            _remove_if_empty(run.path)
    for search in removal.searches:
        _delete_search(search, removal.search_runs)
        _remove_if_empty(out / SEARCHES)
    return [folder for folder in (*(run.path for run in removal.doomed), *removal.searches) if folder.exists()]
