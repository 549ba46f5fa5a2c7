"""Evaluating without dropout, as the engine does, a model whose calls ignore eval mode."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from cdrop_cli.dropout.attention import Attention
from cdrop_cli.dropout.calls import FUNCTIONS, Caller, Dropper, Settled, Watch
from cdrop_cli.dropout.layer import Kind
from cdrop_cli.dropout.sites import Site


class _Silent(Dropper):
    def drop(self, x: Tensor, kind: Kind, rate: float) -> Tensor:
        return x

    def attend(self, attention: Attention) -> Tensor:
        return attention.fused(Settled(0))

    def recurrent_rate(self, rate: float) -> float:
        return 0.0


_ANY_MODEL = Caller("", "", [], [_Silent(Site(function, function, 1.0)) for function in FUNCTIONS])


def _silenced(model: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if model.training:
        return forward(*args, **kwargs)
    with Watch(_ANY_MODEL):
        return forward(*args, **kwargs)


def silence(model: nn.Module) -> None:
    """From now on it drops nothing in eval mode. Unlike a takeover, this lasts through a copy or a pickle."""
    model.forward = partial(_silenced, model, model.forward)
