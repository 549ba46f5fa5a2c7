from types import SimpleNamespace

import pytest

from cdrop_cli.api import plan_sweep
from cdrop_cli.study.packing import plan_packs
from cdrop_cli.workers.job import Job, train_job


@pytest.mark.parametrize("live_curves", [False, True])
def test_a_job_sends_each_evaluation_once_and_only_if_asked(tiny, tmp_path, live_curves):
    sweep = plan_sweep([tiny()], {"sweep.schedules": ["constant"], "dataset.val_size": 50}, device="cpu")
    wanted, events = {run.id for run in sweep.runs}, []
    plans = plan_packs(sweep.runs, wanted, {}, sweep.machine)
    job = Job(plans, wanted, sweep.crew.environment, tmp_path, False, live_curves=live_curves)
    outcomes = train_job(job, "cpu", SimpleNamespace(send=events.append, stopping=bool))

    stored = [
        (run_id, *point)
        for run_id, curves in ((run_id, outcome.result.curves) for run_id, outcome in outcomes.items())
        for point in zip(curves.step, curves.loss, curves.val, curves.val_loss, curves.test, strict=True)
    ]
    assert len(stored) == 4
    assert sorted(point for event in events for point in event.evaluations) == (sorted(stored) if live_curves else [])
