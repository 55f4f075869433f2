"""What a report is made of. The page and the export show the same parts, so the same rules protect both."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
from matplotlib.artist import Artist

from dxtopics.evaluation.result import with_interval

# For each column, its heading and, for a number, a format such as ".2f".
type Columns = Mapping[str, str | tuple[str, str]]


class Text(NamedTuple):
    """A paragraph, after a few words in bold."""

    text: str
    lead: str = ""
    is_problem: bool = False


@dataclass(frozen=True)
class Table:
    """A table that is safe to show.

    Attributes:
        name: The name of its file in an export.
        rows: All that an export writes. A column of counts may also hold the word "hidden".
        columns: Those that the page shows, each `x` with its `x_lower` and `x_upper`. A table without any is a
            figure's data, and is only exported.
    """

    name: str
    caption: str
    rows: pd.DataFrame
    columns: Columns | None = None

    def cells(self) -> list[tuple[str, bool, list[str]]]:
        """For each column on the page: its heading, whether it holds numbers, and its cells."""
        found = []
        for column, look in (self.columns or {}).items():
            heading, spec = (look, None) if isinstance(look, str) else look
            if spec and f"{column}_lower" in self.rows:
                cells = with_interval(self.rows, column, spec)
            else:
                cells = [
                    value if isinstance(value, str) else "" if pd.isna(value) else format(value, spec or "")
                    for value in self.rows[column]
                ]
            found.append((heading, spec is not None, cells))
        return found


class Picture(NamedTuple):
    """A plot that is safe to show. `draw` makes a new figure, and returns it or its axes."""

    name: str
    caption: str
    draw: Callable[[], Artist]


type Part = Text | Table | Picture
