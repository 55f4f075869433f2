"""What all plots share: colours that colour-blind readers can tell apart, new axes, and users' text kept as text."""

from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes

from dxtopics.models.topics.design import Design

# The palette of Okabe and Ito, without its yellow, which is too pale for a line.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#222222")
GREY = "#767676"
BAND_ALPHA = 0.2
SEQUENTIAL = "Blues"
_DASHES = ("-", "--", ":", "-.")


def new_axes(ax: Axes | None, width: float = 6.4, height: float = 4.0) -> Axes:
    """`ax`, or the axes of a new figure of this size in inches, without top and right spines."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(width, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def line_style(number: int) -> dict[str, Any]:
    """The colour and dashes of the `number`th line. The first 28 all differ."""
    return {"color": COLOURS[number % len(COLOURS)], "linestyle": _DASHES[number // len(COLOURS) % len(_DASHES)]}


def plain(text: object, width: int = 40) -> str:
    """A user's text on one line of at most `width` characters, which matplotlib will not read as mathematics."""
    line = " ".join("".join(each if each.isprintable() else " " for each in str(text)).split())
    return (line if len(line) <= width else line[: width - 1].rstrip() + "…").replace("$", r"\$")


def disease_names(design: Design, codes: Iterable[str], width: int = 40) -> list[str]:
    """The names that the user gave these codes, ready to draw. An endpoint's name stands for itself."""
    labels = dict(zip(design.codes, design.labels, strict=True))
    return [plain(labels.get(code, code), width) for code in codes]


def legend(ax: Axes, outside: bool = False, **options: Any) -> None:
    """A legend without a frame, inside the axes or to their right."""
    place = {"loc": "upper left", "bbox_to_anchor": (1.01, 1.0), "borderaxespad": 0} if outside else {}
    ax.legend(**{"frameon": False, "fontsize": "small", **place, **options})
