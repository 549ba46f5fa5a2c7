"""Finding the places where a model drops things."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache

from torch import nn

from cdrop_cli.dropout.layer import Dropout, Kind

_KINDS: dict[type[nn.Module], Kind] = {
    nn.Dropout: "element",
    nn.Dropout1d: "channel1d",
    nn.Dropout2d: "channel2d",
    nn.Dropout3d: "channel3d",
    nn.AlphaDropout: "alpha",
    nn.FeatureAlphaDropout: "channel-alpha",
}
_DEPTH_RATES = {"StochasticDepth": "p", "DropPath": "drop_prob"}
_FUNCTIONS = {"dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout"}


@dataclass(frozen=True)
class Site:
    """A dropout layer that cdrop can stand in for, or a drop rate that a module holds as a float."""

    name: str
    group: str
    """A tagged layer's group; else the site's name."""
    retain: float
    """The θ that it was built with."""
    kind: Kind | None
    """None where the module does the dropping itself."""
    module: nn.Module = field(repr=False)
    attribute: str
    """The module's attribute that holds the drop rate."""

    def matches(self, pattern: str) -> bool:
        """By its group, or by a pattern for its name or for a module that contains it."""
        return pattern == self.group or fnmatchcase(self.name, pattern) or fnmatchcase(self.name, f"{pattern}.*")

    def pattern_in(self, retain: Mapping[str, float]) -> str | None:
        """The last of these patterns to match."""
        return next(filter(self.matches, reversed(list(retain))), None)

    def target(self, retain: Mapping[str, float]) -> float:
        """θ̄: what `retain` says for this site, or else its own."""
        pattern = self.pattern_in(retain)
        return self.retain if pattern is None else retain[pattern]


def methods_using(module: nn.Module, name: str) -> list[str]:
    """The methods of a module that mention `name` while it runs."""
    return [method for method, names in _names_by_method(type(module)).items() if name in names]  # type: ignore[arg-type]


@cache
def _names_by_method(cls: type) -> dict[str, tuple[str, ...]]:
    return {
        method: getattr(getattr(inspect.unwrap(function), "__code__", None), "co_names", ())
        for method, function in inspect.getmembers(cls, inspect.isfunction)
        if not method.startswith(("__", "_init", "init", "reset", "extra_repr"))
    }


def _is_stochastic_depth(module: nn.Module) -> bool:
    return type(module).__name__.endswith(tuple(_DEPTH_RATES))


def _from_library(module: nn.Module, *libraries: str) -> bool:
    return any(cls.__module__.partition(".")[0] in libraries for cls in type(module).__mro__)


def _float_rates(module: nn.Module) -> list[str]:
    """The attributes that look like drop rates and that the module reads."""
    if isinstance(module, nn.RNNBase):
        return ["dropout"] if module.num_layers > 1 else []
    return [
        name
        for name, value in vars(module).items()
        if isinstance(value, float) and "drop" in name.lower() and methods_using(module, name)
    ]


def _rates(module: nn.Module, stochastic_depth: bool) -> Iterator[tuple[str, Kind | None]]:
    """The attribute and the kind of each rate of this module that cdrop knows how to schedule."""
    for cls, kind in _KINDS.items():
        if isinstance(module, cls):  # a subclass with a forward of its own is left to do as it does
            yield "p", kind if type(module).forward is cls.forward else None
            return
    if _is_stochastic_depth(module):
        if stochastic_depth and _from_library(module, "torchvision"):
            yield "p", "sample" if module.mode == "row" else "batch"
        elif stochastic_depth and hasattr(module, "drop_prob"):
            yield "drop_prob", "sample" if getattr(module, "scale_by_keep", True) else None
    elif isinstance(module, nn.MultiheadAttention | nn.RNNBase):
        yield from ((name, None) for name in _float_rates(module))
    elif _from_library(module, "transformers", "timm", "torchvision"):
        yield from ((name, None) for name in _float_rates(module) if "dropout" in name or name == "drop_rate")


def find_sites(model: nn.Module, stochastic_depth: bool = False) -> list[Site]:
    sites = []
    for path, module in model.named_modules():
        path = path.replace("_orig_mod.", "")  # torch.compile's wrapper
        for attribute, kind in _rates(module, stochastic_depth):
            name = path if attribute in ("p", "drop_prob") and path else f"{path}.{attribute}".lstrip(".")
            if (rate := float(getattr(module, attribute))) < 1:  # a layer that drops everything is a switch
                group = module.group if isinstance(module, Dropout) else name
                sites.append(Site(name, group, round(1 - rate, 12), kind, module, attribute))
    return sites


def float_readers(model: nn.Module, sites: list[Site]) -> list[tuple[nn.Module, str]]:
    """The methods that read these sites' rates as floats. Fused attention reads `attn_drop.p` and skips the layer."""
    layers = {site.module for site in sites}
    holders = [(site.module, site.attribute) for site in sites if site.kind is None]
    holders += [(parent, "p") for parent in model.modules() if layers.intersection(parent.children())]
    return [(module, method) for module, attribute in holders for method in methods_using(module, attribute)]


def not_covered(model: nn.Module, sites: list[Site]) -> list[str]:
    """What else in the model looks like dropout, each with the reason why it keeps its own rate."""
    covered = {(site.module, site.attribute) for site in sites}
    found = []
    for path, module in model.named_modules():
        name = path.replace("_orig_mod.", "") or type(module).__name__
        rates = _float_rates(module)
        if _is_stochastic_depth(module):
            rate = next((key for key in _DEPTH_RATES.values() if getattr(module, key, 0)), None)
            if rate and (module, rate) not in covered:
                found.append(f"{name} (stochastic depth, which is opt-in)")
            continue
        found += [
            f"{name}.{rate} (a rate that cdrop does not know)"
            for rate in rates
            if getattr(module, rate) and (module, rate) not in covered
        ]
        calls = any(methods_using(module, call) and not hasattr(module, call) for call in _FUNCTIONS)
        if calls and not rates and not isinstance(module, (*_KINDS, nn.RNNBase)) and not _from_library(module, "timm"):
            found.append(f"{name} (calls a dropout function)")
    return found
