"""`dxtopics predict`, `evaluate` and `report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from dxtopics.cli.cohort_options import takes_cohort_for_fit
from dxtopics.cli.outputs import output_option, table_option
from dxtopics.errors import DxtopicsError
from dxtopics.files import real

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
Scores = Annotated[
    list[str] | None,
    Option("--score", metavar="HEADER[=OUTCOME]", help="An outside score in the people table. Repeatable."),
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
    options = {"diseases": diseases or None, "endpoints": _endpoints(endpoints), "washout": washout}
    fit.write_risks(out, cohort, _age(at_age), horizons, **options, interval=interval, paths=paths, seed=seed)
    kind = "risks with death competing" if fit.design.has_death else "net risks (the fit has no deaths)"
    print(f"Saved {out}: {kind}. A risk is empty where a person has the disease or is not under observation.")


@takes_cohort_for_fit
def evaluate(
    fit: "Fit",
    cohort: "Cohort",
    at_age: AtAge,
    horizons: Horizons,
    out: TableFile = Path("evaluation.csv"),
    curves: Annotated[Path | None, table_option("Write the calibration curves too.", "--curves")] = None,
    diseases: Diseases = None,
    endpoints: Endpoints = None,
    scores: Scores = None,
    washout: Washout = 0.0,
    paths: Paths = None,
    seed: Seed = 0,
) -> None:
    """Score a fit's risks on held-out people, beside age and sex alone. The table does not hide small counts."""
    import dxtopics as dx
    from dxtopics.cohort.writing import table_format, write_table

    for path in filter(None, (out, curves)):
        table_format(path)
    if curves and real(curves) == real(out):
        raise DxtopicsError(f"--curves and --out both name {out}. Give each table its own file.")
    print(cohort.report, end="\n\n")
    options = _evaluation_options(diseases, endpoints, scores, washout)
    evaluation = dx.evaluate(fit, cohort, _age(at_age), horizons, **options, paths=paths, seed=seed)
    print(evaluation, end="\n\n")
    for table, target in ((evaluation.table, out), (evaluation.curves, curves)):
        if target:
            write_table(table, target)
            print(f"Saved {target}")


def _check_page(path: Path) -> None:
    from dxtopics.reporting.page import check_page

    check_page(path)


@takes_cohort_for_fit
def report(
    fit: "Fit",
    cohort: "Cohort | None" = None,
    out: Annotated[Path, output_option("The .html page to write.", _check_page)] = Path("report.html"),
    horizon: Annotated[
        float | None, Option(metavar="YEARS", help="Evaluate this far ahead on DIAGNOSES, which must be held out.")
    ] = None,
    at_age: AtAge = "entry",
    diseases: Diseases = None,
    endpoints: Endpoints = None,
    scores: Scores = None,
    washout: Washout = 0.0,
    hide_up_to: Annotated[int, Option(metavar="N", min=0, help="Hide counts from 1 to this.")] = 20,
    title: Annotated[str, Option(metavar="TEXT", help="The page's heading.")] = "Disease topics",
) -> None:
    """Write one HTML page about a fit, with the flow of DIAGNOSES if given. It holds no person-level data."""
    import dxtopics as dx

    options: dict[str, Any] = {}
    if cohort is not None and horizon is not None:
        options = {"test": cohort, "at_age": _age(at_age), "horizon": horizon}
        options |= _evaluation_options(diseases, endpoints, scores, washout)
    elif horizon is not None or at_age != "entry" or diseases or endpoints or scores or washout:
        raise DxtopicsError("To evaluate in the report, give both DIAGNOSES of held-out people and --horizon.")
    print(f"Saved {dx.report(fit, out, cohort=cohort, hide_up_to=hide_up_to, title=title, **options)}")


def _age(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _endpoints(items: list[str] | None) -> dict[str, list[str]]:
    endpoints: dict[str, list[str]] = {}
    for item in items or ():
        name, equals, codes = item.partition("=")
        if not equals or not name.strip():
            raise DxtopicsError(f"--endpoint takes NAME=CODE,CODE, not {item!r}.")
        endpoints.setdefault(name.strip(), []).extend(filter(None, map(str.strip, codes.split(","))))
    return endpoints


def _evaluation_options(
    diseases: list[str] | None, endpoints: list[str] | None, scores: list[str] | None, washout: float
) -> dict[str, Any]:
    outcomes: dict[str, list[str]] = {}
    for item in scores or ():
        header, _, outcome = item.partition("=")
        outcomes.setdefault(header.strip(), []).append(outcome.strip())
    outside = {header: dict.fromkeys(names, header) if all(names) else header for header, names in outcomes.items()}
    return {"diseases": diseases or None, "endpoints": _endpoints(endpoints), "scores": outside, "washout": washout}
