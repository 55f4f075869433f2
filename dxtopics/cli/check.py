"""`dxtopics check`: what was read, and what looks wrong, before any fit."""

import textwrap
from typing import TYPE_CHECKING, Annotated

import typer

from dxtopics.cli.cohort_options import takes_cohort

if TYPE_CHECKING:
    from dxtopics.cohort import Cohort


@takes_cohort
def check(
    cohort: "Cohort",
    strict: Annotated[bool, typer.Option("--strict", help="Exit with code 1 if there is any problem.")] = False,
) -> None:
    """Show what became of every person and row, and what could mislead a fit."""
    problems = cohort.check()
    print(cohort, cohort.report, "problems" if problems else "No problems found.", sep="\n\n")
    for problem in problems:
        print(textwrap.fill(str(problem), width=100, initial_indent="  - ", subsequent_indent="    "))
    if problems and strict:
        raise typer.Exit(1)
