"""Read a network from a file."""

import gzip
import os
import re
import zlib
from pathlib import Path

from dxtopics.errors import DxtopicsError
from dxtopics.files import note_input
from dxtopics.models.networks.formats.bif import parse_bif
from dxtopics.models.networks.formats.declarations import LineError
from dxtopics.models.networks.formats.hugin import parse_hugin
from dxtopics.models.networks.network import Network

MAX_BYTES = 2**27
_GZIP = b"\x1f\x8b"
_OPENING = re.compile(r"(?:\s++|(?://|%)[^\n]*+|/\*[\s\S]*?\*/)*+(\w*)")
_PARSERS = {
    **dict.fromkeys(("network", "variable", "probability"), parse_bif),
    **dict.fromkeys(
        ("net", "class", "node", "potential", "discrete", "continuous", "decision", "utility"), parse_hugin
    ),
}


def read_network(path: str | os.PathLike[str]) -> Network:
    """Read a discrete Bayesian network from a BIF or Hugin NET file, gzipped or not.

    The content decides the format. The text is UTF-8 and at most 128 MB. An error gives the line and the cause.
    """
    path = Path(path)
    text = _text(path)
    opening = _OPENING.match(text)
    assert opening is not None
    if opening[1] not in _PARSERS:
        start = opening.start(1)
        found = f"line {text.count('\n', 0, start) + 1} starts with {text[start : start + 20]!r}"
        raise DxtopicsError(
            f"{path} is not a BIF or Hugin NET file in UTF-8: {found if start < len(text) else 'it is empty'}, "
            "where `network` or `net` was expected."
        )
    try:
        return _PARSERS[opening[1]](text)
    except DxtopicsError as error:
        raise DxtopicsError(f"{path}{',' if isinstance(error, LineError) else ':'} {error}") from None


def _text(path: Path) -> str:
    try:
        with note_input(path).open("rb") as file:
            content = (gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file).read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise DxtopicsError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    if len(content) > MAX_BYTES:
        raise DxtopicsError(f"{path} holds more than {MAX_BYTES // 2**20} MB of text, the limit for a network.")
    # Old files have Latin-1 in their comments. In a name, a replaced byte is refused later.
    return re.sub(r"\r\n?", "\n", content.decode("utf-8-sig", errors="replace"))
