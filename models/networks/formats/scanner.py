"""Reading BIF and Hugin text from left to right.

Each step matches a regular expression for as much text as it can, such as all rows of a table. A general parser, which
visits every token in Python, is ten times slower.
"""

import re
from collections.abc import Container

from dxtopics.errors import DxtopicsError

_SPACE = re.compile(r"\s*+")
_NAME = re.compile(r'"[^"]*"|[^\s,"]+')
_SEPARATOR = re.compile(r"[,|]|\s\s+")


class LineError(DxtopicsError):
    """A fault whose message starts with its line."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(f"line {line}: {message}")


def step(pattern: str) -> re.Pattern[str]:
    """Compile a pattern for `Scanner.take`, which may follow white space."""
    return re.compile(rf"\s*+(?:{pattern})")


def without_comments(text: str, pattern: re.Pattern[str]) -> str:
    """Blank whatever the group `comment` matches, but keep its lines. The pattern's other matches stay as they are."""
    return pattern.sub(lambda found: " " + "\n" * found[0].count("\n") if found["comment"] else found[0], text)


class Scanner:
    """A text, and the position up to which it has been read."""

    def __init__(self, text: str, language: str) -> None:
        self.text, self.position, self._language = text.rstrip(), 0, language

    def line(self, position: int) -> int:
        """The number of the line that holds `position`."""
        return self.text.count("\n", 0, position) + 1

    def find(self, word: str, start: int) -> int:
        """The position of the first whole `word` among the numbers from `start` on."""
        found = re.compile(rf"(?<![-+.0-9eE]){re.escape(word)}(?![-+.0-9eE])").search(self.text, start)
        return found.start() if found else start

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Read `pattern` if it comes next."""
        found = pattern.match(self.text, self.position)
        if found:
            self.position = found.end()
        return found

    def expect(self, pattern: re.Pattern[str], description: str) -> re.Match[str]:
        """Read `pattern`, which must come next."""
        found = self.take(pattern)
        if found is None:
            raise self.unexpected(description)
        return found

    def unexpected(self, description: str) -> LineError:
        """The error for whatever comes next."""
        self.take(_SPACE)
        line, rest = self.line(self.position), self.text[self.position : self.position + 30]
        if not rest:
            return LineError(line, "the file ends inside a declaration. Is it complete?")
        return LineError(line, f"{rest.splitlines()[0]!r} is not valid {self._language} here. Expected {description}.")


def unquote(name: str) -> str:
    """Return a name without its quotation marks."""
    return name[1:-1].replace('\\"', '"') if name.startswith('"') else name


def listed_names(text: str, count: int) -> list[str]:
    """Split a list that should hold `count` names. If commas alone make it so, the names may have spaces in them."""
    if '"' not in text:
        names = [name.strip() for name in text.split(",")]
        if len(names) == count and all(names):
            return names
    return [unquote(name) for name in _NAME.findall(text)]


def family_names(text: str, declared: Container[str]) -> list[str]:
    """Split `child | parent, parent`. A space separates names too, unless it is part of a `declared` one."""
    if '"' in text:
        return [unquote(name) for name in re.findall(r'"[^"]*"|[^\s,|"]+', text)]
    names: list[str] = []
    for piece in _SEPARATOR.split(text):
        piece = piece.strip()
        names += [piece] if piece in declared else piece.split()
    return names
