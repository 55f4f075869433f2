"""`dxtopics evaluate`, `report` and `export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from dxtopics.cli.cohort_options import takes_cohort_for_fit
from dxtopics.cli.outputs import folder_option, output_option, table_option
from dxtopics.cli.prediction import (
    Diseases,
    Endpoints,
    Horizons,
    Paths,
    Seed,
    TableFile,
    Washout,
    parse_age,
    parse_endpoints,
)
from dxtopics.errors import DxtopicsError
from dxtopics.files import real

if TYPE_CHECKING:
    from dxtopics import Cohort, Fit

_AGES_HELP = "Predict from this age, or from entry, exit or another column. Ages are repeatable."
AtAges = Annotated[list[str] | None, Option("--at-age", metavar="AGE", help=_AGES_HELP)]
Scores = Annotated[
    list[str] | None,
    Option("--score", metavar="HEADER[=OUTCOME]", help="An outside score in the people table. Repeatable."),
]
By = Annotated[str | None, Option(metavar="HEADER", help="Score each level of this column too, as a subgroup.")]
Thresholds = Annotated[
    list[float] | None,
    Option("--threshold", metavar="RISK", help="A point of the decision curves, as 0.1. Repeatable."),
]
OneHorizon = Annotated[
    float | None, Option(metavar="YEARS", help="Evaluate this far ahead on DIAGNOSES, which must be held out.")
]
HideUpTo = Annotated[int, Option(metavar="N", min=0, help="Hide counts from 1 to this.")]


@takes_cohort_for_fit
def evaluate(
    fit: "Fit",
    cohort: "Cohort",
    at_age: AtAges,
    horizons: Horizons,
    out: TableFile = Path("evaluation.csv"),
    curves: Annotated[Path | None, table_option("Write the calibration curves too.", "--curves")] = None,
    decisions: Annotated[Path | None, table_option("Write the decision curves too.", "--decisions")] = None,
    diseases: Diseases = None,
    endpoints: Endpoints = None,
    scores: Scores = None,
    by: By = None,
    thresholds: Thresholds = None,
    washout: Washout = 0.0,
    hide_up_to: HideUpTo = 9,
    paths: Paths = None,
    seed: Seed = 0,
) -> None:
    """Score a fit's risks on held-out people, beside age and sex alone."""
    import dxtopics as dx
    from dxtopics.cohort.writing import table_format, write_table
    from dxtopics.reporting.disclosure import Disclosure
    from dxtopics.reporting.scores import endpoint_members

    targets = [path for path in (out, curves, decisions) if path]
    for number, path in enumerate(targets):
        table_format(path)
        if real(path) in map(real, targets[:number]):
            raise DxtopicsError(f"Two options both name {path}. Give each table its own file.")
    if bool(decisions) != bool(thresholds):
        raise DxtopicsError("--decisions and --threshold go together: the curves at those thresholds go in that file.")
    print(cohort.report, end="\n\n")
    options = _options(at_age, diseases, endpoints, scores, by, thresholds, washout)
    whole = dx.evaluate(
        fit, cohort, horizon=horizons, **options, min_cases=max(hide_up_to + 1, 10), paths=paths, seed=seed
    )
    print(whole, end="\n\n")
    safe = Disclosure(hide_up_to).evaluation(whole, endpoint_members(fit, options.get("endpoints")))
    table = whole.table.loc[:, :"score"].join(safe.table.loc[:, "people":].convert_dtypes(convert_floating=False))
    for rows, target in ((table, out), (safe.curves, curves), (safe.decisions, decisions)):
        if target:
            write_table(rows, target, private=not hide_up_to)
            print(f"Saved {target}")
    if empty := len(whole.table) - len(safe.table):
        print(f"Rows left empty, to hide counts from 1 to {hide_up_to}: {empty:,}. --hide-up-to 0 fills them.")


def _check_page(path: Path) -> None:
    from dxtopics.reporting.page import check_page

    check_page(path)


@takes_cohort_for_fit
def report(
    fit: "Fit",
    cohort: "Cohort | None" = None,
    out: Annotated[Path, output_option("The .html page to write.", _check_page)] = Path("report.html"),
    horizon: OneHorizon = None,
    at_age: AtAges = None,
    diseases: Diseases = None,
    endpoints: Endpoints = None,
    scores: Scores = None,
    by: By = None,
    thresholds: Thresholds = None,
    washout: Washout = 0.0,
    hide_up_to: HideUpTo = 20,
    title: Annotated[str, Option(metavar="TEXT", help="The page's heading.")] = "Disease topics",
) -> None:
    """Write one HTML page about a fit, with Table 1 of DIAGNOSES if given. It holds no person-level data."""
    import dxtopics as dx

    options = _people(cohort, horizon, _options(at_age, diseases, endpoints, scores, by, thresholds, washout))
    print(f"Saved {dx.report(fit, out, hide_up_to=hide_up_to, title=title, **options)}")


@takes_cohort_for_fit
def export(
    fit: "Fit",
    cohort: "Cohort | None" = None,
    out: Annotated[Path, folder_option()] = Path("export"),
    horizon: OneHorizon = None,
    at_age: AtAges = None,
    diseases: Diseases = None,
    endpoints: Endpoints = None,
    scores: Scores = None,
    by: By = None,
    thresholds: Thresholds = None,
    washout: Washout = 0.0,
    hide_up_to: HideUpTo = 20,
) -> None:
    """Write the report's tables as CSV and its figures as PDF, with the same small counts hidden."""
    import dxtopics as dx

    options = _people(cohort, horizon, _options(at_age, diseases, endpoints, scores, by, thresholds, washout))
    print(f"Saved in {dx.export(fit, out, hide_up_to=hide_up_to, **options)}: see its README.txt.")


def _people(cohort: "Cohort | None", horizon: float | None, options: dict[str, Any]) -> dict[str, Any]:
    """DIAGNOSES is described, and with a horizon it is evaluated too."""
    if cohort is not None and horizon is not None:
        return {"cohort": cohort, "test": cohort, "horizon": horizon, **options}
    if horizon is not None or options not in ({}, {"at_age": "entry"}):
        raise DxtopicsError("To evaluate in the report, give both DIAGNOSES of held-out people and --horizon.")
    return {"cohort": cohort}


def _options(
    at_age: list[str] | None,
    diseases: list[str] | None,
    endpoints: list[str] | None,
    scores: list[str] | None,
    by: str | None,
    thresholds: list[float] | None,
    washout: float,
) -> dict[str, Any]:
    """Those options of `dx.evaluate` that were given."""
    outcomes: dict[str, list[str]] = {}
    for item in scores or ():
        header, _, outcome = item.partition("=")
        outcomes.setdefault(header.strip(), []).append(outcome.strip())
    options = {
        "diseases": diseases,
        "endpoints": parse_endpoints(endpoints),
        "scores": {
            header: dict.fromkeys(names, header) if all(names) else header for header, names in outcomes.items()
        },
        "by": by,
        "thresholds": thresholds,
        "washout": washout,
    }
    ages = [parse_age(age) for age in at_age or ()]
    start = {"at_age": ages if len(ages) > 1 else ages[0]} if ages else {}
    return start | {name: value for name, value in options.items() if value}
