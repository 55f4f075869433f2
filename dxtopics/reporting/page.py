"""`report`: one HTML page."""

import base64
import os
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from dxtopics import __version__
from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsError
from dxtopics.files import PathName, check_writable, replaced_atomically
from dxtopics.inference.topics.fit import Fit
from dxtopics.models.topics.people.landmark import AtAge
from dxtopics.reporting.contents import gather
from dxtopics.reporting.drawing import drawn
from dxtopics.reporting.parts import Picture, Table


def report(
    fit: Fit,
    path: PathName = "report.html",
    *,
    cohort: Cohort | None = None,
    test: Cohort | None = None,
    at_age: AtAge = "entry",
    horizon: float = 5,
    hide_up_to: int = 20,
    title: str = "Disease topics",
    **options: Any,
) -> Path:
    """Write one self-contained HTML page: Table 1, the topics, their curves, diagnostics, evaluation and methods.

    The page holds no person-level data. It hides small counts, and the figures from which they could be worked out.

    Args:
        fit: A fit, saved or not.
        path: The file to write.
        cohort: The cohort whose Table 1 and flow are shown. By default the training people, if the fit still has them.
        test: Held-out people to evaluate on.
        at_age: As in `evaluate`.
        horizon: One horizon, because the difference between two could be a small count.
        hide_up_to: Counts from 1 to this are hidden. 0 shows everything.
        title: The page's heading.
        **options: Further options of `evaluate`, such as `endpoints`, `scores`, `by` and `thresholds`.
    """
    check_page(path)
    contents = gather(fit, cohort, test, at_age, horizon, hide_up_to, options)
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["address"] = _address
    environment.tests |= {
        "table": lambda part: isinstance(part, Table),
        "picture": lambda part: isinstance(part, Picture),
    }
    page = environment.get_template("report.html.jinja").render(title=title, version=__version__, contents=contents)
    with replaced_atomically(path) as draft:
        draft.write_text(page, encoding="utf-8")
    return Path(path)


def check_page(path: object) -> None:
    """Refuse a path that the report cannot be written to."""
    if not isinstance(path, str | os.PathLike):
        raise DxtopicsError("Give a fit, and then a path that must end in .html. People go in cohort= and test=.")
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise DxtopicsError(f"The report's path must end in .html, and {path} does not.")
    check_writable(path)


def _address(picture: Picture) -> str:
    """An SVG as a data address. In an `img` element it can run no script and fetch nothing."""
    return f"data:image/svg+xml;base64,{base64.b64encode(drawn(picture, 'svg')).decode()}"
