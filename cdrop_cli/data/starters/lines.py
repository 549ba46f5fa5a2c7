"""The lines that every starter recipe has."""

import json
from collections.abc import Sequence

from cdrop_cli.recipe.schema import Sampling

_FOLDS = 5
_FEW = 5_000
"""Below this many examples, a fifth of them is a test split that leaves about ±3 points or more."""


def quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def training_size(total: int, has_val: bool, has_test: bool) -> int:
    return int(total * (1 if has_test else 0.8) * (1 if has_val else 0.8))


def has_folds(total: int, has_test: bool) -> bool:
    return not has_test and total < _FEW


def split_lines(total: int, has_val: bool, has_test: bool, example: str) -> list[str]:
    lines = []
    if has_folds(total, has_test):
        lines.append(f"folds: {_FOLDS}  # tests every {example} once; test_size: 20% is quicker, but less sure")
    elif not has_test:
        lines.append("test_size: 20%  # held out: nothing is chosen on it")
    if not has_val:
        lines.append(f"val_size: 20%  # out of the training {example}s; picks the best step and the best schedule")
    return lines


def sampling_for(total: int) -> Sampling:
    """What `split_lines` asks for, of data with no splits of their own."""
    return Sampling(folds=_FOLDS if has_folds(total, has_test=False) else None, val_size="20%")


def batch_size(training: int, most: int) -> int:
    return min(most, 1 << max(1, (training // 4).bit_length() - 1))


def recipe_text(name: str, summary: str, dataset: Sequence[str], training: Sequence[str], seeds: int) -> str:
    lines = [
        f"# cdrop sweep {name}",
        f"# {summary}",
        "dataset:",
        *(f"  {line}" for line in dataset),
        *training,
        "sweep:",
        "  schedules: [none, constant, anti, curriculum]",
        f"  seeds: {seeds}  # more seeds detect smaller differences",
        "  # grid: {retain.fc: [0.3, 0.5, 0.7, 0.9]}  # then `cdrop report --tuned` compares each schedule at its best",
    ]
    return "\n".join(lines) + "\n"


def model_lines(model: str, retain: str) -> list[str]:
    return [
        f"model: {model}  # `cdrop list models` shows the others",
        f"retain: {retain}  # the probability of KEEPING a unit, at full strength",
    ]


def summary_of(total: int, example: str, counts: Sequence[int]) -> str:
    """`counts` are those of the classes, if there are any."""
    if not counts:
        return f"{total:,} {example}s, each with a number to predict."
    return f"{total:,} {example}s in {len(counts)} classes of {min(counts):,} to {max(counts):,} each."
