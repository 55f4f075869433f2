"""Read a network from a file."""

import gzip
import os
import re
import zlib
from pathlib import Path

from dxtopics.errors import DxtopicsError
from dxtopics.files import note_input
from dxtopics.models.networks.formats.bif import parse_bif
from dxtopics.models.networks.formats.hugin import parse_hugin
from dxtopics.models.networks.formats.scanner import LineError
from dxtopics.models.networks.formats.xml_files import parse_xml
from dxtopics.models.networks.network import Network

MAX_BYTES = 2**27
_GZIP = b"\x1f\x8b"
_XML = re.compile(rb"(?:\xef\xbb\xbf)?\s*+<|\xff\xfe<\0|\xfe\xff\0<")  # after any byte-order mark
_OPENING = re.compile(r"(?:\s++|(?://|%)[^\n]*+|/\*[\s\S]*?\*/)*+(\w*)")
_PARSERS = {
    **dict.fromkeys(("network", "variable", "probability"), parse_bif),
    **dict.fromkeys(
        ("net", "class", "node", "potential", "discrete", "continuous", "decision", "utility"), parse_hugin
    ),
}


def read_network(path: str | os.PathLike[str]) -> Network:
    """Read a discrete Bayesian network from a BIF, Hugin NET, XMLBIF or XDSL file, gzipped or not.

    The content decides the format. The text is at most 128 MB, and UTF-8 unless it is XML that declares another
    encoding. An error gives the line and the cause.
    """
    content = _content(Path(path))
    try:
        return parse_xml(content) if _XML.match(content) else _parse_text(content)
    except DxtopicsError as error:
        raise DxtopicsError(f"{path}{',' if isinstance(error, LineError) else ':'} {error}") from None


def _parse_text(content: bytes) -> Network:
    # Old files have Latin-1 in their comments. In a name, a replaced byte is refused later.
    text = content.decode(errors="replace").removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    opening = _OPENING.match(text)
    assert opening is not None
    if opening[1] not in _PARSERS:
        start = opening.start(1)
        found = f"line {text.count('\n', 0, start) + 1} starts with {text[start : start + 20]!r}"
        raise DxtopicsError(
            "this is not a BIF, Hugin NET, XMLBIF or XDSL file in UTF-8: "
            f"{found if start < len(text) else 'it is empty'}, where `network`, `net` or `<` was expected."
        )
    return _PARSERS[opening[1]](text)


def _content(path: Path) -> bytes:
    try:
        with note_input(path).open("rb") as file:
            content = (gzip.GzipFile(fileobj=file) if file.peek(2).startswith(_GZIP) else file).read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise DxtopicsError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    if len(content) > MAX_BYTES:
        raise DxtopicsError(f"{path} holds more than {MAX_BYTES // 2**20} MB of text, the limit for a network.")
    return content
