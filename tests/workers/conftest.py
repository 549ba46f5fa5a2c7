import pytest

from cdrop_cli import run_sweep
from tests.workers.processes import LONG, results


@pytest.fixture(scope="package")
def _unbroken_results():
    return {}


@pytest.fixture
def unbroken(tiny, _unbroken_results):
    """The results of the long recipe when nothing goes wrong. It is trained once."""
    if not _unbroken_results:
        run_sweep(tiny(**LONG), out="unbroken", keep_weights=True, device="cpu")
        _unbroken_results.update(results("unbroken"))
    return _unbroken_results
