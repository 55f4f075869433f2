"""`dxtopics fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from dxtopics.cli.cohort_options import takes_cohort

if TYPE_CHECKING:
    from dxtopics.cohort import Cohort


@takes_cohort
def fit(
    cohort: "Cohort",
    out: Annotated[Path, Option("--out", "-o", metavar="FILE", help="Where to save the fit.")] = Path("fit.nc"),
    topics: Annotated[int, Option(metavar="K", help="The number of topics.")] = 10,
    covariate: Annotated[list[str] | None, Option(metavar="HEADER", help="Shifts topics. Repeatable.")] = None,
    stratum: Annotated[list[str] | None, Option(metavar="HEADER", help="Shifts recording. Repeatable.")] = None,
    disease: Annotated[list[str] | None, Option(metavar="CODE", help="Model only these. Repeatable.")] = None,
    history_only: Annotated[list[str] | None, Option(metavar="CODE", help="Evidence, not outcome. Repeatable.")] = None,
    min_cases: Annotated[int, Option(metavar="N", help="Model the diseases with this many new cases.")] = 10,
    bin_width: Annotated[float, Option(metavar="YEARS", help="The width of an age bin.")] = 1.0,
    ages: Annotated[tuple[float, float] | None, Option(metavar="FROM TO", help="The ages to model.")] = None,
    tolerance: Annotated[float | None, Option(metavar="NATS", help="EM stops this near the peak, a diagnosis.")] = None,
    max_iterations: Annotated[int | None, Option(metavar="N", help="EM gives up after this many steps.")] = None,
    restarts: Annotated[int | None, Option(metavar="N", help="How many more starts EM tries.")] = None,
    start: Annotated[Path | None, Option(metavar="FILE", help="A saved fit to continue from.")] = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="The same seed gives the same fit.")] = 0,
) -> None:
    """Fit disease topics to a cohort, print them, and save the fit. Exits with 3 if the fit has not converged."""
    import dxtopics as dx
    from dxtopics.files import check_writable

    check_writable(out)
    print(cohort.report, end="\n\n")
    model = dx.TopicModel(
        cohort,
        topics,
        covariates=covariate or (),
        strata=stratum or (),
        diseases=disease or None,
        history_only=history_only or (),
        min_cases=min_cases,
        bin_width=bin_width,
        ages=ages,
    )
    options = {
        "tolerance": tolerance,
        "max_iterations": max_iterations,
        "restarts": restarts,
        "start": start and dx.load(start),
    }
    result = dx.fit(
        model, "em", seed=seed, progress=None, **{name: value for name, value in options.items() if value is not None}
    )
    result.save(out)
    print(result, f"Saved {out}", sep="\n\n")
    if not result.converged:
        raise SystemExit(3)
