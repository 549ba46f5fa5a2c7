"""One run's folder."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from cdrop_cli.base.atomic import UNFINISHED, write_atomically
from cdrop_cli.base.digests import digest
from cdrop_cli.base.errors import InputError
from cdrop_cli.store.checkpoints import remove_checkpoints
from cdrop_cli.store.documents import Damaged, read_document, write_document
from cdrop_cli.store.migrations import record_from_format_1, roles_from_format_1
from cdrop_cli.store.records import Record, Role, Roles
from cdrop_cli.store.scores import ExampleScores

RECORD, ROLES, SCORES, WEIGHTS = "run.json", "roles.json", "scores.npz", "weights.safetensors"
# From Lustre without its `flock` option, NFS without its lock service, and others. Linux has no public name for 524.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, 524)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def exists(self) -> bool:
        return (self.path / RECORD).exists()

    def record(self) -> Record:
        return read_document(self.path / RECORD, Record, record_from_format_1)

    def roles(self) -> list[Role]:
        return read_document(self.path / ROLES, Roles, roles_from_format_1).roles

    def weights(self, record: Record) -> bytes:
        if record.result.weights is None or not (self.path / WEIGHTS).exists():
            raise InputError(f"{self.path} has no weights; `cdrop train` and `sweep --keep-weights` keep them")
        return self._checked(WEIGHTS, record.result.weights)

    def scores(self, record: Record) -> ExampleScores | None:
        """None for a run that has not finished, and for one of format 1."""
        if record.result.scores is None:
            return None
        return ExampleScores.from_bytes(self._checked(SCORES, record.result.scores))

    def check_scores(self, record: Record) -> None:
        """Raise `Damaged` as `scores` would, without unpacking them."""
        if record.result.scores is not None:
            self._checked(SCORES, record.result.scores)

    def _checked(self, name: str, checksum: str) -> bytes:
        try:
            content = (self.path / name).read_bytes()
        except OSError as error:
            raise Damaged(f"{self.path / name} cannot be read: {error.strerror}") from None
        if digest(content) != checksum:
            raise Damaged(f"{self.path / name} is damaged: it does not match its checksum")
        return content

    @contextmanager
    def held(self) -> Iterator[bool]:
        """Try for the right to write the record. The system takes it back from a process that dies."""
        try:
            lock = _acquired(self.path / ".lock", timeout=0)
        except Timeout:
            yield False
            return
        try:
            yield True
        finally:
            lock.release()

    def write(self, record: Record, weights: bytes | None = None, scores: ExampleScores | None = None) -> None:
        """The record goes last, so one that says `done` has all that it promises."""
        if weights is not None:
            write_atomically(self.path / WEIGHTS, weights)
            record.result.weights = digest(weights)
        if scores is not None:
            write_atomically(self.path / SCORES, content := scores.to_bytes())
            record.result.scores = digest(content)
        write_document(self.path / RECORD, record)

    def add_roles(self, roles: Sequence[Role]) -> None:
        """Call this under `store_lock`."""
        self.path.mkdir(exist_ok=True)
        kept: list[Role] = []
        with suppress(Damaged):
            kept = [old for old in self.roles() if not any(role.replaces(old) for role in roles)]
        write_document(self.path / ROLES, Roles(roles=[*kept, *roles]))

    def tidy(self) -> None:
        """Remove what a finished run no longer needs. Call this under `store_lock`, holding the run."""
        remove_checkpoints(self.path)
        for draft in self.path.glob(UNFINISHED):
            draft.unlink(missing_ok=True)


def _acquired(path: Path, timeout: float = -1) -> FileLock:
    lock = FileLock(path, timeout, fallback_to_soft=False)  # a soft lock would outlive a command that is killed
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        raise InputError(
            f"{path.parent} is on a file system without file locks (flock: {error.strerror}), so commands could "
            "overwrite each other's runs; choose another folder, or have it mounted with locks"
        ) from None
    return lock


@contextmanager
def store_lock(out: Path) -> Iterator[None]:
    """Held briefly while a command enters its runs in an output folder."""
    lock = _acquired(out / ".lock")
    try:
        yield
    finally:
        lock.release()


def find_runs(root: Path, depth: int = 3) -> Iterator[RunFolder]:
    """The run folders at or under `root`, whole or not."""
    if (root / RECORD).exists() or (root / ROLES).exists():
        yield RunFolder(root)
    elif depth:
        for child in sorted(root.iterdir()):
            if not child.name.startswith(".") and child.is_dir():
                yield from find_runs(child, depth - 1)
