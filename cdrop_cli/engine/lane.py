"""A lane: what one forward pass computes. That is every run of a stacked pack, or one run of an unstacked one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from cdrop_cli.data.prepare import Splits
from cdrop_cli.engine.batches import Batches, Split
from cdrop_cli.engine.forward import Forward
from cdrop_cli.engine.fused import FusedUpdate
from cdrop_cli.engine.history import History
from cdrop_cli.engine.internals import fused_kernels
from cdrop_cli.engine.masks import Masks
from cdrop_cli.engine.optimizers import Optimizers, Slot, update
from cdrop_cli.engine.randomness import Seeds
from cdrop_cli.engine.spec import WINDOW, Member, Training
from cdrop_cli.engine.step import Sources, State, Step, measure
from cdrop_cli.engine.survey import Survey
from cdrop_cli.engine.weights import Weights


@dataclass(frozen=True)
class Routine:
    """One way of running a lane's step and its evaluation."""

    step: Callable[[], None]
    evaluate: Callable[[], None]
    captured: bool = False
    compiled: bool = False


class Lane:
    def __init__(
        self, members: Sequence[Member], data: Splits, training: Training, batches: Batches, survey: Survey, chunk: int
    ) -> None:
        """`chunk` is the most examples to evaluate at once."""
        self.members, self.training, self.needs_host = members, training, survey.needs_host
        self.stacked = len(members) > 1
        self.steps_done = 0
        self._objective, self._batches, self._chunk = data.objective, batches, chunk
        self._epoch = self._window = -1
        device = training.device

        self.weights = Weights([member.model for member in members], training, self.stacked)
        self.optimizers = Optimizers([member.optimizer for member in members], self.weights, training)
        self.history = History(len(members), self.weights, data, training)
        self.masks = Masks(members, survey.calls, training)
        self._seeds = Seeds([member.seed for member in members], device)
        self._forward = Forward(members[0].model, device, self.stacked)
        self.sources = Sources(batches.source(self._seeds), self.masks.source(self._seeds), self.optimizers.table)
        self.chunks = {split: batches.chunks(split, chunk) for split in self.history.measured}  # type: ignore[arg-type]

        self.state = self._state()
        trained, clips = list(self.weights.masters), any(member.optimizer.clip for member in members)
        self.step = Step(data.objective, training, batches, self.masks, self._forward, trained, update, clips)
        train = partial(self.step.train, self.state, self.sources)
        if kernels := fused_kernels():
            fused = FusedUpdate(self.optimizers, self.stacked, kernels)
            train = partial(
                replace(self.step, update=fused).train, self.state._replace(slots=fused.slots), self.sources
            )
        self.routine = self.routine_of(train, dict.fromkeys(self.chunks, partial(self.step.answer, self.state.weights)))

        self.stream = torch.cuda.Stream() if device.type == "cuda" else None
        """Where its graphs are captured."""
        self.graphs: list[object] = []
        """All that were captured. Freeing one frees its stream's cuBLAS workspace, which the others still use."""
        self.concurrent = False
        """Whether it also runs there, beside other lanes."""
        self.seek(0)

    def _state(self) -> State:
        """The model of an unstacked lane takes its tensors without the axis of runs."""
        views: dict[int, Tensor] = {}

        def own(tensor: Tensor) -> Tensor:
            return tensor if self.stacked else views.setdefault(id(tensor), tensor[0])

        weights = {name: own(tensor) for name, tensor in (self.weights.all | self.weights.narrow).items()}
        slots = [Slot(*(None if each is None else own(each) for each in slot)) for slot in self.optimizers.slots]  # type: ignore[arg-type]
        device = self.training.device
        clock = torch.zeros(1, dtype=torch.int64, device=device)
        return State(weights, slots, torch.zeros(len(self.members), device=device), clock)

    def routine_of(self, train: Callable[[], None], answers: Mapping[str, Callable[[Tensor], Tensor]]) -> Routine:
        """`answers` gives, for each split, the outputs for a chunk of it."""
        objective, chunks, history, state = self._objective, self.chunks, self.history, self.state

        def evaluate() -> None:
            for split, into in history.measured.items():
                measure(answers[split], objective, chunks[split], into)
            history.record(state.clock, state.loss_sum)

        return Routine(train, evaluate)

    def on_its_stream(self) -> AbstractContextManager[object]:
        return torch.cuda.stream(self.stream) if self.concurrent else nullcontext()

    def wait(self) -> None:
        """Until the device has done all that was asked for this lane."""
        if self.stream:
            self.stream.synchronize()
            torch.cuda.current_stream().synchronize()

    def take_step(self) -> None:
        with self._forward.on_host(self.members[0], self.steps_done) if self.needs_host else nullcontext():
            self.routine.step()
        self.steps_done += 1
        if self.steps_done < self.training.horizon.steps:
            self._prepare()

    def advance(self, count: int) -> None:
        """Take this many steps, and the evaluations that fall due."""
        with self.on_its_stream():
            for _ in range(count):
                self.take_step()
                if self.history.is_due(self.steps_done):
                    self.routine.evaluate()
            if self.steps_done == self.training.horizon.steps and "val" in self.chunks:
                self.history.train_scores = self.measure("train")[0]

    def _prepare(self) -> None:
        """The host's part: put on the device the permutations and the rates that the next step reads."""
        if (epoch := self.steps_done // self._batches.steps_per_epoch) != self._epoch:
            self._batches.shuffle(self.sources.batches, self._seeds, epoch)
        if (window := self.steps_done // WINDOW) != self._window:
            self.masks.fill(self.sources.masks, self.steps_done)
            self.optimizers.fill(self.steps_done)
        self._epoch, self._window = epoch, window

    def measure(self, split: Split) -> Tensor:
        """Scores and losses, 2 × runs × examples."""
        chunks = self._batches.chunks(split, self._chunk)
        into = torch.zeros(
            2, len(self.members), chunks[-1].place.start + len(chunks[-1].targets), device=self.training.device
        )
        measure(partial(self.step.answer, self.state.weights), self._objective, chunks, into)
        return into

    def learnt(self) -> dict[str, dict[str, Tensor]]:
        """What a step changes, by kind. Every tensor's first axis is the runs."""
        masters, optimizers = self.weights.masters, self.optimizers
        buffers = {name: tensor for name, tensor in self.weights.all.items() if name not in masters}
        kinds = {"weights": masters, "buffers": buffers, "means": optimizers.means, "squares": optimizers.squares}
        return kinds | {"loss": {"sum": self.state.loss_sum}}

    def of_run(self, run: int) -> dict[str, Tensor]:
        rows = {f"model.{name}": tensor for name, tensor in self.weights.all.items()} | self.history.carried
        rows["loss_sum"] = self.state.loss_sum
        return {name: tensor[run] for name, tensor in rows.items()} | self.optimizers.of_run(run)

    def seek(self, step: int) -> None:
        """Go on from this step, with the weights as they now are."""
        self.wait()
        self.steps_done = step
        self.state.clock.fill_(step)
        self.weights.refresh()
        self._prepare()
        self.wait()

    def snapshot(self) -> Callable[[], None]:
        """A function that puts the lane back as it is now."""
        self.wait()
        kinds = [*self.learnt().values(), self.history.carried, self.history.measured]
        live = [tensor for kind in kinds for tensor in kind.values()]
        saved, step = [tensor.clone() for tensor in live], self.steps_done
        self.wait()

        def restore() -> None:
            self.wait()
            for tensor, before in zip(live, saved, strict=True):
                tensor.copy_(before)
            self.seek(step)

        return restore

    @contextmanager
    def leaving_no_trace(self) -> Iterator[None]:
        restore = self.snapshot()
        try:
            yield
        finally:
            restore()
