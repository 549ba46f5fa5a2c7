"""Schedules as curves: in the terminal, as a figure, or as numbers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from cdrop_cli.base.durations import Horizon
from cdrop_cli.base.errors import InputError, unknown
from cdrop_cli.dropout.schedules import is_curriculum, retain_at, tabulate
from cdrop_cli.registry.discovery import Registry

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Values = NDArray[np.float64]
# What is drawn when a schedule's own parameter is left open: the two families of the paper's Figure 2.
FAMILIES = {"poly": ("degree", range(1, 11)), "power": ("alpha", range(2, 11))}
_FIGURE_2 = {"curriculum": "red", "poly": "blue", "power": "green"}
_FIGURE_3 = {"none": "white", "constant": "blue", "anti": "red", "curriculum": "green"}
_SPARE = ("magenta", "cyan", "yellow", "bright_red", "bright_green", "bright_blue")
_POINTS = 1000


@dataclass(frozen=True)
class Curve:
    label: str
    group: str
    """The label that a family shares."""
    kind: str
    strength: Values


def _entropy(retain: Values, units: int) -> Values:
    from scipy.special import entr, gammaln, xlog1py, xlogy

    dropped = np.arange(units + 1)
    ways = gammaln(units + 1) - gammaln(dropped + 1) - gammaln(units - dropped + 1)
    distinct, places = np.unique(retain, return_inverse=True)
    nats = [entr(np.exp(ways + xlog1py(dropped, -kept) + xlogy(units - dropped, kept))).sum() for kept in distinct]
    return np.array(nats)[places] / np.log(2)


QUANTITIES: dict[str, tuple[str, Callable[[Values, int], Values]]] = {
    "retain": ("retain probability θ(t)", lambda retain, units: retain),
    "drop": ("drop rate 1 − θ(t)", lambda retain, units: 1 - retain),
    "weight": ("regularizer's weight θ(1 − θ)", lambda retain, units: retain * (1 - retain)),
    "entropy": ("entropy of the number dropped (bits)", _entropy),
}


def curves(kinds: Sequence[str], options: Mapping[str, Any], horizon: Horizon, registry: Registry) -> list[Curve]:
    """s(0), …, s(T) for each kind. An option goes to every kind that has it."""
    entries = [registry.find("schedule", kind) for kind in dict.fromkeys(kinds)]
    accepted = dict.fromkeys(option for entry in entries for option in entry.options.model_fields)
    for option in options.keys() - accepted.keys():
        raise InputError(f"--set: for {', '.join(kinds)}, {unknown('option', option, accepted)}")
    found = []
    for entry in entries:
        own = {option: value for option, value in options.items() if option in entry.options.model_fields}
        parameter, values = FAMILIES.get(entry.name, ("", range(0)))
        members = [own | {parameter: value} for value in values] if values and parameter not in own else [own]
        for member in members:
            spec = registry.check("schedule", entry.name, member)
            label = group = registry.label(spec)
            if len(members) > 1:
                label = f"{entry.name}({parameter}={member[parameter]})"
                group = f"{entry.name}, {parameter} {values[0]} to {values[-1]}"
            strength = tabulate(registry.make("schedule", spec), entry.name, horizon, horizon.steps + 1)
            found.append(Curve(label, group, entry.name, strength))
    return found


@dataclass(frozen=True)
class Plot:
    curves: Sequence[Curve]
    quantities: Sequence[str]
    target: float
    units: int

    def values(self, curve: Curve, quantity: str, steps: NDArray[np.int64] | slice = slice(None)) -> Values:
        return QUANTITIES[quantity][1](retain_at(self.target, curve.strength[steps]), self.units)

    @property
    def sampled_steps(self) -> NDArray[np.int64]:
        return np.unique(np.linspace(0, len(self.curves[0].strength) - 1, _POINTS).astype(np.int64))

    @property
    def has_families(self) -> bool:
        return any(curve.group != curve.label for curve in self.curves)

    @property
    def colours(self) -> dict[str, str]:
        """By group: those of Figure 2 if a family is drawn, else those of Figure 3."""
        paper = _FIGURE_2 if self.has_families else _FIGURE_3
        kinds = {curve.group: curve.kind for curve in self.curves}
        spare = [group for group, kind in kinds.items() if kind not in paper]
        return {group: paper.get(kind) or _SPARE[spare.index(group) % len(_SPARE)] for group, kind in kinds.items()}

    def remarks(self) -> dict[str, str]:
        """By group: its dose, and whether it is a curriculum function."""
        remarks = {}
        for group in self.colours:
            members = [curve.strength for curve in self.curves if curve.group == group]
            dose = " to ".join(dict.fromkeys(f"{strength[:-1].mean():.2f}" for strength in (members[0], members[-1])))
            verdict = "a curriculum function" if all(map(is_curriculum, members)) else "not a curriculum function"
            remarks[group] = f"mean strength {dose}; {verdict}"
        return remarks

    def lines(self) -> list[list[object]]:
        """A header, then one line for each step."""
        pairs = [(curve, quantity) for quantity in self.quantities for curve in self.curves]
        only_retain = list(self.quantities) == ["retain"]
        names = [curve.label if only_retain else f"{curve.label} {quantity}" for curve, quantity in pairs]
        table = np.column_stack([self.values(curve, quantity) for curve, quantity in pairs]).round(12).tolist()
        return [["step", *names], *([step, *line] for step, line in enumerate(table))]

    def in_braille(self, quantity: str, width: int) -> str:
        """With ANSI colours."""
        import plotille

        steps = self.sampled_steps[:: 1 + len(self.sampled_steps) // (4 * width)]
        heights = [self.values(curve, quantity, steps) for curve in self.curves]
        low, high = float(np.min(heights)), float(np.max(heights))
        low, high = (low, high) if high > low else (low - 0.05, high + 0.05)
        last, rows, columns = len(self.curves[0].strength) - 1, 17, max(20, width - 9)
        canvas = plotille.Canvas(columns, rows, 0, 0, last * 1.001, rows)
        for curve, height in zip(self.curves, heights, strict=True):
            points = list(zip(steps.tolist(), (0.5 + (height - low) / (high - low) * (rows - 1)).tolist(), strict=True))
            for start, end in pairwise(points):
                canvas.line(
                    *start, *end, color=None if self.colours[curve.group] == "white" else self.colours[curve.group]
                )
        ticks = [
            f"{high - (high - low) * row / (rows - 1):6.3f} ┤" if row % 4 == 0 else "       │" for row in range(rows)
        ]
        drawn = [tick + line for tick, line in zip(ticks, canvas.plot(linesep="\n").split("\n"), strict=True)]
        scale = f"0{'step':^{columns - len(f'{last:,}') - 1}}{last:,}"
        return "\n".join([QUANTITIES[quantity][0], *drawn, "       └" + "─" * columns, " " * 8 + scale])

    def figure(self) -> "Figure":
        from matplotlib.figure import Figure

        from cdrop_cli.render.canvas import along_steps, colours, style

        inks = {"white": "black", "magenta": "tab:purple", "yellow": "tab:orange", "bright_red": "tab:pink"}
        inks |= {"bright_green": "tab:olive", "bright_blue": "tab:brown"}
        as_in_terminal = {group: inks.get(colour, f"tab:{colour}") for group, colour in self.colours.items()}
        palette, steps = as_in_terminal if self.has_families else colours(self.colours), self.sampled_steps
        with style():
            figure = Figure(figsize=(2 + 4.6 * len(self.quantities), 4.2))
            for index, quantity in enumerate(self.quantities):
                axes, named = figure.add_subplot(1, len(self.quantities), index + 1), set()
                for curve in self.curves:
                    label = curve.group if index == 0 and curve.group not in named else None
                    thickness = 2 if curve.group == curve.label else 0.9
                    ink = palette[curve.group]
                    axes.plot(steps, self.values(curve, quantity, steps), color=ink, lw=thickness, label=label)
                    named.add(curve.group)
                axes.set_ylabel(QUANTITIES[quantity][0])
                along_steps(axes)
            figure.legend(loc="outside upper center", ncols=4 if len(self.colours) == 4 else 3 * len(self.quantities))
        return figure
