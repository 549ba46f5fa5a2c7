"""Saving a pack into its runs' folders, and finding the latest step from which all of them can resume."""

import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from cdrop_cli.engine.pack import Pack
from cdrop_cli.store.checkpoints import checkpoints, read_checkpoint, remove_checkpoints, write_checkpoint
from cdrop_cli.store.documents import Damaged


class Saver:
    def __init__(self, folders: Mapping[int, Path], pack: Pack) -> None:
        """`folders` is by row of the pack. A cluster's worker that does not see them saves nothing."""
        self._folders = folders if all(folder.is_dir() for folder in folders.values()) else {}
        self._pack, self._note = pack, pack.notes.append
        self._began: float | None = None
        self._seconds_before = 0.0
        self.saved_step = 0

    def start_clock(self) -> None:
        self._began = self._began or time.monotonic()

    @property
    def seconds(self) -> float:
        """Time spent training this pack, before a resumption too."""
        return self._seconds_before + (time.monotonic() - self._began if self._began else 0)

    def save(self, step: int) -> bool:
        if not self._folders or step == self.saved_step:
            return False
        try:
            for row, folder in self._folders.items():
                arrays = {name: tensor.cpu().contiguous().numpy() for name, tensor in self._pack.of_run(row).items()}
                write_checkpoint(folder, step, arrays | {"seconds": np.array(self.seconds)})
        except OSError as error:
            self._note(f"A checkpoint could not be saved ({error.strerror}); the one before it, if any, is kept.")
            for folder in self._folders.values():
                if half_done := checkpoints(folder).get(step):
                    half_done.unlink(missing_ok=True)
            return False
        # Only now that every run has the new one may the one before last go.
        for folder in self._folders.values():
            remove_checkpoints(folder, but=(self.saved_step, step))
        self.saved_step = step
        return True

    def restore(self) -> int:
        """Load the latest checkpoint that is whole for every run. Returns its step, or 0."""
        found = {row: checkpoints(folder) for row, folder in self._folders.items()}
        for step in sorted(set.intersection(*map(set, found.values())) if found else (), reverse=True):
            try:
                stored = {row: read_checkpoint(paths[step]) for row, paths in found.items()}
            except Damaged as error:
                self._note(f"{error}; going back to the checkpoint before it, or to the start.")
                continue
            if any(self._pack.of_run(row).keys() - arrays.keys() for row, arrays in stored.items()):
                self._note("The checkpoint lacks the best weights or scores so far, so these runs start again.")
                break
            for row, arrays in stored.items():
                for name, tensor in self._pack.of_run(row).items():
                    tensor.copy_(torch.tensor(arrays[name]))
            self._seconds_before = max(float(arrays["seconds"]) for arrays in stored.values())
            self.saved_step = step
            break
        return self.saved_step
