"""`dxtopics predict` and `project`, and the options that they share with the commands that evaluate."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from dxtopics.cli.cohort_options import takes_cohort_for_fit
from dxtopics.cli.outputs import table_option
from dxtopics.errors import DxtopicsError

if TYPE_CHECKING:
    from dxtopics import Fit
    from dxtopics.cohort import Cohort

TableFile = Annotated[Path, table_option("A .csv, .tsv, .csv.gz or .parquet file.", "--out", "-o")]
AtAge = Annotated[str, Option(metavar="AGE", help="Predict from this age, or from entry, exit or another column.")]
Horizons = Annotated[list[float], Option("--horizon", metavar="YEARS", help="How far ahead. Repeatable.")]
Diseases = Annotated[list[str] | None, Option("--disease", metavar="CODE", help="Only these. Repeatable.")]
Endpoints = Annotated[
    list[str] | None, Option("--endpoint", metavar="NAME=CODE,CODE", help="The first of several codes. Repeatable.")
]
Washout = Annotated[float, Option(metavar="YEARS", help="Hide the diagnoses of these last years.")]
Paths = Annotated[int | None, Option(metavar="N", help="Futures to simulate for each person; more give less noise.")]
Seed = Annotated[int, Option(metavar="N", min=0, help="The same seed gives the same risks.")]


@takes_cohort_for_fit
def predict(
    fit: "Fit",
    cohort: "Cohort",
    at_age: AtAge,
    horizons: Horizons,
    out: TableFile = Path("risks.csv"),
    diseases: Diseases = None,
    endpoints: Endpoints = None,
    washout: Washout = 0.0,
    interval: Annotated[float | None, Option(metavar="P", help="Add a credible interval, such as 0.9.")] = None,
    paths: Paths = None,
    seed: Seed = 0,
) -> None:
    """Write each person's risks: one row a person, disease and horizon."""
    print(cohort.report, end="\n\n")
    fit.write_risks(
        out,
        cohort,
        parse_age(at_age),
        horizons,
        diseases=diseases or None,
        endpoints=parse_endpoints(endpoints),
        washout=washout,
        interval=interval,
        paths=paths,
        seed=seed,
    )
    kind = "risks with death competing" if fit.design.has_death else "net risks (the fit has no deaths)"
    print(f"Saved {out}: {kind}. A risk is empty where a person has the disease or is not under observation.")


@takes_cohort_for_fit
def project(
    fit: "Fit",
    cohort: "Cohort",
    at_age: AtAge = "exit",
    years: Annotated[int, Option(metavar="N", help="How many years ahead.")] = 10,
    out: TableFile = Path("projection.csv"),
    diseases: Diseases = None,
    endpoints: Endpoints = None,
    seed: Seed = 0,
) -> None:
    """Write the cases that a cohort can expect: one row a disease and year, with 95% intervals."""
    import dxtopics as dx
    from dxtopics.cohort.writing import table_format, write_table
    from dxtopics.models.topics.design import FEWEST_PEOPLE

    table_format(out)
    print(cohort.report, end="\n\n")
    named = parse_endpoints(endpoints)
    table = dx.project(fit, cohort, parse_age(at_age), years, diseases=diseases or None, endpoints=named, seed=seed)
    # The people at risk would tell how many have each disease already, however few they are.
    is_shown = table.pop("people") >= FEWEST_PEOPLE
    table.loc[~is_shown, "cases":] = None
    write_table(table, out, private=False)
    print(f"Saved {out}. A row is empty where fewer than {FEWEST_PEOPLE} people are at risk.")


def parse_age(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def parse_endpoints(items: list[str] | None) -> dict[str, list[str]]:
    endpoints: dict[str, list[str]] = {}
    for item in items or ():
        name, equals, codes = item.partition("=")
        if not equals or not name.strip():
            raise DxtopicsError(f"--endpoint takes NAME=CODE,CODE, not {item!r}.")
        endpoints.setdefault(name.strip(), []).extend(filter(None, map(str.strip, codes.split(","))))
    return endpoints
