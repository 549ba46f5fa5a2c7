"""Watching what one module calls, and handing each call that drops to a `Dropper`."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from inspect import currentframe
from math import prod
from traceback import walk_stack
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from cdrop_cli.dropout.attention import Attention
from cdrop_cli.dropout.layer import Kind, arranged, drop, is_channels_last, mask_shape, scaled_mask, threshold_and_scale
from cdrop_cli.dropout.sites import Site, kept_at


class _Function(NamedTuple):
    kind: Kind
    inplace: bool = False


_DROPOUTS: dict[object, _Function] = {
    F.dropout: _Function("element"),
    F.dropout1d: _Function("channel1d"),
    F.dropout2d: _Function("channel2d"),
    F.dropout3d: _Function("channel3d"),
    F.alpha_dropout: _Function("alpha"),
    F.feature_alpha_dropout: _Function("channel-alpha"),
    torch.dropout: _Function("element"),
    torch.dropout_: _Function("element", inplace=True),
    torch.feature_dropout: _Function("channel2d"),
    torch.feature_dropout_: _Function("channel2d", inplace=True),
    torch.alpha_dropout: _Function("alpha"),
    torch.alpha_dropout_: _Function("alpha", inplace=True),
    torch.feature_alpha_dropout: _Function("channel-alpha"),
    torch.feature_alpha_dropout_: _Function("channel-alpha", inplace=True),
}
_RECURRENT = {torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu}
_RANDOM = {
    *(torch.rand, torch.rand_like, torch.randn, torch.randn_like, torch.randint, torch.randint_like, torch.randperm),
    *(torch.bernoulli, torch.binomial, torch.multinomial, torch.normal, torch.poisson, torch.native_dropout),
    *(Tensor.bernoulli, Tensor.bernoulli_, Tensor.exponential_, Tensor.multinomial, Tensor.normal_, Tensor.uniform_),
    *(F.gumbel_softmax, F.rrelu),
}
_SCALED_DOT_PRODUCT, _MULTI_HEAD = F.scaled_dot_product_attention, F.multi_head_attention_forward
_WATCHED = {*_DROPOUTS, _SCALED_DOT_PRODUCT, _MULTI_HEAD, *_RECURRENT, *_RANDOM}
FUNCTIONS = ("dropout()", "attention()")
"""What a site is called if its module does not hold the rate."""
_MOST_RATES = 16
_FEW_ELEMENTS = 4096

# A mode sees torch's function as one call and nothing inside it. This copy never hands itself to a mode.
_multi_head_attention = FunctionType(
    F.multi_head_attention_forward.__code__,
    vars(F) | {"has_torch_function": lambda tensors: False},
    argdefs=F.multi_head_attention_forward.__defaults__,
)


class Settled(float):
    """A drop rate that a schedule has already set. Whoever watches an enclosing module lets it through."""


def drop_at_random(x: Tensor, kind: Kind, rate: float) -> Tensor:
    """With a mask from torch's generator."""
    if not rate:
        return x
    if kind == "element" and (not x.is_cpu or x.numel() < _FEW_ELEMENTS):
        return torch.dropout(x, Settled(rate), True)
    shape, retain = mask_shape(kind, x), torch.tensor(1 - rate, dtype=torch.float32, device="cpu")
    # One 64-bit draw serves four elements, which on a CPU is several times faster than torch's own dropout.
    words = torch.empty(-(-prod(shape) // 4), dtype=torch.int64, device=x.device).random_(-(2**63), None)
    flat = scaled_mask(words.view(torch.int16)[: prod(shape)], *threshold_and_scale(retain, x.dtype))
    return drop(x, arranged(flat, shape, is_channels_last(x)), retain, kind)


class Dropper(ABC):
    """Does one site's dropping in the model's place. `rate` is always the one that the model asked for."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.seen: dict[float, Site] = {}
        """The sites that it has stood for in training. Calls at different rates are different sites."""

    def note(self, rate: float) -> Site:
        if not self.site.name.endswith("()"):
            return self.seen.setdefault(0, self.site)
        if rate not in self.seen and len(self.seen) < _MOST_RATES:
            name = f"{self.site.name}#{len(self.seen) + 1}" if self.seen else self.site.name
            group = name if self.site.group == self.site.name else self.site.group
            self.seen[rate] = replace(self.site, name=name, group=group, retain=kept_at(rate))
        return self.seen.get(rate, self.site)

    @abstractmethod
    def drop(self, x: Tensor, kind: Kind, rate: float) -> Tensor:
        """`x` after dropout, which is `x` itself if nothing is dropped."""

    @abstractmethod
    def attend(self, attention: Attention) -> Tensor: ...

    @abstractmethod
    def recurrent_rate(self, rate: float) -> float:
        """What to give a recurrent kernel, which takes no mask."""


def dropped(dropper: Dropper, x: Tensor, kind: Kind, rate: float, inplace: bool) -> Tensor:
    if not inplace:
        return dropper.drop(x, kind, rate)
    # Autograd may keep what was dropped from, so that must not be the tensor that is then overwritten.
    source = x.clone()
    result = dropper.drop(source, kind, rate)
    return x if result is source else x.copy_(result)


class Caller:
    """A module whose calls are watched.

    Args:
        holders: where it may keep a rate: its own attributes and those of its dropout layers.
        droppers: one for each holder, then one for each of `FUNCTIONS`.
        may_drop: False if it is watched only for other randomness.
    """

    def __init__(
        self,
        name: str,
        cls: str,
        holders: Sequence[tuple[nn.Module, str]],
        droppers: Sequence[Dropper],
        may_drop: bool = True,
    ) -> None:
        self.name, self.cls, self.holders, self.droppers = name, cls, holders, droppers
        self.may_drop = may_drop
        self.ran = self.traced = self.drops = False
        self.draws = False
        """Whether it, or a module inside it, draws random numbers in another way."""
        # torch.compile ties a graph to any other object that it is shown, and like blocks could then not share one.
        self.token = torch.empty(0, device="cpu")
        vars(self.token)["caller"] = weakref.proxy(self)


def place_of(token: Tensor, rate: float, function: str, note: bool) -> int:
    """Which dropper takes a call. Each holder has a float object of its own, so a rate shows where it came from."""
    caller: Caller = vars(token)["caller"]
    held = (place for place, (module, attribute) in enumerate(caller.holders) if getattr(module, attribute) is rate)
    place = next(held, len(caller.holders) + FUNCTIONS.index(function))
    caller.drops = True
    if note:
        caller.droppers[place].note(rate)
    return place


def note_trace(token: Tensor) -> None:
    vars(token)["caller"].traced = True


def note_draw(token: Tensor) -> None:
    vars(token)["caller"].draws = True


def _dropout_arguments(
    default: bool, input: Tensor, p: Any = 0.5, training: Any = None, inplace: bool = False, train: Any = None
) -> tuple[Tensor, Any, bool, bool]:
    given = train if training is None else training
    return input, p, default if given is None else given, inplace


def _is_replayed_unwatched() -> bool:
    """Whether a checkpoint lies between this call and its module, so that the backward pass repeats it on its own."""
    if torch.compiler.is_compiling():
        return False
    for frame, _ in walk_stack(currentframe()):
        if (source := frame.f_globals.get("__name__")) in ("torch.utils.checkpoint", f"{__package__}.taps"):
            return source == "torch.utils.checkpoint"
    return False


class Watch(TorchFunctionMode):
    def __init__(self, caller: Caller) -> None:
        super().__init__()
        self.caller = caller

    def _takes(self, rate: object) -> bool:
        if not isinstance(rate, (int, float)):
            note_draw(self.caller.token)
            return False
        if isinstance(rate, Settled) or not 0 <= rate < 1:
            return False
        if _is_replayed_unwatched():  # at any other rate, its gradient would be wrong
            self.caller.draws |= rate > 0
            return False
        return True

    def _dropper(self, rate: float, function: str) -> Dropper:
        return self.caller.droppers[place_of(self.caller.token, rate, function, torch.compiler.is_compiling())]

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is Tensor.unflatten and torch.compiler.is_compiling():  # torch 2.11 cannot trace it under a mode
            return torch.unflatten(*args, **kwargs)
        if func not in _WATCHED:
            return func(*args, **kwargs)
        if func in _DROPOUTS:
            kind, always_inplace = _DROPOUTS[func]
            x, rate, training, inplace = _dropout_arguments("alpha" not in kind, *args, **kwargs)
            if training and self._takes(rate):
                return dropped(self._dropper(rate, "dropout()"), x, kind, rate, inplace or always_inplace)
        elif func is _SCALED_DOT_PRODUCT:
            attention = Attention(*args, **kwargs)
            if self._takes(attention.dropout_p):
                return self._dropper(attention.dropout_p, "attention()").attend(attention)
        elif func is _MULTI_HEAD:
            with Watch(self.caller):
                return _multi_head_attention(*args, **kwargs)
        elif func in _RECURRENT:
            at = 5 if isinstance(args[3], bool) else 6  # a packed sequence comes as two arguments
            layers, rate, training = args[at - 1 : at + 2]
            if training and layers > 1 and rate and self._takes(rate):
                args = (*args[:at], Settled(self._dropper(rate, "dropout()").recurrent_rate(rate)), *args[at + 1 :])
        elif func in _RANDOM:
            note_draw(self.caller.token)
        return func(*args, **kwargs)
