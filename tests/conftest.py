import json
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from typer.testing import CliRunner

from cdrop_cli.cli import app

# Threads that spin while they wait make torch many times slower on a busy machine.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=150,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch):
    """Each test works in an empty folder, and no download leaves this machine."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CDROP_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("CDROP_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent.parent), prepend=os.pathsep)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for scheme in ("http", "https"):
        monkeypatch.setenv(f"{scheme}_proxy", "http://127.0.0.1:9")
    monkeypatch.delenv("COLUMNS", raising=False)


@pytest.fixture
def cdrop():
    """Run the command in this process, and check its exit status."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def tiny():
    """Write a recipe that trains in a blink. Keywords replace its sections."""

    def write(name="tiny", **sections):
        recipe = {
            "dataset": {"name": "digits", "train_size": 300, "test_size": 200},
            "model": {"name": "mlp", "depth": 1, "width": 16},
            "optimizer": {"lr": 0.01},
            "train": {"steps": 20, "batch_size": 32, "eval_every": 10, "precision": "fp32"},
            "sweep": {"seeds": 2},
        }
        (path := Path(f"{name}.yaml")).write_text(json.dumps(recipe | sections))
        return path

    return write
