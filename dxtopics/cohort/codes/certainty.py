"""Germany's letters for how certain a diagnosis is, which other national versions of ICD-10 use for other things.

G is confirmed, Z past, V suspected and A excluded; L, R or B gives the side. But in Sweden, Denmark and the United
States a last letter is part of the code, and in Britain an A stands for an asterisk.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

GERMAN = "GM"

_MARKED = re.compile(
    r"""
    (?P<code>[A-Z]\d\d(?:[.,]?\d{1,2})?) (?:\.?-)? [†*+!]?
    (?P<gap>\s*) \(? (?P<letters>[GZVA]\ ?[LRB]?|[LRB]\ ?[GZVA]?) \)?
    (?P<name>[\s:].*)?
    """,
    re.VERBOSE | re.DOTALL,
)
# A seventh character, as in S72.001A, or a letter that Germany does not use.
_NOT_GERMAN = re.compile(r"[A-Z]\d\w\.?(\w{3}[A-Z]|\d[C-FH-KM-QS-UW-Y])")


class Certainty(NamedTuple):
    """What the letters after an ICD-10 code say."""

    code: str  # without the letters, if they are known to be German
    unconfirmed: bool = False
    in_doubt: bool = False  # it is unconfirmed if it is German, and nothing says whether it is


def certainty(code: str, nation: str) -> Certainty:
    """Read the letters after a code of this national version, which is "" if none was stated."""
    marked = _MARKED.fullmatch(code.upper())
    if marked is None or nation not in ("", GERMAN):
        return Certainty(code)
    unconfirmed = bool({"V", "A"} & set(marked["letters"]))
    if nation == GERMAN:
        return Certainty(code, True) if unconfirmed else Certainty(marked["code"])
    # Britain writes no dot. Before a name, the letter may be its first word, as in "A fib".
    set_apart = bool(marked["gap"]) and "." in code
    plain = not marked["name"] and (marked["letters"] != "A" or set_apart)
    return Certainty(code, unconfirmed and plain, unconfirmed and not plain)


def shows_another_nation(codes: Iterable[str]) -> bool:
    """Tell whether these codes end in letters as no German ones do, and none ends in a letter as German ones do."""
    codes = [code.upper() for code in codes]
    letters = {letter for code in codes if (marked := _MARKED.fullmatch(code)) for letter in marked["letters"]}
    return any(map(_NOT_GERMAN.fullmatch, codes)) and not letters & {"G", "V"}
