"""Options that name something to write. They are checked as they are parsed, before a large cohort is read.

Whether an output is also an input is known only after reading, so a command checks again before its work starts.
"""

from collections.abc import Callable
from pathlib import Path

from typer import Option

from dxtopics.files import check_new_folder, check_writable


def output_option(text: str, check: Callable[[Path], object], *flags: str, metavar: str = "FILE") -> object:
    def checked(path: Path | None) -> Path | None:
        if path:
            check(path)
        return path

    return Option(*(flags or ("--out", "-o")), metavar=metavar, callback=checked, help=text)


def fit_option(text: str) -> object:
    return output_option(text, lambda path: check_writable(path, "fit"))


def table_option(text: str, *flags: str) -> object:
    return output_option(text, _check_table, *flags)


def folder_option() -> object:
    return output_option("A new or empty folder.", check_new_folder, metavar="FOLDER")


def _check_table(path: Path) -> None:
    from dxtopics.cohort.writing import table_format

    table_format(path)
