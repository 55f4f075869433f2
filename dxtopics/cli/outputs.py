"""Options that name a file to write. They are checked as they are parsed, before a large cohort is read."""

from pathlib import Path
from typing import Any

from typer import Option

from dxtopics.files import check_writable


def file_option(text: str) -> Any:
    return Option("--out", "-o", metavar="FILE", callback=check_writable, help=text)


def table_option(text: str, *flags: str) -> Any:
    return Option(*flags, metavar="FILE", callback=_checked_table, help=text)


def _checked_table(path: Path | None) -> Path | None:
    from dxtopics.cohort.writing import table_format

    if path:
        table_format(path)
    return path
