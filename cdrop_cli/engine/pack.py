"""A pack: runs that advance together on one device."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn import functional as F

from cdrop_cli.data.prepare import Splits
from cdrop_cli.dropout.sites import find_sites
from cdrop_cli.engine import graph
from cdrop_cli.engine.batches import Batches, Split
from cdrop_cli.engine.forward import Forward
from cdrop_cli.engine.machine import is_out_of_memory
from cdrop_cli.engine.masks import Masks
from cdrop_cli.engine.optimizers import Optimizers
from cdrop_cli.engine.randomness import Seeds, key
from cdrop_cli.engine.spec import Member, Training
from cdrop_cli.engine.survey import survey
from cdrop_cli.engine.weights import Weights
from cdrop_cli.errors import describe
from cdrop_cli.models.build import GLOBAL_GENERATOR
from cdrop_cli.schedules import retain_at

# Activations that one evaluation chunk may hold: what stays in a CPU's cache, and enough to fill a GPU.
_CHUNK_ELEMENTS = {"cpu": 8 << 20, "cuda": 256 << 20, "mps": 64 << 20}


class Pack:
    def __init__(self, members: Sequence[Member], data: Splits, training: Training, stacked: bool = False) -> None:
        self.members, self.training, self.classes = members, training, len(data.classes)
        self.steps_done = 0
        self.notes: list[str] = []
        device = training.device
        self.clock = torch.zeros(1, dtype=torch.int64, device=device)
        self.loss_sum = torch.zeros(len(members), device=device)

        seeds = Seeds([member.seed for member in members], device)
        self.batches = Batches(data, seeds, training)
        self.batches.shuffle_for(0)
        model = copy.deepcopy(members[0].model).to(device)
        with training.autocast():
            self.survey = survey(model, self.batches.at(self.clock)[0][0], self.classes, training.channels_last)
        self.masks = Masks(members, self.survey.calls, seeds, training)
        self.forward = Forward(model, self.masks.calls)
        self._sites = find_sites(model)

        self._replay: Callable[[], None] | None = None
        self._arrange(stacked)
        if stacked and not self._works(self._step, "The model cannot be stacked, so its runs go side by side"):
            self._arrange(stacked=False)
        if device.type == "cuda" and not self.survey.needs_host and training.horizon.steps > graph.WARM_UP_STEPS:
            self._works(self._capture, "The step cannot be captured as a CUDA graph, so it runs eagerly")

    def _arrange(self, stacked: bool) -> None:
        self.weights = Weights([member.model for member in self.members], self.training, stacked)
        self.optimizers = Optimizers([member.optimizer for member in self.members], self.weights, self.training)

    def _step(self) -> None:
        """One update of every run. Nothing here leaves the device, so that it can be captured."""
        images, labels = self.batches.at(self.clock)
        masks = self.masks.at(self.clock)
        for index, lane in enumerate(self.weights.lanes):
            feed = [(mask[lane.runs], retain[lane.runs]) for mask, retain in masks]
            with self.training.autocast():
                logits = self.forward(lane, images[lane.runs], feed)
            loss = _cross_entropy(logits, labels[lane.runs]).mean(1)
            gradients = torch.autograd.grad(loss.sum(), lane.leaves, materialize_grads=True)
            self.optimizers.step(index, gradients, self.clock)
            self.loss_sum[lane.runs].add_(loss.detach().squeeze(0))
        self.clock += 1

    def _step_on_host(self) -> None:
        """For a model with rates held as floats or with randomness of its own. It trains in a pack of one."""
        (member,) = self.members
        for site in self._sites:
            retain = retain_at(member.targets[site.name], float(member.strength[self.steps_done]))
            setattr(site.module, site.attribute, 1 - retain)
        with GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
            torch.manual_seed(key(member.seed, f"step {self.steps_done}"))
            self._step()

    def _capture(self) -> None:
        self._replay = graph.capture(self._step)

    def _works(self, attempt: Callable[[], None], otherwise: str) -> bool:
        try:
            with self._leaving_no_trace():
                attempt()
        except Exception as error:
            if is_out_of_memory(error):
                raise
            self.notes.append(f"{otherwise} ({describe(error)}).")
            return False
        return True

    @contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        live = [tensor for run in range(len(self.members)) for tensor in self.of_run(run).values()]
        before = [tensor.clone() for tensor in live]
        try:
            yield
        finally:
            for tensor, saved in zip(live, before, strict=True):
                tensor.copy_(saved)
            self.resume_at(self.steps_done)

    def step(self) -> None:
        self.batches.shuffle_for(self.steps_done)
        (self._replay or (self._step_on_host if self.survey.needs_host else self._step))()
        self.steps_done += 1

    @torch.no_grad()
    def evaluate(self, split: Split) -> tuple[Tensor, Tensor]:
        """Without dropout: correct answers, runs × classes, and each run's summed cross-entropy."""
        runs, device = len(self.members), self.training.device
        at_once = runs // len(self.weights.lanes) * self.survey.activations
        size = min(4096, max(self.training.batch_size, _CHUNK_ELEMENTS[device.type] // at_once))
        hits, loss = torch.zeros(runs, self.classes, device=device), torch.zeros(runs, device=device)
        self.forward.model.eval()
        for images, labels in self.batches.chunks(split, size):
            with self.training.autocast():
                # A model may change its input in place, so only the last lane gets the original.
                inputs = [*(images.clone() for _ in self.weights.lanes[1:]), images]
                logits = torch.cat(list(map(self.forward, self.weights.lanes, inputs))).float()
            hits.index_add_(1, labels, (logits.argmax(2) == labels).float())
            loss += _cross_entropy(logits, labels.expand(runs, -1)).sum(1)
        self.forward.model.train()
        return hits.cpu(), loss.cpu()

    def of_run(self, run: int) -> dict[str, Tensor]:
        """Live views of all that one run carries from step to step. To resume, copy into them and call `resume_at`."""
        return self.weights.of_run(run) | self.optimizers.of_run(run) | {"loss_sum": self.loss_sum[run]}

    def resume_at(self, step: int) -> None:
        self.steps_done = step
        self.clock.fill_(step)
        self.weights.refresh()


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Runs × batch, in fp32."""
    return F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="none").view(len(logits), -1)
