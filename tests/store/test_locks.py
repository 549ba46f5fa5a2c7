import errno
import os
from pathlib import Path

import pytest

fcntl = pytest.importorskip("fcntl")


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_folder_without_flock_is_refused_before_any_run_is_entered(cdrop, tiny, monkeypatch, code):
    def flock(descriptor, operation):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    line = cdrop("sweep", tiny(), status=2).stderr.splitlines()[-1]
    assert line.startswith("error: runs is on a file system without file locks") and os.strerror(code) in line
    assert not list(Path("runs").glob("[!.]*"))
