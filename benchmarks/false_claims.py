"""How often `cdrop tune` claims a gain where labels are pure noise: `python -m benchmarks.false_claims`."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import typer

from cdrop_cli import run_tune

_EXAMPLES, _INPUTS, _CLASSES = 600, 20, 3
_CLAIMS = ("Dropout helps", "A schedule beats")


def main(tries: int = 20, runs: int = 60) -> None:
    """Each try has new data, and the recipe that `init` writes for it, shortened to ten epochs."""
    claims, picks = 0, Counter[str]()
    for seed in range(tries):
        random = np.random.default_rng(seed)
        inputs, labels = random.normal(size=(_EXAMPLES, _INPUTS)), random.integers(_CLASSES, size=_EXAMPLES)
        with tempfile.TemporaryDirectory() as folder:
            np.savez(data := Path(folder, "noise.npz"), x_train=inputs, y_train=labels)
            answer = run_tune(data, {"train.epochs": 10}, runs=runs, out=Path(folder, "runs"))["answer"]
        claims += answer["gain_confirmed"] or any(claim in answer["text"] for claim in _CLAIMS)
        picks[answer["schedule"]] += 1
    typer.echo(f"A gain was claimed in {claims} of {tries} tries. Its best guesses: {dict(picks)}.")


if __name__ == "__main__":
    typer.run(main)
