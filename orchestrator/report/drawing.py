"""What every chart shares. Layout is fixed in inches, since a layout engine draws everything twice."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple
from warnings import catch_warnings, filterwarnings

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from orchestrator.report.summary import printable

# Okabe and Ito's palette. Series differ in their markers too.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
MARKERS = "os^Dvx+"
GREY = "#555555"
WIDTH = 9.0


class Chart(NamedTuple):
    caption: str
    svg: str


@contextmanager
def style() -> Iterator[None]:
    with matplotlib.rc_context(), catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(
            {
                "svg.fonttype": "none",
                "svg.hashsalt": "busbw",
                "text.parse_math": False,  # a name may hold dollar signs
                "font.size": 9,
                "axes.spines.top": False,
                "axes.spines.right": False,
                "axes.axisbelow": True,
                "grid.color": "#e6e6e6",
                "legend.frameon": False,
                "lines.markersize": 4,
            }
        )
        filterwarnings("ignore", "Glyph .* missing")  # the reader's browser draws the text
        yield


def new_axes(
    title: str, height: float = 3.3, left: float = 0.75, right: float = 2.7, bottom: float = 0.55
) -> Axes:
    figure = Figure((WIDTH, height))
    figure.text(0.01, 1 - 0.2 / height, clipped(title, 105), weight="bold", size=10)
    return figure.add_axes(
        (left / WIDTH, bottom / height, 1 - (left + right) / WIDTH, 1 - (bottom + 0.4) / height)
    )


def label(axes: Axes, x: str, y: str) -> None:
    """Fixed places, since finding them measures every tick label."""
    height = axes.get_position().height * figure_of(axes).get_figheight()
    axes.set(xlabel=x, ylabel=y)
    axes.xaxis.set_label_coords(0.5, -0.3 / height)
    axes.yaxis.set_label_coords(-0.5 / (axes.get_position().width * WIDTH), 0.5)


def legend(axes: Axes) -> None:
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1.03), fontsize=8)


def figure_of(axes: Axes) -> Figure:
    assert isinstance(axes.figure, Figure)
    return axes.figure


def finish(axes: Axes, caption: str) -> Chart:
    axes.set_title("", y=1)  # or its place is worked out from every tick label
    svg = io.StringIO()
    FigureCanvasSVG(figure_of(axes)).print_svg(
        svg, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )  # type: ignore[no-untyped-call]
    return Chart(caption, svg.getvalue())


def clipped(text: str, longest: int) -> str:
    text = printable(text).replace("\n", " ")
    return text if len(text) <= longest else f"{text[: longest - 1]}…"
