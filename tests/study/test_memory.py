from pathlib import Path

import numpy as np
import pytest

from cdrop_cli.api import plan_sweep
from cdrop_cli.engine.machine import Machine
from cdrop_cli.study.memory import data_bytes
from cdrop_cli.study.packing import plan_packs


def table():
    rows = (f"{row % 7 / 3},town {row % 49},{'ab'[row % 2]}" for row in range(600))
    Path("rows.csv").write_text("\n".join(["size,town,kind", *rows]))
    return {"name": "table", "path": "rows.csv", "target": "kind"}


def vectors():
    np.savez("rows.npz", x=np.random.default_rng(0).normal(size=(300, 7)), y=np.arange(300) % 2)
    return {"name": "npz", "path": "rows.npz"}


@pytest.mark.parametrize("dataset", [table, vectors, lambda: "digits"])
def test_data_count_at_the_size_they_are_stored_in(tiny, dataset):
    planned = plan_sweep([tiny(dataset=dataset())], device="cpu")
    _, splits = planned.crew.environment.materials(run := planned.runs[0])
    assert data_bytes(run.data) == 2 * sum(part.inputs.nbytes for part in (splits.train, splits.val, splits.test))


def test_a_pack_leaves_room_for_its_data(tiny):
    runs = plan_sweep([tiny()], device="cpu").runs
    room = 4 * runs[0].memory

    def largest(memory):
        machine = Machine("cpu", ("cpu",), memory, False, remote=True)
        return max(len(pack.runs) for pack in plan_packs(runs, {run.id for run in runs}, {}, machine))

    assert (largest(room), largest(room + data_bytes(runs[0].data))) == (1, 2)
