"""Standing in the way of one module's methods, so that neither its class nor a copy of it is affected."""

import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial, update_wrapper
from inspect import getattr_static, isfunction
from types import MethodType
from typing import Any, Protocol

import torch
from numpy.random import get_state as numpy_state
from torch import Tensor, nn

from cdrop_cli.dropout.calls import Caller, Dropper, Watch, dropped, note_trace
from cdrop_cli.dropout.layer import Kind
from cdrop_cli.dropout.sites import as_layer, declared_rate

_TAP, _EARLIER = "_dropout_tap", "_dropout_earlier"
_REPLICATE = "_replicate_for_data_parallel"
_CHECKPOINT = "_gradient_checkpointing_func"
"""What a Hugging Face module checkpoints its own `forward` with."""


class Owner(Protocol):
    model: nn.Module
    in_evaluation: bool
    after_forward: Callable[[], None]

    def release(self) -> None: ...


@dataclass
class Tap:
    """What a module holds while it is taken over."""

    owner: Owner

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()


@dataclass
class LayerTap(Tap):
    dropper: Dropper
    kind: Kind
    attribute: str
    inplace: bool

    def run(self, module: nn.Module, x: Tensor) -> Tensor:
        if not module.training:
            return x
        return dropped(self.dropper, x, self.kind, getattr(module, self.attribute), self.inplace)


@dataclass
class CallerTap(Tap):
    caller: Caller
    stays: bool = False
    """It never goes quiet, and so also sees the calls of the quiet modules inside it."""
    quiet: tuple[str, ...] = ()
    """The methods that were seen to drop nothing."""
    generators: object = None

    def watches(self, module: nn.Module, method: str) -> bool:
        # A graph pays for a watch only while it is traced, and must not depend on what has been seen so far.
        if torch.compiler.is_compiling():
            return module.training
        if method in self.quiet:
            return False
        if not self.caller.ran and module.training and method == _whole_pass(module):
            self.generators = _generators_for(module)
        return module.training or self.owner.in_evaluation

    def has_run(self, module: nn.Module, method: str) -> None:
        if torch.compiler.is_compiling():
            note_trace(self.caller.token)
            return
        if not module.training:
            return
        # A compiled part inside it would be compiled again for the change in what watches it.
        if not self.stays and not self.caller.drops and not has_compiled_part(module):
            self.quiet += (method,)
        if not self.caller.ran and method == _whole_pass(module):
            self.caller.draws |= self.generators != _generators_for(module)
            self.caller.ran = True
            if module is self.owner.model:
                self.owner.after_forward()


def other_generators() -> object:
    """The states of Python's and NumPy's global generators, whose use no watch can see."""
    return random.getstate(), pickle.dumps(numpy_state())


def _generators_for(module: nn.Module) -> object:
    # torch.compile leaves a recurrent layer uncompiled, and would then try to compile each function that it calls.
    return None if isinstance(module, nn.RNNBase) else other_generators()


def _whole_pass(module: nn.Module) -> str:
    """A Lightning module's `forward` may be only part of what it trains."""
    return "training_step" if hasattr(type(module), "training_step") else "forward"


def has_compiled_part(module: nn.Module) -> bool:
    return any("_orig_mod" in part._modules or part._compiled_call_impl is not None for part in module.modules())


def _untapped(module: nn.Module, method: str) -> Callable[..., Any]:
    """What had been put in the method's place before, such as accelerate's mixed precision, or else the class's own."""
    earlier = getattr(module, _EARLIER, {})
    return earlier[method] if method in earlier else partial(getattr(type(module), method), module)


