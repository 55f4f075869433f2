"""The result of one check of a fit."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One check: a short stable name, whether it passed, what was seen, and what to try if it failed.

    `passed` is None for a check that was not run.
    """

    name: str
    passed: bool | None
    message: str
    advice: str = ""

    @property
    def verdict(self) -> str:
        return {True: "OK", False: "Problem", None: "not checked"}[self.passed]

    def __str__(self) -> str:
        return f"{self.verdict:<11} {self.name}: {self.message} {self.advice}".rstrip()


def finding(name: str, passed: object, message: str, advice: str) -> Finding:
    """A finding that keeps its advice only if it failed."""
    return Finding(name, bool(passed), message, "" if passed else advice)
