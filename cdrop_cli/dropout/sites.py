"""Naming the places where a model drops things, and choosing among them by pattern."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from torch import nn

from cdrop_cli.dropout.layer import Dropout, Kind

_KINDS: dict[object, Kind] = {
    nn.Dropout.forward: "element",
    nn.Dropout1d.forward: "channel1d",
    nn.Dropout2d.forward: "channel2d",
    nn.Dropout3d.forward: "channel3d",
    nn.AlphaDropout.forward: "alpha",
    nn.FeatureAlphaDropout.forward: "channel-alpha",
}
DEPTH_KINDS = ("sample", "unscaled-sample", "batch")
"""Those of stochastic depth."""
_WRAPPED = ("_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")
_RATE_NAME = re.compile(r"dropout(_p|_prob|_probability|_rate|_ratio)?$|^drop_rate$")
_BARELY = 1e-30
_MOST_NAMED = 4


@dataclass(frozen=True)
class Site:
    """A dropout layer, or the calls to a dropout function that one module makes at one rate."""

    name: str
    group: str
    """A tagged layer's group; else the site's name."""
    retain: float
    """The θ that it was built with."""

    def matches(self, pattern: str) -> bool:
        """By its group, or by a pattern for its name or for a module that contains it."""
        name = self.name.partition("#")[0]  # `dropout()` stands for `dropout()#2` too
        return pattern == self.group or fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")

    def pattern_in(self, retain: Mapping[str, float]) -> str | None:
        """The last of these patterns to match."""
        return next(filter(self.matches, reversed(list(retain))), None)

    def target(self, retain: Mapping[str, float]) -> float:
        """θ̄: what `retain` says for this site, or else its own."""
        pattern = self.pattern_in(retain)
        return self.retain if pattern is None else retain[pattern]


def some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def kept_at(rate: float) -> float:
    return round(1.0 - rate, 12)


def as_layer(module: nn.Module) -> tuple[Kind, str] | None:
    """If dropping is all that the module does: its kind, and the attribute that holds its rate."""
    if kind := _KINDS.get(getattr(type(module), "forward", None)):
        return kind, "p"
    # Stochastic depth calls no function of its own, so its class is all that tells it from other randomness.
    named = any(cls.__name__.endswith(("DropPath", "StochasticDepth")) for cls in type(module).__mro__)
    attribute = next((name for name in ("drop_prob", "p") if name in rates_in(module)), None) if named else None
    if attribute is None or any(module.children()) or any(True for _ in module.parameters()):
        return None
    if getattr(module, "mode", None) == "batch":
        return "batch", attribute
    return "sample" if getattr(module, "scale_by_keep", True) else "unscaled-sample", attribute


def rates_in(module: nn.Module) -> list[str]:
    """The attributes that could be a drop rate. One that is 1 is a switch, and is left alone."""
    return [
        name
        for name, value in vars(module).items()
        if (isinstance(value, float) or (type(value) is int and ("drop" in name or name == "p"))) and 0 <= value < 1
    ]


def modules_of(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """With the names that they had before they were wrapped for compiling, checkpointing or sharding."""
    for path, module in model.named_modules():
        yield ".".join(part for part in path.split(".") if part not in _WRAPPED), module


def site_of(model: nn.Module, path: str, module: nn.Module, member: str) -> Site:
    """The site for one of a module's attributes, or for a function that it calls, such as `dropout()`."""
    is_the_module = member in ("p", "drop_prob") and (isinstance(module, nn.Dropout) or as_layer(module))
    name = path if is_the_module and path else f"{path}.{member}".lstrip(".")
    groups: Mapping[str, str] = getattr(model, "dropout_groups", {})
    group = next((group for pattern, group in groups.items() if fnmatchcase(name, pattern)), name)
    return Site(name, module.group if isinstance(module, Dropout) else group, kept_at(vars(module).get(member, 0)))


def declared_rate(module: nn.Module) -> str | None:
    """The attribute that holds the rate of a layer that is known to drop."""
    if layer := as_layer(module):
        attribute = layer[1]
    elif isinstance(module, nn.MultiheadAttention) or (isinstance(module, nn.RNNBase) and module.num_layers > 1):
        attribute = "dropout"
    else:
        return None
    return attribute if attribute in rates_in(module) else None


def find_sites(model: nn.Module) -> list[Site]:
    """Those that show without running the model."""
    rates = ((path, module, declared_rate(module)) for path, module in modules_of(model))
    return [site_of(model, path, module, attribute) for path, module, attribute in rates if attribute]


def wake(model: nn.Module, retain: Mapping[str, float]) -> list[tuple[nn.Module, str]]:
    """Make the rates of 0 that `retain` names barely positive, and return them.

    Under `if self.drop_rate > 0` there would otherwise be no call to take over.
    """
    asleep = [
        (module, name)
        for path, module in modules_of(model)
        for name in rates_in(module)
        if _RATE_NAME.search(name) and not getattr(module, name)
        if site_of(model, path, module, name).pattern_in(retain)
    ]
    for module, name in asleep:
        setattr(module, name, _BARELY)
    return asleep
