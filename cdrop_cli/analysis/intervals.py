"""An arm's mean, and its difference from another, with intervals over seeds and test examples together."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from cdrop_cli.analysis.rows import Arm, Row, StoredRun
from cdrop_cli.analysis.statistics import Estimate, Noise, Sample, Spread, clump, estimate, spread, wilson_margin
from cdrop_cli.objectives.metrics import METRICS


def _sample(seeds: Sequence[Sequence[StoredRun]]) -> Sample | None:
    """Of these seeds' folds, whose data is the same and so in the same order. None if a run has no scores."""
    stored = [[run.scores for run in folds if run.scores is not None] for folds in seeds]
    if list(map(len, stored)) != list(map(len, seeds)):
        return None
    units = [fold.example if fold.group is None else -1 - fold.group for fold in stored[0]]
    scores = np.array([np.concatenate([fold.score for fold in folds]) for folds in stored])
    sample = Sample(scores, np.concatenate(units))
    return sample.under_root() if seeds[0][0].record.data.score.root else sample


def _over_examples(arms: Sequence[Arm], samples: Sequence[Sample]) -> Spread | None:
    found = spread(*samples)
    return found.across_folds() if found and any(arm.data.folds > 1 for arm in arms) else found


def _size(arm: Arm, split: str) -> int:
    """How many examples one seed is scored on."""
    return sum(getattr(run.record.data, split) for run in next(iter(arm.finished.values())))


def level(arm: Arm, metric: str) -> Estimate | None:
    """None with fewer than two seeds. A metric that is not a split's mean score has an interval over seeds only."""
    values, split = list(arm.values(metric).values()), METRICS[metric].split
    if len(values) < 2:
        return None
    if split is None:
        is_a_score = METRICS[metric].quantity == "score"
        return estimate(values, arm.score.grain / _size(arm, "test") if is_a_score else 0.0)
    sample, resolution = _sample(list(arm.finished.values())), arm.score.grain / _size(arm, split)
    if sample is None or (over := _over_examples([arm], [sample])) is None:
        return estimate(values, resolution)
    # Scores are stored for one evaluation on test. Examples are taken to vary as much at any other, and on validation.
    return estimate(values, resolution, over.scaled(_size(arm, "test") / _size(arm, split)), clump(sample))


def differences(arm: Arm, baseline: Arm, metric: str) -> dict[int, float]:
    """By seed, for those that both finished."""
    theirs = baseline.values(metric)
    return {seed: value - theirs[seed] for seed, value in arm.values(metric).items() if seed in theirs}


def gain(row: Row, label: str, metric: str) -> float | None:
    """An arm's mean difference from `none`."""
    if label not in row.arms or "none" not in row.arms:
        return None
    found = differences(row.arms[label], row.arms["none"], metric)
    return fmean(found.values()) if found else None


def _numbered_together(arm: Arm, ours: Sample, baseline: Arm, theirs: Sample) -> list[Sample]:
    """The two samples, with one number for a unit that both hold and different numbers otherwise."""
    same_splits, same_grouping = (
        arm.role.settings.get(key) == baseline.role.settings.get(key) for key in ("dataset.content", "dataset.group")
    )
    if same_splits:
        return [ours, replace(theirs, units=ours.units)]
    if same_grouping and arm.data.source == baseline.data.source:
        return [ours, theirs]
    apart = theirs.units.astype(np.int64) - theirs.units.min() + ours.units.max() + 1
    return [ours, replace(theirs, units=apart)]


def difference(arm: Arm, baseline: Arm) -> Estimate | None:
    """In the default metric. None without two seeds that both finished, or if the test examples are all one group."""
    paired = differences(arm, baseline, arm.default_metric)
    if len(paired) < 2:
        return None
    values, resolution = list(paired.values()), arm.score.grain / min(_size(arm, "test"), _size(baseline, "test"))
    ours, theirs = (_sample([each.finished[seed] for seed in paired]) for each in (arm, baseline))
    if ours is None or theirs is None:
        return estimate(values, resolution)
    samples = _numbered_together(arm, ours, baseline, theirs)
    over = _over_examples([arm, baseline], samples)
    return estimate(values, resolution, over, clump(*samples)) if over else None


def _models(rows: Sequence[Row]) -> list[list[StoredRun]]:
    """The folds that each seed of each arm has done, for the seeds that have done the most."""
    seeds = [folds for row in rows for arm in row.arms.values() for folds in arm.seeds.values()]
    done = [[run for run in map(StoredRun.checked, folds) if run.status == "done"] for folds in seeds]
    most = max(map(len, done), default=0)
    return [folds for folds in done if folds and len(folds) == most]


def _typical_noise(models: Sequence[Sequence[StoredRun]]) -> Noise | None:
    """What the test examples add to one model's score, on average over the models."""
    samples = filter(None, (_sample([folds]) for folds in models))
    if not (found := list(filter(None, map(spread, samples)))):
        return None
    return Noise(fmean(each.examples for each in found), fmean(each.freedom for each in found))


def sampling_margin(rows: Sequence[Row]) -> float | None:
    """The 95% error that these rows' one test set leaves in the score of a trained model."""
    if not (models := _models(rows)):
        return None
    grain, runs = rows[0].data.score.grain, [run for folds in models for run in folds]
    mean = fmean(run.metrics[rows[0].default_metric] for run in runs)
    if not grain or not 0 <= mean <= grain:  # examples are not simply right or wrong
        return noise.margin if (noise := _typical_noise(models)) else None
    alone = grain * wilson_margin(mean / grain, max(row.tested for row in rows))
    if all(run.scores is None or run.scores.group is None for run in runs):
        return alone
    if (noise := _typical_noise(models)) is None:
        return None
    # Models that get every group right show no spread, which is still no proof that they always would.
    return max(alone, noise.margin, grain * wilson_margin(1, noise.freedom + 1))
