"""What all plots share: colours that colour-blind readers can tell apart, new axes, and users' text kept as text."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter

from dxtopics.arrays import Floats
from dxtopics.models.topics.design import Design

# The palette of Okabe and Ito, without its yellow, which is too pale for a line.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#222222")
GREY = "#767676"
BAND_ALPHA = 0.2
SEQUENTIAL = "Blues"
# The width and height in inches that A4 and US Letter paper both have inside their margins.
PAGE = (7.5, 10.0)
# The size in points of long labels, and the inches that each of their lines takes.
SMALL, LINE = 8, 0.135
_DASHES = ("-", "--", ":", "-.")
_ZERO_WIDTH_SPACE = "\u200b"
_is_detached = ContextVar("is_detached", default=False)


@contextmanager
def detached() -> Iterator[None]:
    """Make new figures without pyplot, so that no notebook shows them and nobody has to close them."""
    token = _is_detached.set(True)
    try:
        yield
    finally:
        _is_detached.reset(token)


def new_figure(width: float, height: float) -> Figure:
    """A figure of this size in inches."""
    if _is_detached.get():
        return Figure(figsize=(width, height), layout="constrained")
    from matplotlib import pyplot

    return pyplot.figure(figsize=(width, height), layout="constrained")


def new_axes(ax: Axes | None, width: float = 6.4, height: float = 4.0) -> Axes:
    """`ax`, or the axes of a new figure of this size in inches, without top and right spines."""
    ax = new_figure(width, height).add_subplot() if ax is None else ax
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def line_style(number: int) -> dict[str, Any]:
    """The colour and dashes of the `number`th line. The first 28 all differ."""
    return {"color": COLOURS[number % len(COLOURS)], "linestyle": _DASHES[number // len(COLOURS) % len(_DASHES)]}


def plain(text: object, width: int = 40) -> str:
    """A user's whole text, in lines of at most `width` characters, which matplotlib will not read as mathematics."""
    words = "".join(each if each.isprintable() else " " for each in str(text)).split()
    wrapped = textwrap.fill(" ".join(words), width).replace("$", r"\$")
    # matplotlib leaves a label that starts with an underscore out of legends.
    return _ZERO_WIDTH_SPACE + wrapped if wrapped.startswith("_") else wrapped


def disease_names(design: Design, codes: Iterable[str], width: int = 40) -> list[str]:
    """The names that the user gave these codes, ready to draw. An endpoint's name stands for itself."""
    labels = dict(zip(design.codes, design.labels, strict=True))
    return [plain(labels.get(code, code), width) for code in codes]


def line_count(label: str) -> int:
    return label.count("\n") + 1


def inches(labels: Iterable[str]) -> float:
    """About how long the longest line of these labels is, in small type."""
    return 0.06 * max((len(line) for label in labels for line in label.split("\n")), default=0)


def row_edges(labels: Sequence[str], fewest_lines: float = 1) -> Floats:
    """(row + 1,): where rows start and end, in lines of text, if each is as tall as its label."""
    return np.cumsum([0.0, *(max(line_count(label), fewest_lines) for label in labels)])


def label_rows(ax: Axes, labels: Sequence[str], edges: Floats) -> Floats:
    """Name the rows between these edges, from the top down, and return their middles."""
    middles = (edges[1:] + edges[:-1]) / 2
    ax.set_yticks(middles, labels, size=SMALL, linespacing=1.08)
    ax.set_ylim(edges[-1], 0)
    return middles


def spread(wanted: Floats, sizes: Floats, low: float, high: float) -> Floats:
    """Middles for labels of these sizes: in order, near the rising places `wanted`, apart, and from `low` to `high`."""
    room = sizes.cumsum() - sizes / 2
    packed = wanted - room
    places = (np.maximum.accumulate(packed) + np.minimum.accumulate(packed[::-1])[::-1]) / 2
    return np.asarray(places.clip(low, high - sizes.sum()) + room)


def colour_bar(ax: Axes, image: ScalarMappable, label: str, format: Formatter | None = None) -> None:
    """A slim scale to the right of the axes' top."""
    shrink = min(2.4 / ax.figure.bbox.height * ax.figure.dpi, 1)
    bar = ax.figure.colorbar(image, ax=ax, anchor=(0, 1), shrink=shrink, aspect=25, pad=0.03, format=format)
    bar.set_label(label, size=SMALL)
    bar.ax.tick_params(labelsize=SMALL)
    bar.ax.spines[:].set_visible(False)


def legend(ax: Axes, outside: bool = False, **options: Any) -> None:
    """A legend without a frame, inside the axes or to their right."""
    place = {"loc": "upper left", "bbox_to_anchor": (1.01, 1.0), "borderaxespad": 0} if outside else {}
    for text in ax.legend(**{"frameon": False, "fontsize": "small", **place, **options}).get_texts():
        text.set_text(text.get_text().removeprefix(_ZERO_WIDTH_SPACE))
