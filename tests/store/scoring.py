"""A run's scores on its test examples: as stored, and as its weights give them."""

from pathlib import Path

import torch

from cdrop_cli import load_model
from cdrop_cli.data.sources.digits import digits
from cdrop_cli.store.folder import RunFolder

DIGITS = digits(Path())


def scores_of(folder):
    return (folder := RunFolder(Path(folder))).scores(folder.record())


def scores_by_hand(folder, examples):
    answers = load_model(folder)(torch.tensor(DIGITS.images[examples])[:, None] / 255).argmax(1).numpy()
    return 100.0 * (answers == DIGITS.labels[examples])
