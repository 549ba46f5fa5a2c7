"""Taking over a model's dropout: the one way in, for the engine and for `DropoutScheduler`.

A dropout layer's `forward` is replaced. Any other module that is not torch's own runs under a `Watch`, until it has
run in training without dropping. The model's classes, hooks, rates and `state_dict` keys stay as they are, and a copy
or a pickle of it is the model as it was built.
"""

import pickle
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial, update_wrapper
from inspect import getattr_static, isfunction
from types import MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cdrop_cli.dropout.calls import FUNCTIONS, Caller, Dropper, Watch, dropped
from cdrop_cli.dropout.layer import Kind
from cdrop_cli.dropout.sites import DEPTH_KINDS, Site, as_layer, declared_rate, modules_of, rates_in, site_of

_TAP, _EARLIER = "_dropout_tap", "_dropout_earlier"
_REPLICATE = "_replicate_for_data_parallel"


@dataclass
class _Tap:
    """What a module holds while it is taken over."""

    owner: "Takeover"

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        return type(None), ()


@dataclass
class _LayerTap(_Tap):
    dropper: Dropper
    kind: Kind
    attribute: str
    inplace: bool

    def run(self, module: nn.Module, x: Tensor) -> Tensor:
        if not module.training:
            return x
        return dropped(self.dropper, x, self.kind, getattr(module, self.attribute), self.inplace)


@dataclass
class _CallerTap(_Tap):
    caller: Caller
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
            self.generators = other_generators()
        return module.training or self.owner.in_evaluation

    def has_run(self, module: nn.Module, method: str) -> None:
        if torch.compiler.is_compiling() or not module.training:
            return
        # A compiled part inside it would be compiled again for the change in what watches it.
        if not self.caller.drops and not any(map(_is_compiled, module.modules())):
            self.quiet += (method,)
        if not self.caller.ran and method == _whole_pass(module):
            self.caller.draws |= self.generators != other_generators()
            self.caller.ran = True
            if module is self.owner.model:
                self.owner.after_forward()


def other_generators() -> object:
    """The states of Python's and NumPy's global generators, whose use no watch can see."""
    return random.getstate(), pickle.dumps(np.random.get_state())


def _whole_pass(module: nn.Module) -> str:
    """A Lightning module's `forward` may be only part of what it trains."""
    return "training_step" if hasattr(type(module), "training_step") else "forward"


def _is_compiled(module: nn.Module) -> bool:
    return "_orig_mod" in module._modules or module._compiled_call_impl is not None


def _untapped(module: nn.Module, method: str) -> Callable[..., Any]:
    """What had been put in the method's place before, such as accelerate's mixed precision, or else the class's own."""
    earlier = getattr(module, _EARLIER, {})
    return earlier[method] if method in earlier else partial(getattr(type(module), method), module)


