"""A pack: runs that advance together on one device."""

import copy
from collections.abc import Sequence

from torch import Tensor

from cdrop_cli.base.errors import describe
from cdrop_cli.data.prepare import Splits
from cdrop_cli.engine.batches import Batches
from cdrop_cli.engine.lane import Lane
from cdrop_cli.engine.machine import is_out_of_memory
from cdrop_cli.engine.spec import Member, Training
from cdrop_cli.engine.survey import survey

# Activations that a pack's evaluation may hold at once: what stays in a CPU's cache, and enough to fill a GPU.
_CHUNK_ELEMENTS = {"cpu": 8 << 20, "cuda": 256 << 20, "mps": 64 << 20}
_LARGEST_CHUNK = 4096


class Pack:
    def __init__(self, members: Sequence[Member], data: Splits, training: Training, stacked: bool = False) -> None:
        self.members, self.training = members, training
        self.notes: list[str] = []
        batches = Batches(data, training)
        first_batch = batches.read(batches.chunks("train", len(data.train))[0].stored[: training.batch_size])
        with training.autocast():
            model = copy.deepcopy(members[0].model).to(training.device)
            self.survey = survey(model, first_batch, data.objective, training.channels_last)
        fitting = _CHUNK_ELEMENTS[training.device.type] // (len(members) * self.survey.activations)
        chunk = min(_LARGEST_CHUNK, max(training.batch_size, fitting))

        def lane_of(runs: Sequence[Member]) -> Lane:
            return Lane(runs, data, training, batches, self.survey, chunk)

        self.lanes = [lane_of(members)] if stacked else []
        if not stacked or not self._can_be_stacked(self.lanes[0]):
            self.lanes = [lane_of([member]) for member in members]

    def _can_be_stacked(self, lane: Lane) -> bool:
        try:
            with lane.leaving_no_trace():
                lane.take_step()
        except Exception as error:
            if is_out_of_memory(error):
                raise
            self.notes.append(f"The model cannot be stacked, so its runs go side by side ({describe(error)}).")
            return False
        return True

    @property
    def steps_done(self) -> int:
        return self.lanes[0].steps_done

    def step(self, count: int = 1) -> None:
        """Take this many steps, or as many as are left. On a GPU they may still be under way: see `wait`."""
        count = min(count, self.training.horizon.steps - self.steps_done)
        for lane in self.lanes:
            lane.advance(count)

    def wait(self) -> None:
        for lane in self.lanes:
            lane.wait()

    def seek(self, step: int) -> None:
        for lane in self.lanes:
            lane.seek(step)

    def place_of(self, run: int) -> tuple[Lane, int]:
        """A run's lane, and its row there."""
        return (self.lanes[0], run) if len(self.lanes) == 1 else (self.lanes[run], 0)

    def of_run(self, run: int) -> dict[str, Tensor]:
        """Live views of all that one run carries from step to step. To resume, copy into them and call `seek`."""
        lane, row = self.place_of(run)
        lane.wait()
        return lane.of_run(row)

    def diverged_at(self) -> list[int]:
        """For each run, the evaluation's step at which its loss was first not finite, or 0."""
        self.wait()
        return [step for lane in self.lanes for step in lane.history.carried["diverged_at"].tolist()]

    def latest(self) -> tuple[float, float] | None:
        """The healthy runs' mean training loss and score at the last evaluation."""
        self.wait()
        rows = [row for lane in self.lanes for row in lane.history.latest()]
        losses, scores = zip(*rows, strict=True) if rows else ((), ())
        return (sum(losses) / len(rows), sum(scores) / len(rows)) if rows else None
