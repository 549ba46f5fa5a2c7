"""Taking over a model's dropout: the one way in, for the engine and for `DropoutScheduler`.

A dropout layer's `forward` is replaced. Any other module that is not torch's own runs under a `Watch`, until it has
run in training without dropping. The model's classes, hooks, rates and `state_dict` keys stay as they are, and a copy
or a pickle of it is the model as it was built.
"""

from collections.abc import Callable

from torch import nn

from cdrop_cli.dropout.calls import FUNCTIONS, Caller, Dropper
from cdrop_cli.dropout.layer import Kind
from cdrop_cli.dropout.sites import DEPTH_KINDS, Site, as_layer, declared_rate, modules_of, rates_in, site_of
from cdrop_cli.dropout.taps import CallerTap, LayerTap, Tap, install, is_wrapped, may_call_dropout, tap_on, uninstall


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
        if not may_call_dropout(module):
            return None
        holders = [(module, name) for name in rates_in(module)]
        holders += [(child, name) for child in module.children() if (name := declared_rate(child))]
        members = [*holders, *((module, function) for function in FUNCTIONS)]
        caller = Caller(self._paths[module], type(module).__name__, holders, [self._dropper(*each) for each in members])
        return CallerTap(self, caller)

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
