"""Pictures as the bytes of a file."""

import io
import warnings
from typing import Literal

import matplotlib
from matplotlib.figure import Figure

from dxtopics.plots import style
from dxtopics.reporting.parts import Picture

_RASTER_DPI = {"svg": 200, "pdf": 600}
# Without dates, the same report is the same bytes.
_METADATA = {"svg": ("Creator", "Date", "Format", "Type"), "pdf": ("CreationDate",)}


def drawn(picture: Picture, format: Literal["svg", "pdf"]) -> bytes:
    """Text stays text: the browser sets that of an SVG, and a PDF embeds TrueType fonts, as journals ask."""
    with matplotlib.rc_context(), style.detached(), warnings.catch_warnings():
        matplotlib.rc("svg", fonttype="none", hashsalt="dxtopics")
        matplotlib.rc("pdf", fonttype=42)
        matplotlib.rc("text", usetex=False)
        matplotlib.rc("font", size=9)
        if format == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure, content = picture.draw().figure, io.BytesIO()
        assert isinstance(figure, Figure)
        figure.savefig(content, format=format, dpi=_RASTER_DPI[format], metadata=dict.fromkeys(_METADATA[format]))
    return content.getvalue()