@contextmanager
def _watching_replays(module: nn.Module, caller: Caller) -> Iterator[None]:
    """The backward pass repeats what the module checkpoints without coming through an entrance."""
    checkpoint = vars(module)[_CHECKPOINT]

    def watched(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with Watch(caller):
            return function(*args, **kwargs)

    vars(module)[_CHECKPOINT] = lambda function, *args, **kwargs: checkpoint(
        partial(watched, function), *args, **kwargs
    )
    try:
        yield
    finally:
        vars(module)[_CHECKPOINT] = checkpoint


@cache
def _entrance(cls: Any, method: str) -> Callable[..., Any]:
    """It keeps the method's name, which is all that a pickle records, and its signature, which trainers read."""

    def entrance(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        tap = getattr(module, _TAP, None)
        if isinstance(tap, LayerTap):
            return tap.run(module, *args, *kwargs.values())
        if tap is None or not tap.watches(module, method):
            return _untapped(module, method)(*args, **kwargs)
        run = _untapped(module, method)
        if not torch.compiler.is_compiling() and _CHECKPOINT in vars(module):  # a graph holds its own replay
            run = _watching_replays(module, tap.caller)(run)
        with Watch(tap.caller):
            result = run(*args, **kwargs)
        tap.has_run(module, method)
        return result

    # torch.compile keeps only a few graphs for one code object.
    entrance.__code__ = entrance.__code__.replace(co_name=f"{cls.__name__}_{method}")
    update_wrapper(entrance, getattr(cls, method))
    entrance.__name__ = method
    return entrance


def _bound_entrance(module: nn.Module, method: str) -> MethodType:
    cls: Any = type(module)
    return MethodType(_entrance(cls, method), module)


def _is_torchs(function: object) -> bool:
    return str(getattr(function, "__module__", "")).startswith("torch.")


@cache
def _ways_in(cls: Any) -> tuple[str, ...]:
    """`forward`, and the methods written beside it: a training loop or a checkpoint may call those directly."""
    methods = ["forward"] if isfunction(getattr(cls, "forward", None)) else []
    for base in cls.__mro__:
        own = [name for name, value in vars(base).items() if isfunction(value) and not _is_torchs(value)]
        methods += [name for name in own if not name.startswith("__") and not hasattr(nn.Module, name)]
        if "forward" in vars(base) or "training_step" in vars(base):
            break
    return tuple(name for name in dict.fromkeys(methods) if isfunction(getattr_static(cls, name)))


def _methods_of(module: nn.Module) -> tuple[str, ...]:
    cls: Any = type(module)
    return ("forward",) if as_layer(module) else _ways_in(cls)


def _entrances_of(module: nn.Module) -> list[str]:
    """The methods that lead straight to its tap."""
    return [name for name in _methods_of(module) if vars(module).get(name) == _bound_entrance(module, name)]


def _replicate_for_data_parallel(module: nn.Module) -> nn.Module:
    """`nn.DataParallel` copies a module's attributes, which would leave the entrances bound to the original."""
    replica = type(module)._replicate_for_data_parallel(module)
    vars(replica).update({name: _bound_entrance(replica, name) for name in _entrances_of(module)})
    return replica


def tap_on(module: nn.Module) -> Tap | None:
    return vars(module).get(_TAP)


def is_wrapped(module: nn.Module) -> bool:
    """Whether someone else has put a `forward` on this instance."""
    return "forward" in vars(module).get(_EARLIER, vars(module))


def install(module: nn.Module, tap: Tap) -> None:
    attributes, methods = vars(module), _methods_of(module)
    if _EARLIER not in attributes:  # else entrances are in place, perhaps under someone else's wrapper
        attributes[_EARLIER] = {name: attributes[name] for name in methods if name in attributes}
    for name in methods:
        unpickled_entrance = MethodType(getattr(type(module), name), module)
        if attributes.get(name) in (None, attributes[_EARLIER].get(name), unpickled_entrance):
            attributes[name] = _bound_entrance(module, name)
    attributes.update({_TAP: tap, _REPLICATE: MethodType(_replicate_for_data_parallel, module)})


def uninstall(module: nn.Module) -> None:
    attributes, ours = vars(module), _entrances_of(module)
    earlier = attributes[_EARLIER]
    for name in (_TAP, _REPLICATE, *ours):
        del attributes[name]
    # A wrapper that was put around an entrance still calls it, so the way to the earlier one stays.
    if not any(name in attributes for name in _methods_of(module)):
        del attributes[_EARLIER]
    attributes.update({name: earlier[name] for name in ours if name in earlier})


def may_call_dropout(module: nn.Module) -> bool:
    """torch's own modules drop only through their layers, except for attention and recurrent ones."""
    methods = (getattr(type(module), name) for name in _methods_of(module))
    return not all(map(_is_torchs, methods)) or declared_rate(module) is not None


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def runs_unknown_code(module: nn.Module) -> bool:
    """Whether it is more than one of torch's or cdrop's own modules, which make the same calls in every pass."""
    is_known = type(module).__module__.startswith(("torch.nn.modules.", "cdrop_cli."))
    return not is_known or has_hooks(module) or is_wrapped(module)
