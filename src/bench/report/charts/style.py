"""What all figures share."""

import contextlib
import io
import re
import warnings
from collections.abc import Iterator
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from bench.analysis import names
from bench.report.console import plain

# Okabe and Ito's, which stay apart for colour-blind readers.
BLUE, RED, GREEN, PINK, ORANGE, SKY, BLACK = COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"),
)
GREY, FAINT = "#6B7280", "#E5E7EB"
HEAT = "cividis"
_SETTINGS: dict[Any, Any] = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "bench",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": FAINT,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "axes.labelsize": 8,
    "axes.labelcolor": GREY,
    "legend.frameon": False,
    "legend.fontsize": 8,
}


class Chart(Figure):
    """A notebook shows it without pyplot."""

    def _repr_svg_(self) -> str:
        text = io.StringIO()
        with styled():
            self.savefig(
                text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
            )
        return re.sub(r"^.*?(?=<svg)", "", text.getvalue(), count=1, flags=re.DOTALL)


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Whatever the user's own settings are."""
    defaults = {k: v for k, v in matplotlib.rcParamsDefault.items() if not k.startswith("backend")}
    with matplotlib.rc_context(defaults | _SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
        yield


def shortened(text: str, most: int) -> str:
    """As one line, which a figure can draw."""
    return names.shortened(" ".join(plain(text).split()), most)
