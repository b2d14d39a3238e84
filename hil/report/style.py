"""How figures look: one column of a paper wide, in colours that colour-blind readers can tell apart."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hil.record.writer import printable

WIDTH_IN = 3.5
INK, MUTED = "#1f2933", "#7b8794"
# Okabe and Ito's palette, then Tol's muted one.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"),
    *("#332288", "#882255", "#117733", "#999933", "#aa4499", "#333333"),
)
DOTS: dict[str, Any] = {"linewidths": 0, "rasterized": True}  # As vectors, thousands would bloat the file.
_LEGEND_CHARACTERS = 56  # Across one column's width.
_STYLE: dict[str, Any] = {
    "text.parse_math": False,  # A label may hold dollar signs.
    "text.hinting": "none",  # So that the layout holds at any size.
    "font.size": 7.5,
    "axes.titlesize": 7.5,
    "figure.labelsize": 7.5,
    "axes.titlelocation": "left",
    "axes.titlepad": 3,
    "axes.titley": 1.0,
    "axes.linewidth": 0.6,
    "axes.edgecolor": MUTED,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-5, 7),
    "grid.color": "#e4e7eb",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.1,
    "legend.frameon": False,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.2,
    "legend.labelspacing": 0.25,
    "legend.borderpad": 0.0,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.fonttype": "none",
    "svg.hashsalt": "hil",
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), MUTED),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 2.5),
    **dict.fromkeys(("xtick.major.width", "ytick.major.width"), 0.6),
}


@contextlib.contextmanager
def styled() -> Iterator[None]:
    """Apply the report's style, whatever the user's matplotlib settings. Make and save figures within it."""
    with matplotlib.style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The page uses the browser's fonts.
        yield


def short(name: str, longest: int = 32) -> str:
    """A name cut to `longest` characters: in the middle, since varied labels differ at their ends."""
    name = printable(name)
    return name if len(name) <= longest else f"{name[: longest // 2 - 2]}…{name[-(longest // 2 + 1) :]}"


def line_style(index: int) -> dict[str, Any]:
    """The colour and dashes of the policy at `index`, as keywords for `Axes.plot`."""
    return {"color": COLOURS[index], "linestyle": "-" if index < len(COLOURS) // 2 else (0, (3, 1))}


def new_axes(height_in: float = 2.2) -> tuple[Figure, Axes]:
    """A figure one column wide, with one pair of axes."""
    figure = Figure((WIDTH_IN, height_in), layout="constrained")
    return figure, figure.add_subplot()


def panel_grid(
    labels: Sequence[str], columns: int, row_in: float, shared: bool = True, margin_in: float = 0.5
) -> tuple[Figure, list[Axes]]:
    """A titled panel for each label."""
    rows = -(-len(labels) // columns)
    figure = Figure((WIDTH_IN, margin_in + rows * row_in), layout="constrained")
    panels = list(figure.subplots(rows, columns, sharex=shared, sharey=shared, squeeze=False).flat)
    for panel, label in zip(panels, labels, strict=False):
        panel.set_title(short(label, 44 // columns), fontsize=7.5 if columns == 1 else 6.5)
    for spare in panels[len(labels) :]:
        spare.remove()
    for panel in panels[len(labels) - columns : len(labels)]:
        panel.tick_params(labelbottom=True)
    return figure, panels[: len(labels)]


def lay_out(figure: Figure) -> None:
    """Fix the layout once. Left to savefig, it would cost a whole further drawing for each format."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if not axis.get_label_text():
            axis.set_label_coords(0.5, 0.5)  # Or every pass would measure the ticks to place an empty label.
    if figure.axes and (layout := figure.get_layout_engine()):
        layout.execute(figure)
    figure.set_layout_engine(None)


def add_legend(figure: Figure, handles: Mapping[str, Any], below: bool = False) -> None:
    """Add a legend of named artists outside the axes, where it hides no data. The figure grows to hold it."""
    names = [short(name) for name in handles]
    room = int(_LEGEND_CHARACTERS * figure.get_figwidth() / WIDTH_IN)
    columns = max(1, min(len(names), room // (max(map(len, names)) + 6)))
    figure.set_figheight(figure.get_figheight() + 0.135 * -(-len(names) // columns))
    place: Any = "outside lower center" if below else "outside upper center"
    legend = figure.legend(list(handles.values()), ["-"] * len(names), ncols=columns, loc=place)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)  # Given at once, a name that starts with an underscore could be left out.


def row_axes(names: Sequence[str], row_in: float = 0.2) -> tuple[Figure, Axes]:
    """Axes with a named row at 0, 1, ... from the top."""
    figure, axes = new_axes(0.55 + row_in * max(len(names), 2))
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(False, axis="y")
    axes.tick_params(axis="y", length=0)
    axes.locator_params(axis="x", nbins=5)
    return figure, axes
