"""`dxtopics fit`."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from dxtopics.cli.cohort_options import takes_cohort
from dxtopics.cli.outputs import fit_option
from dxtopics.errors import DxtopicsError
from dxtopics.files import check_writable

if TYPE_CHECKING:
    from dxtopics.cohort import Cohort
    from dxtopics.inference.topics.fit import Fit


_TOPICS_HELP = "The number of topics, or a range such as 2..12 to choose from by cross-validation."


class Method(StrEnum):
    em = "em"
    nuts = "nuts"
    advi = "advi"


def _checked_topics(text: str) -> str:
    """Run as the options are parsed, so that a slip is caught before a large cohort is read."""
    _topic_counts(text)
    return text


def _topic_counts(text: str) -> range:
    found = re.fullmatch(r"\s*(\d{1,9})\s*(?:(?:\.\.|-|:)\s*(\d{1,9})\s*)?", text)
    if not found or not (counts := range(int(found[1]), int(found[2] or found[1]) + 1)):
        raise DxtopicsError(f"--topics takes a number, or a rising range such as 2..12, not {text!r}.")
    return counts


@takes_cohort
def fit(
    cohort: "Cohort",
    out: Annotated[Path, fit_option("Where to save the fit.")] = Path("fit.nc"),
    topics: Annotated[str, Option(metavar="K", callback=_checked_topics, help=_TOPICS_HELP)] = "10",
    folds: Annotated[int, Option(metavar="N", help="The folds that choose among --topics.")] = 5,
    method: Annotated[Method, Option(case_sensitive=False, help="The mode, draws, or an approximation.")] = Method.em,
    covariate: Annotated[list[str] | None, Option(metavar="HEADER", help="Shifts topics. Repeatable.")] = None,
    stratum: Annotated[list[str] | None, Option(metavar="HEADER", help="Shifts recording. Repeatable.")] = None,
    disease: Annotated[list[str] | None, Option(metavar="CODE", help="Model only these. Repeatable.")] = None,
    history_only: Annotated[list[str] | None, Option(metavar="CODE", help="Evidence, not outcome. Repeatable.")] = None,
    both_sexes: Annotated[list[str] | None, Option(metavar="CODE", help="Never single-sex. Repeatable.")] = None,
    min_cases: Annotated[int, Option(metavar="N", help="Model the diseases with this many new cases.")] = 10,
    bin_width: Annotated[float, Option(metavar="YEARS", help="The width of an age bin.")] = 1.0,
    ages: Annotated[tuple[float, float] | None, Option(metavar="FROM TO", help="The ages to model.")] = None,
    tolerance: Annotated[float | None, Option(metavar="X", help="How near the optimum EM or ADVI stops.")] = None,
    max_iterations: Annotated[int | None, Option(metavar="N", help="EM or ADVI gives up after N steps.")] = None,
    restarts: Annotated[int | None, Option(metavar="N", help="How many more starts EM tries.")] = None,
    draws: Annotated[int | None, Option(metavar="N", help="The draws of ADVI, or of each NUTS chain.")] = None,
    tune: Annotated[int | None, Option(metavar="N", help="The tuning draws of each NUTS chain.")] = None,
    chains: Annotated[int | None, Option(metavar="N", help="How many chains NUTS runs.")] = None,
    target_accept: Annotated[float | None, Option(metavar="P", help="Raise it if NUTS diverges.")] = None,
    batch_size: Annotated[int | None, Option(metavar="N", help="The people in a minibatch of ADVI.")] = None,
    start: Annotated[Path | None, Option(metavar="FILE", help="A saved fit to continue from.")] = None,
    direct_effects: Annotated[bool, Option(help="Fit direct effects after the topics.")] = True,
    intervals: Annotated[bool, Option(help="Work out EM's intervals, which take longer than the fit.")] = True,
    seed: Annotated[int, Option(metavar="N", min=0, help="The same seed gives the same fit.")] = 0,
) -> None:
    """Fit disease topics to a cohort, print them, and save the fit. Exits with 3 if the fit has not converged."""
    import dxtopics as dx
    from dxtopics.inference.topics.fitting import fitter

    check_writable(out, "fit")
    counts = _topic_counts(topics)
    print(cohort.report, end="\n\n")
    model = dx.TopicModel(
        cohort,
        counts[0],
        covariates=covariate or (),
        strata=stratum or (),
        diseases=disease or None,
        history_only=history_only or (),
        both_sexes=both_sexes or (),
        min_cases=min_cases,
        bin_width=bin_width,
        ages=ages,
    )
    options = {
        "tolerance": tolerance,
        "max_iterations": max_iterations,
        "restarts": restarts,
        "draws": draws,
        "tune": tune,
        "chains": chains,
        "target_accept": target_accept,
        "batch_size": batch_size,
        "start": start and dx.load(start),
    }
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    fitter(method.value, given)
    if len(counts) > 1:
        if start:
            raise DxtopicsError("--start continues one fit, so --topics must be that fit's number, not a range.")
        choice = dx.choose_topics(model, counts, folds=folds, seed=seed, **(given if method is Method.em else {}))
        print(choice, end="\n\n")
        model = choice.model
    with _kept_if_stopped(out) as progress:
        if method is not Method.em and not start:
            # The sampler would find this mode itself, but could not then hand it back when it is stopped.
            given["start"] = progress(dx.fit(model, seed=seed, direct_effects=False))
        result = progress(dx.fit(model, method.value, seed=seed, direct_effects=direct_effects, **given))
        result.save(out, intervals=intervals)
    # Without its people, a fit does not work out intervals just to check them.
    result = result if intervals else dx.Fit(result.design, result.idata)
    print(result, *result.diagnose().problems, f"Saved {out}", sep="\n\n")
    if not result.converged:
        raise SystemExit(3)


@contextmanager
def _kept_if_stopped(out: Path) -> Iterator[Callable[["Fit"], "Fit"]]:
    """Yield a function that takes each fit as it is reached. An interrupt saves the last, and stops the command."""
    from dxtopics.inference.topics.interrupts import finished

    reached: list[Fit] = []

    def progress(result: "Fit") -> "Fit":
        reached.append(result)
        return finished(result)

    try:
        yield progress
    except KeyboardInterrupt:
        if reached:
            # Intervals could take longer than a scheduler waits.
            reached[-1].save(out, intervals=False)
            print(f"Saved the fit so far in {out}. Continue with --start {out}", file=sys.stderr)
        raise
