"""Calling a user's function for one run."""

import copy
import multiprocessing
import time
import traceback
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from cdrop_cli.base.errors import describe
from cdrop_cli.dropout.scheduler import Assignment
from cdrop_cli.dropout.schedules import none
from cdrop_cli.engine.machine import device_name
from cdrop_cli.objectives.metrics import Curves
from cdrop_cli.registry.reads import noticing
from cdrop_cli.store.records import DataFacts, Result
from cdrop_cli.store.scores import ExampleScores
from cdrop_cli.study.functions import digests_of
from cdrop_cli.study.runs import Outcome, versions
from cdrop_cli.study.scratch import Scratch
from cdrop_cli.workers.job import Event, Job, Link
from cdrop_cli.workers.trials.following import Follower, Interrupted
from cdrop_cli.workers.trials.returned import Returned, read_returned
from cdrop_cli.workers.trials.trial import Trial


def _start_processes_as_a_script_would() -> None:
    """A worker process inherits the way in which it was started, and a `DataLoader` cannot start its own by loky's."""
    if multiprocessing.parent_process():
        multiprocessing.set_start_method(multiprocessing.get_all_start_methods()[0], force=True)


def run_trial(job: Job, device: torch.device, link: Link) -> dict[str, Outcome]:
    """Whatever the function raises or returns is this run's outcome, and no other's."""
    (plan,) = job.plans
    (run,) = plan.runs
    settings, follower = run.settings, Follower(run.id, plan.id, link, job.live_curves)
    assert settings.function
    _start_processes_as_a_script_would()
    with job.environment.around_function(run), register_optimizer_step_post_hook(follower.on_update):
        registry = job.environment.registry()
        name = registry.label(settings.schedule)
        schedule = registry.make("schedule", settings.schedule) if settings.drops else none()
        call = job.environment.function(run).call
        torch.manual_seed(run.seed)  # for GPUs too, which its file may have seeded on import
        assignment = Assignment(name, schedule, settings.retain, settings.drops, follower.on_schedule)
        trial = Trial(run.seed, copy.deepcopy(settings.function.options), device, assignment, follower.on_log)
        began, began_ns = time.monotonic(), time.time_ns()
        try:
            follower.report()
            with noticing() as reads:
                returned = read_returned(call(trial))
        except (Exception, SystemExit, Interrupted) as error:
            if follower.was_stopped or link.stopping():  # its data loader's processes may have got the signal too
                return {run.id: Outcome(Result())}
            failure = Result(status="failed", steps=follower.steps, error=describe(error))
            return {run.id: Outcome(failure, traceback=traceback.format_exc())}
        torch_seed = torch.initial_seed()
    follower.report()
    result = Result(
        steps=follower.steps,
        seconds=round(time.monotonic() - began, 2),
        device=device_name(device),
        versions=versions(),
        torch_seed=torch_seed,
        reads=digests_of(reads.files, began_ns),
        logged=follower.logged,
        course=follower.course(assignment),
    )
    if result.course and result.course.lapse:
        link.send(Event("note", plan.id, text=f"There will be no verdict on {name}: {result.course.lapse}."))
    if settings.dataset.blind and returned.val is not None:
        returned = Returned(returned.val, returned.val)
    outcome = _outcome(result, run.data, returned, follower.weights() if job.keep_weights else None)
    return {run.id: replace(outcome, scratch=Scratch.among(reads.files, began_ns))}


def _outcome(result: Result, unseen: DataFacts, returned: Returned, weights: bytes | None) -> Outcome:
    if split := returned.not_finite:
        result.status, result.error = "diverged", f"the function's {split} score is not finite"
        return Outcome(result)
    test, val = returned.test, returned.val
    result.status = "done"
    result.curves = Curves(step=[result.steps], test=[fmean(test)], val=[] if val is None else [fmean(val)])
    score = unseen.score.model_copy(update={"grain": returned.grain})
    data = unseen.model_copy(update={"score": score, "val": 0 if val is None else len(val), "test": len(test)})
    scores = ExampleScores(np.arange(len(test), dtype=np.int32), test.astype(np.float32)) if len(test) > 1 else None
    return Outcome(result, scores, weights, data)
