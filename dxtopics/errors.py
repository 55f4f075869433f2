"""The one error and the one warning that the package raises on purpose."""


class DxtopicsError(ValueError):
    """Input that cannot be used. The message names the cause and says what to change."""

    def __str__(self) -> str:
        return printable(super().__str__())


class DxtopicsWarning(UserWarning):
    """A result that deserves a second look."""

    def __str__(self) -> str:
        return printable(super().__str__())


def printable(text: str) -> str:
    """Spell out control characters other than line breaks. Messages quote users' text, and a terminal would obey it."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)
