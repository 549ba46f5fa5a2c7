"""Following a function while it trains: its progress, its curves, and whether it really uses its schedule."""

import threading
import time
from collections import Counter, defaultdict
from math import isfinite

import numpy as np
from safetensors.torch import save
from torch import Tensor
from torch.optim import Optimizer

from cdrop_cli.dropout.scheduler import Assignment, DropoutScheduler
from cdrop_cli.dropout.schedules import strength_at
from cdrop_cli.store.records import Course, sampled
from cdrop_cli.workers.job import PROGRESS_SECONDS, Evaluation, Event, Link

_LIVE = ("loss", "val", "val_loss", "test")
_MOST_POINTS = 100_000
"""Of one curve, and of a schedule's table."""


class Interrupted(BaseException):
    """Ends a function when its sweep is stopped. Not an `Exception`, which the function might catch."""


class Follower:
    def __init__(self, run_id: str, pack_id: str, link: Link, live_curves: bool) -> None:
        self._run_id, self._pack_id, self._link, self._live_curves = run_id, pack_id, link, live_curves
        self._thread = threading.get_ident()
        self._scheduler: DropoutScheduler | None = None
        self._parameters: set[int] = set()
        self._updates: Counter[int] = Counter()
        """Of the scheduled model, by optimizer."""
        self._updates_in_eval_mode = self._other_updates = 0
        self._latest: dict[str, float] = {}
        self._unsent: list[Evaluation] = []
        self._next_report = 0.0
        self._logged_step = 0
        self.logged: dict[str, dict[int, float]] = defaultdict(dict)
        self.was_stopped = False

    @property
    def steps(self) -> int:
        """By its scheduler's count, or else by its log's. A callback sets each step before it, and checks it after."""
        if (scheduler := self._scheduler) is None:
            return self._logged_step
        return scheduler.step_count + 1 if scheduler.checks > scheduler.step_count else scheduler.step_count

    def on_schedule(self, scheduler: DropoutScheduler) -> None:
        """A function may make several schedulers. The last one counts."""
        if scheduler is not self._scheduler:
            self._scheduler, self._updates = scheduler, Counter()
            self._updates_in_eval_mode = self._other_updates = 0
            self._parameters = set(map(id, scheduler.model.parameters()))
        self._attend()

    def on_update(self, optimizer: Optimizer, *_: object) -> None:
        """After a step of any optimizer in this process."""
        if threading.get_ident() != self._thread:
            return
        held = (parameter for group in optimizer.param_groups for parameter in group["params"])
        if self._scheduler and any(id(parameter) in self._parameters for parameter in held):
            self._updates[id(optimizer)] += 1
            if not any(module.training for module in self._scheduler.model.modules()):
                self._updates_in_eval_mode += 1
        else:
            self._other_updates += 1
        self._attend()

    def on_log(self, step: int, values: dict[str, float]) -> None:
        finite = {name: value for name, value in values.items() if isfinite(value)}
        for name, value in finite.items():
            if len(self.logged[name]) < _MOST_POINTS:
                self.logged[name][step] = value
        self._latest |= finite
        self._logged_step = step
        if self._live_curves:
            loss, val, val_loss, test = map(finite.get, _LIVE)
            self._unsent.append((self._run_id, step, loss, val, val_loss, test))
        self._attend()

    def _attend(self) -> None:
        if time.monotonic() >= self._next_report:
            self.report()
            self.was_stopped = self.was_stopped or self._link.stopping()
        if self.was_stopped:
            raise Interrupted

    def report(self) -> None:
        self._next_report = time.monotonic() + PROGRESS_SECONDS
        latest = self._latest.get("loss"), self._latest.get("val")
        event = Event("progress", self._pack_id, self.steps, latest=latest)
        if scheduler := self._scheduler:
            event = event._replace(steps=scheduler.horizon.steps, retain=min(scheduler.retain.values(), default=None))
        self._link.send(event)
        if self._unsent:
            self._link.send(Event("evaluated", self._pack_id, self.steps, evaluations=self._unsent))
            self._unsent = []

    def _lapse(self, scheduler: DropoutScheduler, is_flat: bool, drops: bool) -> str | None:
        """Stopping early is the function's right. Counting steps in another unit than `total_steps` is a slip."""
        taken, total = self.steps, scheduler.horizon.steps
        updates = max(self._updates.values(), default=0)
        if self._other_updates and not updates and not scheduler.has_reached_a_site:
            return "the function trains another model than the one that it schedules"
        if drops and 2 * self._updates_in_eval_mode > self._updates.total():
            return "the function trains its model in eval mode, where nothing drops; call model.train()"
        if is_flat:
            return None
        if not taken:
            return "the function never calls its scheduler's step()"
        if 2 * taken < min(total, updates):
            return f"the function calls step() {taken:,} times in {updates:,} optimizer steps"
        if taken > 2 * total + 1:
            return f"the function calls step() {taken:,} times, but gives total_steps={total:,}"
        return None

    def course(self, assigned: Assignment) -> Course:
        """What became of the schedule, once the function has returned."""
        if (scheduler := self._scheduler) is None:
            return Course(lapse="the function never uses its schedule; call trial.scheduler(model, total_steps)")
        horizon = scheduler.horizon
        steps = np.linspace(0, horizon.steps - 1, min(horizon.steps, _MOST_POINTS)).astype(int)
        strength = np.array([strength_at(assigned.strength, assigned.name, step, horizon) for step in steps.tolist()])
        return Course(
            total_steps=horizon.steps,
            strengths=sampled(strength),
            mean_strength=float(strength.mean()),
            unscheduled=scheduler.not_covered,
            lapse=self._lapse(scheduler, strength.min() == strength.max(), assigned.drops),
        )

    def weights(self) -> bytes | None:
        """The scheduled model's, as they are now. Copies, because safetensors refuses tensors that share memory."""
        if self._scheduler is None:
            return None
        state = self._scheduler.model.state_dict().items()
        return save({name: each.to("cpu", copy=True).contiguous() for name, each in state if isinstance(each, Tensor)})
