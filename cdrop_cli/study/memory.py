"""Estimates of the memory that training takes."""

from math import prod

from cdrop_cli.base.errors import InputError
from cdrop_cli.engine.machine import Machine
from cdrop_cli.store.records import DataFacts

PROCESS_BYTES = 600 << 20
# Master, gradient, two moments, working copy and its gradient, initial and best weights, a checkpoint being written.
_BYTES_A_PARAMETER = 48
# An activation, its gradient and its share of a mask, in fp32.
_BYTES_AN_ACTIVATION = 10


def run_bytes(parameters: int, activations: int) -> int:
    """For one run whose batch produces this many activations."""
    return parameters * _BYTES_A_PARAMETER + activations * _BYTES_AN_ACTIVATION


def data_bytes(data: DataFacts) -> int:
    """For the data set and its splits. A table holds an index for each category, whatever its one-hot width."""
    values = data.encoding.plain + len(data.encoding.categories) if data.encoding else prod(data.input_shape)
    return 2 * (data.train + data.val + data.test) * values * (4 if data.takes_vectors else 1)


def in_words(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.0f} MiB"


def require_room(needed: int, machine: Machine, model: str) -> None:
    if needed > machine.memory:
        raise InputError(
            f"one run of model {model} needs about {in_words(needed)} of memory, and "
            f"{machine.tightest or machine.kind} has {in_words(machine.memory)} free; "
            "use a smaller model, batch or image size"
        )
