"""Short fp32 runs as release 0.1.0 trained them.

Stored runs are reused by their identity. So if these curves move, `REVISION` must rise and they must be pinned again,
and if these identities move, every user's finished runs are trained again.
"""

import json
from pathlib import Path

import pytest

from cdrop_cli import run_sweep

PINNED = json.loads(Path(__file__).with_name("pinned.json").read_text())
# Processors round sums differently: losses agree to a part in 10,000, and accuracies to one image.
TOLERANCES = {"loss": {"rel": 1e-4}, "val_loss": {"rel": 1e-4}, "test": {"abs": 0.21}, "val": {"abs": 1.01}}


@pytest.mark.parametrize("network", PINNED)
def test_an_identity_still_stands_for_the_same_curves(network):
    runs = run_sweep(PINNED[network]["recipe"], device="cpu")
    assert [run["schedule"] for run in runs] == list(PINNED[network]["runs"])
    for run in runs:
        record, pinned = (
            json.loads(Path(run["folder"], "run.json").read_text()),
            PINNED[network]["runs"][run["schedule"]],
        )
        assert record["id"] == pinned["id"]
        for series, tolerance in TOLERANCES.items():
            assert record["result"]["curves"][series] == pytest.approx(pinned[series], **tolerance), series
