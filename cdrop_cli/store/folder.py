"""One run's folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from cdrop_cli.atomic import UNFINISHED, write_atomically
from cdrop_cli.digests import digest
from cdrop_cli.errors import InputError
from cdrop_cli.store.checkpoints import remove_checkpoints
from cdrop_cli.store.documents import Damaged, read_document, write_document
from cdrop_cli.store.records import Record, Role, Roles

RECORD, ROLES, WEIGHTS = "run.json", "roles.json", "weights.safetensors"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def exists(self) -> bool:
        return (self.path / RECORD).exists()

    def record(self) -> Record:
        return read_document(self.path / RECORD, Record)

    def roles(self) -> list[Role]:
        return read_document(self.path / ROLES, Roles).roles

    def weights(self, record: Record) -> bytes:
        if record.result.weights is None or not (self.path / WEIGHTS).exists():
            raise InputError(f"{self.path} has no weights; `cdrop train` and `sweep --keep-weights` keep them")
        content = (self.path / WEIGHTS).read_bytes()
        if digest(content) != record.result.weights:
            raise Damaged(f"{self.path / WEIGHTS} is damaged: it does not match its checksum")
        return content

    @contextmanager
    def held(self) -> Iterator[bool]:
        """Try for the right to write the record. The system takes it back from a process that dies."""
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            yield False
            return
        try:
            yield True
        finally:
            lock.release()

    def write(self, record: Record, weights: bytes | None = None) -> None:
        """The record goes last, so one that says `done` has all that it promises."""
        if weights is not None:
            write_atomically(self.path / WEIGHTS, weights)
            record.result.weights = digest(weights)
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


def store_lock(out: Path) -> FileLock:
    """Held briefly while a command enters its runs in an output folder."""
    return FileLock(out / ".lock")


def find_runs(root: Path, depth: int = 3) -> Iterator[RunFolder]:
    """The run folders at or under `root`, whole or not."""
    if (root / RECORD).exists() or (root / ROLES).exists():
        yield RunFolder(root)
    elif depth:
        for child in sorted(root.iterdir()):
            if not child.name.startswith(".") and child.is_dir():
                yield from find_runs(child, depth - 1)
