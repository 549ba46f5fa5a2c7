"""Random bits as a pure function of seed, purpose and step.

No generator has state. A run so draws the same bits alone or in a pack, on any device, inside a CUDA graph, and after
resuming; and the runs of a lane that have one seed draw them once.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from cdrop_cli.base.digests import digest


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


# SplitMix64 (Steele, Lea and Flood, 2014): output n is a hash of key + n·GAMMA.
_GAMMA = 0x9E3779B97F4A7C15
_ROUNDS = ((30, _signed(0xBF58476D1CE4E5B9)), (27, _signed(0x94D049BB133111EB)), (31, None))
_WORDS_A_STEP = 2**32


def key(seed: int, purpose: str) -> int:
    """The start of one of a seed's independent streams."""
    return int(digest(seed, purpose), 16)


def at_step(counters: Tensor, clock: Tensor) -> Tensor:
    return counters + clock * _signed(_GAMMA * _WORDS_A_STEP)


def _hashed(state: Tensor) -> Tensor:
    """A random word in the place of each counter."""
    for shift, multiplier in _ROUNDS:
        state ^= (state >> shift).bitwise_and_((1 << 64 - shift) - 1)  # torch shifts the sign in
        if multiplier:
            state *= multiplier
    return state


def bits_from(counter: Tensor, first_word: int, count: int) -> Tensor:
    """Part of a purpose's bits, given only its first counter at this step."""
    words = torch.arange(first_word, first_word + -(-count // 4), device=counter.device)
    # counter + words·GAMMA. Inductor takes a range times a constant for an index, which may not overflow.
    state = _hashed((counter * _signed(pow(_GAMMA, -1, 2**64)) + words) * _signed(_GAMMA))
    # A view as int16, which vmap cannot take in every release of torch.
    return torch.stack([(state >> shift).to(torch.int16) for shift in (0, 16, 32, 48)], -1).flatten()[:count]


class Seeds:
    """The distinct seeds of a lane."""

    def __init__(self, of_runs: Sequence[int], device: torch.device) -> None:
        self.distinct = list(dict.fromkeys(of_runs))
        shared = len(self.distinct) < len(of_runs)
        self.rows = torch.tensor([self.distinct.index(seed) for seed in of_runs], device=device) if shared else None
        """Which of them each run has. None if each has its own."""


def per_run(per_seed: Tensor, rows: Tensor | None) -> Tensor:
    return per_seed if rows is None else per_seed.index_select(0, rows)


class Bits:
    """For each purpose, `count` uniform int16 values per seed and step."""

    def __init__(self, counts: Mapping[str, int]) -> None:
        self._words = {purpose: -(-count // 4) for purpose, count in counts.items()}
        starts = accumulate(self._words.values(), initial=0)
        self._spans = [
            slice(4 * start, 4 * start + count) for start, count in zip(starts, counts.values(), strict=False)
        ]

    def counters(self, seeds: Sequence[int], device: torch.device) -> Tensor:
        """Seeds × words: what is hashed at step 0."""
        parts = [np.empty((len(seeds), 0), np.uint64)]
        for purpose, words in self._words.items():
            keys = np.array([[key(seed, purpose)] for seed in seeds], np.uint64)
            parts.append(keys + np.arange(1, words + 1, dtype=np.uint64) * np.uint64(_GAMMA))
        return torch.from_numpy(np.concatenate(parts, axis=1).view(np.int64)).to(device)

    def at(self, counters: Tensor, clock: Tensor) -> list[Tensor]:
        """One tensor of seeds × count for each purpose."""
        bits = _hashed(at_step(counters, clock)).view(torch.int16)
        return [bits[:, span] for span in self._spans]


@lru_cache(maxsize=16)  # the lanes that share a device mostly share their seeds
def epoch_order(seed: int, epoch: int, size: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng([key(seed, "order"), epoch]).permutation(size))
