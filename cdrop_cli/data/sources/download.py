"""Fetching a standard data set with torchvision, so that only a whole copy ever appears in the data folder."""

import contextlib
import logging
import shutil
import socket
import sys
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock

from cdrop_cli.base.errors import InputError

TIMEOUT_SECONDS = 30.0
_DRAFT, _LOCK = ".download-", ".download.lock"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Download:
    loader: str
    """The class in `torchvision.datasets`."""
    url: str
    """Where a person can fetch it by hand."""
    needs: tuple[str, ...]
    """The files or folders that cdrop reads, under the data folder. A file may also be there as `.gz`."""
    calls: tuple[dict[str, Any], ...] = field(default_factory=lambda: ({},))
    """The loader's arguments: one call for all of `needs`, or one for each."""

    def missing(self, folder: Path) -> list[str]:
        return [name for name in self.needs if not ((folder / name).exists() or (folder / f"{name}.gz").exists())]

    def paths(self, folder: Path) -> list[Path]:
        """Where each of `needs` is, after downloading what is not there."""
        if self.missing(folder):
            try:
                folder.mkdir(parents=True, exist_ok=True)
                with FileLock(folder / _LOCK, fallback_to_soft=False):
                    _remove_drafts(folder)
                    if self.missing(folder):  # unless the process that held the lock has fetched it
                        self._fetch(folder)
            except Exception as error:
                wanted = ", ".join(self.missing(folder))
                raise InputError(
                    f"{self.loader} is not in {folder} and could not be downloaded ({_cause(error)}). "
                    f"Fetch it from {self.url} and unpack it so that the folder has {wanted}"
                ) from error
        elif any(folder.glob(f"{_DRAFT}*")):
            # The folder may be read-only, or the draft that of a download which is under way.
            with contextlib.suppress(OSError), FileLock(folder / _LOCK, timeout=0, fallback_to_soft=False):
                _remove_drafts(folder)
        return [folder / name if (folder / name).exists() else folder / f"{name}.gz" for name in self.needs]

    def _missing_by_call(self, folder: Path) -> list[tuple[dict[str, Any], list[str]]]:
        missing = self.missing(folder)
        if len(self.calls) == 1:
            return [(self.calls[0], missing)]
        return [(call, [name]) for call, name in zip(self.calls, self.needs, strict=True) if name in missing]

    def _fetch(self, folder: Path) -> None:
        import torchvision

        log.info("Downloading %s to %s", self.loader, folder)
        before = socket.getdefaulttimeout()
        socket.setdefaulttimeout(TIMEOUT_SECONDS)  # torchvision would wait for ever
        try:
            with TemporaryDirectory(dir=folder, prefix=_DRAFT) as draft, contextlib.redirect_stdout(sys.stderr):
                for arguments, names in self._missing_by_call(folder):
                    getattr(torchvision.datasets, self.loader)(draft, download=True, **arguments)
                    for name in names:  # at once, so that a later failure does not cost these
                        (folder / name).parent.mkdir(parents=True, exist_ok=True)
                        (Path(draft) / name).rename(folder / name)
        finally:
            socket.setdefaulttimeout(before)


def _remove_drafts(folder: Path) -> None:
    """Those that a killed process left. Call this holding the lock."""
    for draft in folder.glob(f"{_DRAFT}*"):
        shutil.rmtree(draft, ignore_errors=True)


def _cause(error: Exception) -> str:
    """All of the message: torchvision gives each mirror's answer after the first line."""
    return f"{type(error).__name__}: {error}".strip().removesuffix(":")
