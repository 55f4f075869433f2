"""`export`: the report's tables and figures as files, for a paper or an output check."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from dxtopics.cohort import Cohort
from dxtopics.cohort.writing import write_table
from dxtopics.errors import DxtopicsError, printable
from dxtopics.files import PathName, filled_atomically
from dxtopics.inference.topics.fit import Fit
from dxtopics.models.topics.people.landmark import AtAge
from dxtopics.reporting.contents import gather
from dxtopics.reporting.drawing import drawn
from dxtopics.reporting.parts import Part, Picture, Table, Text

# A ratio of two counts, given to many digits, would give both away.
_DIGITS = 3
_EXACT = ("age", "at_age", "threshold")


def export(
    fit: Fit,
    folder: PathName,
    *,
    cohort: Cohort | None = None,
    test: Cohort | None = None,
    at_age: AtAge = "entry",
    horizon: float = 5,
    hide_up_to: int = 20,
    **options: Any,
) -> Path:
    """Write the report's tables as CSV and its figures as PDF, into a new or empty folder.

    The figures' numbers are written as CSV too, and `README.txt` holds every caption, the diagnostics and the methods
    paragraph. The arguments, and the rules for small counts, are those of `report`.
    """
    if not isinstance(folder, str | os.PathLike):
        raise DxtopicsError("Give a fit and then a folder. People go in cohort= and test=.")
    with filled_atomically(folder) as draft:
        contents = gather(fit, cohort, test, at_age, horizon, hide_up_to, options)
        paragraphs = [_write(part, draft) for part in contents.opening]
        for heading, parts in contents.sections.items():
            paragraphs += [heading.upper(), *(_write(part, draft) for part in parts)]
        text = "\n\n".join(printable(paragraph) for paragraph in paragraphs)
        (draft / "README.txt").write_text(f"{text}\n", encoding="utf-8")
    return Path(folder)


def _write(part: Part, folder: Path) -> str:
    """Write a part's file, if it has one, and return its paragraph of the README."""
    match part:
        case Text():
            return f"{part.lead} {part.text}".strip()
        case Picture():
            (path := folder / f"{part.name}.pdf").write_bytes(drawn(part, "pdf"))
        case Table():
            write_table(part.rows.apply(_rounded), path := folder / f"{part.name}.csv", private=False)
    return f"{path.name}: {part.caption}"


def _rounded(column: pd.Series) -> pd.Series:
    if column.dtype.kind == "f" and column.name not in _EXACT:
        return column.map(lambda value: float(f"{value:.{_DIGITS}g}"))
    # Counts among which some read "hidden".
    return column.astype(str) if column.dtype == object else column