@cache
def _entrance(cls: Any, method: str) -> Callable[..., Any]:
    """It keeps the method's name, which is all that a pickle records, and its signature, which trainers read."""

    def entrance(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        tap = getattr(module, _TAP, None)
        if isinstance(tap, _LayerTap):
            return tap.run(module, *args, *kwargs.values())
        if tap is None or not tap.watches(module, method):
            return _untapped(module, method)(*args, **kwargs)
        with Watch(tap.caller):
            result = _untapped(module, method)(*args, **kwargs)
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


def _install(module: nn.Module, tap: _Tap) -> None:
    attributes, methods = vars(module), _methods_of(module)
    if _EARLIER not in attributes:  # else entrances are in place, perhaps under someone else's wrapper
        attributes[_EARLIER] = {name: attributes[name] for name in methods if name in attributes}
    for name in methods:
        unpickled_entrance = MethodType(getattr(type(module), name), module)
        if attributes.get(name) in (None, attributes[_EARLIER].get(name), unpickled_entrance):
            attributes[name] = _bound_entrance(module, name)
    attributes.update({_TAP: tap, _REPLICATE: MethodType(_replicate_for_data_parallel, module)})


def _uninstall(module: nn.Module) -> None:
    attributes, ours = vars(module), _entrances_of(module)
    earlier = attributes[_EARLIER]
    for name in (_TAP, _REPLICATE, *ours):
        del attributes[name]
    # A wrapper that was put around an entrance still calls it, so the way to the earlier one stays.
    if not any(name in attributes for name in _methods_of(module)):
        del attributes[_EARLIER]
    attributes.update({name: earlier[name] for name in ours if name in earlier})


def _may_call_dropout(module: nn.Module) -> bool:
    """torch's own modules drop only through their layers, except for attention and recurrent ones."""
    methods = (getattr(type(module), name) for name in _methods_of(module))
    return not all(map(_is_torchs, methods)) or declared_rate(module) is not None


class Takeover:
    """From `attach` to `release`, every site of the model drops by a `Dropper` from `make`.

    Args:
        in_evaluation: also take the calls that a module makes in eval mode.
        after_forward: called after the first uncompiled training pass of the whole model.
    """

    def __init__(
        self,
        model: nn.Module,
        make: Callable[[Site, Kind | None], Dropper],
        in_evaluation: bool = False,
        after_forward: Callable[[], None] = lambda: None,
    ) -> None:
        self.model, self.in_evaluation, self.after_forward = model, in_evaluation, after_forward
        self.droppers: dict[str, Dropper] = {}
        self.declared: dict[str, nn.Module] = {}
        """The layers that are known to drop, by their sites' names."""
        self._make = make
        self._paths = {module: path for path, module in modules_of(model)}
        self._taps: dict[nn.Module, _Tap] = {}
        for module in self._paths:
            if attribute := declared_rate(module):
                self.declared[self._dropper(module, attribute).site.name] = module
            if tap := self._tap(module):
                self._taps[module] = tap
        self.callers = [tap.caller for tap in self._taps.values() if isinstance(tap, _CallerTap)]

    def _dropper(self, module: nn.Module, member: str) -> Dropper:
        site, layer = site_of(self.model, self._paths[module], module, member), as_layer(module)
        if site.name not in self.droppers:
            self.droppers[site.name] = self._make(site, layer[0] if layer else None)
        return self.droppers[site.name]

    def _tap(self, module: nn.Module) -> _Tap | None:
        layer, attribute = as_layer(module), declared_rate(module)
        is_wrapped = "forward" in vars(module).get(_EARLIER, vars(module))
        if layer and attribute and (layer[0] in DEPTH_KINDS or not is_wrapped):
            inplace = getattr(module, "inplace", False) and not layer[0].endswith("alpha")  # as torch's layers do
            return _LayerTap(self, self._dropper(module, attribute), layer[0], attribute, inplace)
        if not _may_call_dropout(module):
            return None
        holders = [(module, name) for name in rates_in(module)]
        holders += [(child, name) for child in module.children() if (name := declared_rate(child))]
        members = [*holders, *((module, function) for function in FUNCTIONS)]
        caller = Caller(self._paths[module], type(module).__name__, holders, [self._dropper(*each) for each in members])
        return _CallerTap(self, caller)

    def attach(self) -> "Takeover":
        """An earlier takeover of any part of the model ends here."""
        for earlier in {tap.owner for module in self._paths if (tap := vars(module).get(_TAP))}:
            earlier.release()
        for module, attribute in (holder for caller in self.callers for holder in caller.holders):
            setattr(module, attribute, float.fromhex(float(getattr(module, attribute)).hex()))  # a new object
        for module, tap in self._taps.items():
            _install(module, tap)
        return self

    @property
    def attached(self) -> bool:
        return any(vars(module).get(_TAP) is tap for module, tap in self._taps.items())

    def release(self) -> None:
        for module, tap in self._taps.items():
            if vars(module).get(_TAP) is tap:
                _uninstall(module)
        self._taps = {}  # they refer to this object, which would keep the model alive

    def watch_again(self) -> None:
        """For dropout on a path that earlier passes did not take."""
        for tap in self._taps.values():
            if isinstance(tap, _CallerTap):
                tap.quiet = ()

    @property
    def seen(self) -> list[Site]:
        """The sites that have been used in training."""
        return [site for dropper in self.droppers.values() for site in dropper.seen.values()]

    @property
    def other_randomness(self) -> list[str]:
        """The innermost modules that were seen to draw random numbers which no site accounts for."""
        drawing = {caller.name: caller.cls for caller in self.callers if caller.draws}
        return [
            f"{name or cls} ({cls if name else 'the model'} draws random numbers of its own)"
            for name, cls in drawing.items()
            if not any(other != name and (not name or other.startswith(f"{name}.")) for other in drawing)
        ]
