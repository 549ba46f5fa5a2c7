"""What every figure shares: its style, the schedules' colours, and saving."""

import io
import warnings
from collections.abc import Iterable
from contextlib import AbstractContextManager
from itertools import cycle
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cdrop_cli.base.errors import InputError

FORMATS = ("png", "svg", "pdf")
UPDATES = "gradient updates"
_COLOURS = {
    **{"none": "black", "constant": "tab:blue", "anti": "tab:red", "curriculum": "tab:green"},  # the paper's Figure 3
    **{"poly": "tab:orange", "power": "tab:purple", "switch": "tab:brown", "annealed": "tab:pink"},
}
_OTHER_COLOURS = (
    *("tab:orange", "tab:purple", "tab:brown", "tab:pink", "tab:cyan", "tab:olive", "tab:gray"),
    *("navy", "gold", "teal", "darkred", "lime"),
)
_UNDATED: dict[str, dict[str, None]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def style() -> AbstractContextManager[None]:
    return matplotlib.rc_context(
        {
            "axes.formatter.useoffset": False,
            "axes.grid": True,
            "axes.axisbelow": True,
            "axes.spines.right": False,
            "axes.spines.top": False,
            "axes.titlesize": "medium",
            "figure.constrained_layout.use": True,
            "figure.constrained_layout.h_pad": 0.07,
            "figure.constrained_layout.w_pad": 0.1,
            "grid.alpha": 0.3,
            "legend.frameon": False,
            "pdf.fonttype": 42,  # publishers refuse the default, Type 3
            "svg.hashsalt": "cdrop",
            "text.parse_math": False,  # a name may hold a dollar sign
        }
    )


def colours(labels: Iterable[str]) -> dict[str, str]:
    """A built-in schedule has the same one in every figure, and the rest share what is left."""
    own = {label: _COLOURS.get(label) for label in labels}
    others = cycle(colour for colour in _OTHER_COLOURS if colour not in own.values())
    return {label: colour or next(others) for label, colour in own.items()}


def along_steps(axes: Axes, name: str = UPDATES) -> None:
    axes.set_xlabel(name)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter("{x:,.0f}")


def format_of(path: Path) -> str:
    if (suffix := path.suffix.lower().lstrip(".")) not in FORMATS:
        raise InputError(f"{path}: a figure's name must end in .png, .svg or .pdf")
    return suffix


def render(figure: Figure, form: str) -> bytes:
    """The same figure always gives the same bytes."""
    content = io.BytesIO()
    with style(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(content, format=form, dpi=150, metadata=_UNDATED.get(form))
    return content.getvalue()
