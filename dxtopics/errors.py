"""The one error and the one warning that the package raises on purpose."""


class DxtopicsError(ValueError):
    """Input that cannot be used. The message names the cause and says what to change."""


class DxtopicsWarning(UserWarning):
    """A result that deserves a second look."""
