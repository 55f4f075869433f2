"""Plots as images that can sit inside a page."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import matplotlib
from matplotlib.figure import Figure


class Picture(NamedTuple):
    """An SVG as a data address. In an `img` element it can run no script and fetch nothing."""

    address: str
    description: str


def picture(
    plot: Callable[..., Any], description: str, size: tuple[float, float], *data: Any, **options: Any
) -> Picture:
    """Draw `plot(*data, **options)` at a size in inches, without pyplot, so that no notebook shows it."""
    # The browser sets the text, so it can show scripts that matplotlib's own font lacks.
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "dxtopics", "text.usetex": False, "font.size": 9}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure, svg = Figure(figsize=size, layout="constrained"), io.BytesIO()
        plot(*data, **options, ax=figure.add_subplot())
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Picture(f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}", description)
