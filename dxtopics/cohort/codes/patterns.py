"""Patterns that stand for many codes: a star, as in `I2*`, or a range, as in `I20-I25`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from dxtopics.cohort.codes.vocabularies import ICD9, ICD10, READ
from dxtopics.errors import DxtopicsError

_END = r"([A-Za-z_]*)(\d[\w.]*?)(?:\.?[*x%])?"
_RANGE = re.compile(rf"{_END}\s*(?:[-–—]|to)\s*{_END}")
# SQL writes a star as a percent sign, and published code lists as `I21.x`.
_OTHER_STARS = re.compile(r"%|(?<=\.)x+$|(?<=\.\d)x$")


@dataclass(frozen=True)
class Pattern:
    """The codes that fit `stars`, or else those from `low` to `high` with all the codes below them."""

    low: str
    high: str = ""
    stars: str = ""

    @classmethod
    def parse(cls, text: str) -> "Pattern | None":
        """Return the pattern that this text is, or None if it is a plain code."""
        if ends := _RANGE.fullmatch(text):
            low, high = _dotted(ends[1] + ends[2]), _dotted((ends[3] or ends[1]) + ends[4])
            return cls(low, high) if len(_head(low)) == len(_head(high)) and low <= high else None
        stars = _OTHER_STARS.sub("*", text)
        return cls(stars.partition("*")[0].rstrip("."), stars=stars.replace(".*", "*")) if "*" in stars else None

    def matches(self, code: str) -> bool:
        if self.stars:
            if ICD10.has_shape(code) and not READ.has_shape(code):
                return fnmatchcase(code.upper().replace(".", ""), self.stars.upper().replace(".", ""))
            return fnmatchcase(code.replace(".", ""), self.stars.replace(".", ""))
        code = _dotted(code)
        return len(_head(code)) == len(_head(self.low)) and self.low <= code and code[: len(self.high)] <= self.high


def matches(code: str, text: str) -> bool:
    """Tell whether a code is this text, or fits it as a pattern."""
    return code == text or ((pattern := Pattern.parse(text)) is not None and pattern.matches(code))


def expand_codes(patterns: Iterable[str] | str, known: Iterable[str]) -> list[str]:
    """Replace each pattern, such as `I2*` or `I20-I25`, by the known codes that fit it, and list no code twice.

    Text that is a known code, or no pattern, is passed on as it is. A pattern that no code fits is refused.
    """
    codes = dict.fromkeys(known)
    found: list[str] = []
    for text in [patterns] if isinstance(patterns, str) else map(str, patterns):
        if text in codes or (pattern := Pattern.parse(text.strip())) is None:
            found.append(text)
        elif fitting := [code for code in codes if pattern.matches(code)]:
            found += fitting
        else:
            raise DxtopicsError(f"No code fits {text!r}. The codes are like {', '.join(map(repr, list(codes)[:5]))}.")
    return list(dict.fromkeys(found))


def _dotted(code: str) -> str:
    spellings = (icd.spell(code) for icd in (ICD10, ICD9) if icd.has_shape(code))
    return next(spellings, None) or code


def _head(code: str) -> str:
    return code.partition(".")[0]
