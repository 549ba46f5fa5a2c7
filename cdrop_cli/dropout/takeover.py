"""Taking over a model's dropout: the one way in, for the engine and for `DropoutScheduler`.

A dropout layer's `forward` is replaced. The model itself, and any other module that is not torch's own, runs under a
`Watch` until it has run in training without dropping. The model's classes, hooks, rates and `state_dict` keys stay as
they are, and a copy or a pickle of it is the model as it was built.
"""

from collections.abc import Callable

from torch import nn

from cdrop_cli.dropout.calls import FUNCTIONS, Caller, Dropper
from cdrop_cli.dropout.layer import Kind
from cdrop_cli.dropout.sites import DEPTH_KINDS, Site, as_layer, declared_rate, modules_of, rates_in, site_of
from cdrop_cli.dropout.taps import (
    CallerTap,
    LayerTap,
    Tap,
    has_compiled_part,
    has_hooks,
    install,
    is_wrapped,
    may_call_dropout,
    runs_unknown_code,
    tap_on,
    uninstall,
)


class Takeover:
    """From `attach` to `release`, every site of the model drops by a `Dropper` from `make`.

    Args:
        every_call: also take the calls that are made in eval mode, and those that begin after the first pass.
        after_forward: called after the first uncompiled training pass of the whole model.
    """

    def __init__(
        self,
        model: nn.Module,
        make: Callable[[Site, Kind | None], Dropper],
        every_call: bool = False,
        after_forward: Callable[[], None] = lambda: None,
    ) -> None:
        self.model, self.in_evaluation, self.after_forward = model, every_call, after_forward
        self.droppers: dict[str, Dropper] = {}
        self.declared: dict[str, nn.Module] = {}
        """The layers that are known to drop, by their sites' names."""
        self._make = make
        self._paths = {module: path for path, module in modules_of(model)}
        self._root = [module for module, path in self._paths.items() if not path][-1]  # inside any wrappers
        self._root_stays = every_call and any(map(runs_unknown_code, self._paths))
        self._taps: dict[nn.Module, Tap] = {}
        for module in self._paths:
            if attribute := declared_rate(module):
                self.declared[self._dropper(module, attribute).site.name] = module
            if tap := self._tap(module):
                self._taps[module] = tap
        self.callers = [tap.caller for tap in self._taps.values() if isinstance(tap, CallerTap)]

    def _dropper(self, module: nn.Module, member: str) -> Dropper:
        site, layer = site_of(self.model, self._paths[module], module, member), as_layer(module)
        if site.name not in self.droppers:
            self.droppers[site.name] = self._make(site, layer[0] if layer else None)
        return self.droppers[site.name]

    def _tap(self, module: nn.Module) -> Tap | None:
        layer, attribute = as_layer(module), declared_rate(module)
        if layer and attribute and (layer[0] in DEPTH_KINDS or not is_wrapped(module)):
            inplace = getattr(module, "inplace", False) and not layer[0].endswith("alpha")  # as torch's layers do
            return LayerTap(self, self._dropper(module, attribute), layer[0], attribute, inplace)
        is_root, holders = module is self._root, []
        if may_drop := may_call_dropout(module):
            holders += [(module, name) for name in rates_in(module)]
            holders += [(child, name) for child in module.children() if (name := declared_rate(child))]
        elif is_root and not has_compiled_part(module):  # which would be compiled again under the watch
            may_drop = any(map(has_hooks, self._paths))
        elif not isinstance(module, nn.RReLU):
            return None
        members = [*holders, *((module, function) for function in FUNCTIONS)]
        droppers = [self._dropper(*each) for each in members]
        caller = Caller(self._paths[module], type(module).__name__, holders, droppers, may_drop)
        return CallerTap(self, caller, stays=is_root and self._root_stays)

    def attach(self) -> "Takeover":
        """An earlier takeover of any part of the model ends here."""
        for earlier in {tap.owner for module in self._paths if (tap := tap_on(module))}:
            earlier.release()
        for module, attribute in (holder for caller in self.callers for holder in caller.holders):
            rate = getattr(module, attribute)
            if isinstance(rate, float) or declared_rate(module) == attribute:  # any other integer may be a count
                setattr(module, attribute, float.fromhex(float(rate).hex()))  # the same value in a new object
        for module, tap in self._taps.items():
            install(module, tap)
        return self

    @staticmethod
    def of(model: nn.Module) -> "Takeover | None":
        """The one that is attached to this model."""
        owners = (tap.owner for module in model.modules() if (tap := tap_on(module)))
        return next((owner for owner in owners if isinstance(owner, Takeover) and owner.model is model), None)

    def release(self) -> None:
        for module, tap in self._taps.items():
            if tap_on(module) is tap:
                uninstall(module)
        self._taps = {}  # they refer to this object, which would keep the model alive

    def watch_again(self) -> None:
        """For dropout on a path that earlier passes did not take."""
        for tap in self._taps.values():
            if isinstance(tap, CallerTap):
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
