"""Fetching a standard data set with torchvision, so that only a whole copy ever appears in the data folder."""

import contextlib
import logging
import socket
import sys
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock

from cdrop_cli.base.errors import InputError, describe

TIMEOUT_SECONDS = 30.0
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

    def missing(self, folder: Path) -> list[str]:
        return [name for name in self.needs if not ((folder / name).exists() or (folder / f"{name}.gz").exists())]

    def paths(self, folder: Path) -> list[Path]:
        """Where each of `needs` is, after downloading what is not there."""
        if self.missing(folder):
            try:
                folder.mkdir(parents=True, exist_ok=True)
                with FileLock(folder / f".{self.loader}.lock"):
                    if self.missing(folder):  # unless the process that held the lock has fetched it
                        self._fetch(folder)
            except Exception as error:
                wanted = ", ".join(self.missing(folder))
                raise InputError(
                    f"{self.loader} is not in {folder} and could not be downloaded ({describe(error)}). "
                    f"Fetch it from {self.url} and unpack it so that the folder has {wanted}"
                ) from error
        return [folder / name if (folder / name).exists() else folder / f"{name}.gz" for name in self.needs]

    def _fetch(self, folder: Path) -> None:
        import torchvision

        log.info("Downloading %s to %s", self.loader, folder)
        before = socket.getdefaulttimeout()
        socket.setdefaulttimeout(TIMEOUT_SECONDS)  # torchvision would wait for ever
        try:
            with TemporaryDirectory(dir=folder, prefix=".download-") as draft, contextlib.redirect_stdout(sys.stderr):
                for arguments in self.calls:
                    getattr(torchvision.datasets, self.loader)(draft, download=True, **arguments)
                for name in self.missing(folder):
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    (Path(draft) / name).rename(folder / name)
        finally:
            socket.setdefaulttimeout(before)
