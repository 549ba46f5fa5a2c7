"""What every figure shares: its style, the schedules' colours, and saving."""

import io
import warnings
from collections.abc import Iterable
from contextlib import AbstractContextManager
from itertools import cycle
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from cdrop_cli.base.errors import InputError

FORMATS = ("png", "svg", "pdf")
_PAPER_COLOURS = {"none": "black", "constant": "tab:blue", "anti": "tab:red", "curriculum": "tab:green"}
_OTHER_COLOURS = ("tab:orange", "tab:purple", "tab:brown", "tab:pink", "tab:olive", "tab:cyan", "tab:gray")


def style() -> AbstractContextManager[None]:
    return matplotlib.rc_context(
        {
            "axes.grid": True,
            "axes.axisbelow": True,
            "axes.spines.right": False,
            "axes.spines.top": False,
            "axes.titlesize": "medium",
            "figure.constrained_layout.use": True,
            "grid.alpha": 0.3,
            "legend.frameon": False,
            "legend.fontsize": "small",
            "text.parse_math": False,  # a name may hold a dollar sign
        }
    )


def colours(labels: Iterable[str]) -> dict[str, str]:
    """Those of the paper's Figure 3, and others for the rest."""
    others = cycle(_OTHER_COLOURS)
    return {label: _PAPER_COLOURS.get(label) or next(others) for label in dict.fromkeys(labels)}


def format_of(path: Path) -> str:
    if (suffix := path.suffix.lower().lstrip(".")) not in FORMATS:
        raise InputError(f"{path}: a figure's name must end in .png, .svg or .pdf")
    return suffix


def render(figure: Figure, form: str) -> bytes:
    content = io.BytesIO()
    with style(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(content, format=form, dpi=150)
    return content.getvalue()
