"""Comparing schedules at their best: each one's cell is chosen on validation, and only then is test looked at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TypeVar

from cdrop_cli.analysis.blocks import Block, rankable_blocks
from cdrop_cli.analysis.rows import Arm, Row, schedules_of
from cdrop_cli.analysis.verdict import Pairing, Verdict, judge
from cdrop_cli.base.errors import InputError
from cdrop_cli.objectives.metrics import METRICS

METRIC = "test-at-best-val"
Key = TypeVar("Key")


def best_by(candidates: Mapping[Key, Arm], metric: str, fold: int | None = None) -> Key | None:
    """The key of the best arm, over the seeds that all finished. An arm that diverged cannot win."""
    sound = {key: arm for key, arm in candidates.items() if not arm.troubles["diverged"]}
    values = {key: found for key, arm in sound.items() if (found := arm.values(metric, fold))}
    seeds = set.intersection(*map(set, values.values())) if values else set()
    merits = {
        key: METRICS[metric].sign(sound[key].score) * fmean(found[seed] for seed in seeds)
        for key, found in values.items()
        if seeds
    }
    return max(merits, key=merits.__getitem__, default=None)


def best_on_validation(candidates: Mapping[Key, Arm], shown: str, fold: int | None = None) -> Key | None:
    """By the validation counterpart of the metric shown."""
    return best_by(candidates, METRICS[shown].chooser, fold)


@dataclass(frozen=True)
class Choice:
    """A schedule's best cell."""

    row: Row
    arm: Arm
    """The runs that test the choice."""
    axes: Sequence[str] = ()
    """Those that change this schedule's runs at all: `retain` does nothing to `none`."""
    edges: Sequence[str] = ()
    """The numeric axes on which the cell is the first or the last value tried."""

    def against(self, baseline: "Choice") -> Pairing:
        return Pairing(self.row, self.arm, baseline.row, baseline.arm)


@dataclass(frozen=True)
class Tuning:
    block: Block
    choices: dict[str, Choice]
    """By schedule, for those that have a best cell."""

    @property
    def pairings(self) -> list[Pairing]:
        baseline = self.choices.get("constant")
        return [choice.against(baseline) for choice in self.choices.values() if baseline and choice is not baseline]


def _moves(block: Block, label: str, winner: Row, axis: str) -> bool:
    others = [other for other in block.axes if other != axis]
    along = [row for row in block.rows if all(row.role.cell[other] == winner.role.cell[other] for other in others)]
    return not all(winner.arms[label].repeats(row.arms[label]) for row in along)


def _is_edge(block: Block, winner: Row, axis: str) -> bool:
    at, levels = winner.role.cell[axis], block.levels(axis)
    is_bound = axis.startswith("retain") and at == 1
    return block.is_numeric(axis) and at in (min(levels), max(levels)) and not is_bound


def _chosen_fold_by_fold(cells: Mapping[Row, Arm], winner: Row, shown: str) -> Arm:
    """A fold validates on what the others test, so each is tested in the cell that its own validation prefers."""
    arm = Arm(cells[winner].label, cells[winner].role, cells[winner].score)
    for fold in range(winner.data.folds):
        runs = cells[best_on_validation(cells, shown, fold) or winner].runs
        arm.runs |= {(seed, at): run for (seed, at), run in runs.items() if at == fold}
    return arm


def _choose(block: Block, label: str, shown: str) -> Choice | None:
    cells = {row: row.arms[label] for row in block.rows if label in row.arms}
    if (winner := best_on_validation(cells, shown)) is None:
        return None
    tried = Block(list(cells), block.axes)
    axes = [axis for axis in block.axes if _moves(tried, label, winner, axis)]
    arm = cells[winner] if winner.data.folds == 1 else _chosen_fold_by_fold(cells, winner, shown)
    return Choice(winner, arm, axes, [axis for axis in axes if _is_edge(tried, winner, axis)])


def tune(block: Block, shown: str = METRIC) -> Tuning:
    choices = {label: _choose(block, label, shown) for label in schedules_of(block.rows)}
    return Tuning(block, {label: choice for label, choice in choices.items() if choice})


def tunable_blocks(rows: Sequence[Row]) -> list[Block]:
    return [block for block in rankable_blocks(rows) if block.axes and block.rows[0].data.val]


def against_tuned(tunings: Sequence[Tuning]) -> Verdict:
    lacking = [tuning.block.rows[0] for tuning in tunings if "constant" not in tuning.choices]
    return Verdict("constant", judge([each for tuning in tunings for each in tuning.pairings]), lacking, is_tuned=True)


def require_tunable(rows: Sequence[Row]) -> None:
    if not any(row.data.val or row.record.maker == "engine" for row in rows):
        raise InputError("--tuned chooses on validation, and these runs have no `val` score")
    if not any(row.data.val for row in rows):
        raise InputError("--tuned chooses on validation, and these runs have no validation split; set dataset.val_size")
    if not tunable_blocks(rows) and all(row.record.maker == "elsewhere" for row in rows):
        raise InputError("--tuned needs a grid to tune over: a column for a setting, with several values a schedule")
    if not tunable_blocks(rows):
        raise InputError("--tuned needs a grid to tune over, such as sweep.grid: {retain.fc: [0.5, 0.7, 0.9]}")
