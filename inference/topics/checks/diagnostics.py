"""What is wrong with a fit, and what to try, in plain words."""

import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dxtopics.cohort import Cohort
from dxtopics.errors import DxtopicsWarning
from dxtopics.inference.topics.checks.leave_one_out import leave_one_out, pareto_limit
from dxtopics.inference.topics.results.alignment import similarity
from dxtopics.inference.topics.results.fitted import Fitted

HIGHEST_R_HAT, LOWEST_ESS = 1.01, 400
# A topic is empty below this share of an even split of the diagnoses.
_EMPTY_SHARE = 0.05
_DUPLICATE_OVERLAP, _LOWEST_AGREEMENT = 0.98, 0.9
# A restart that ends this many nats a diagnosis below the best, or more, is simply a worse fit.
_RIVAL_NATS = 0.005


@dataclass(frozen=True)
class Finding:
    """One check: a short stable name, whether it passed, what was seen, and what to try if it failed."""

    name: str
    passed: bool
    message: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{'ok' if self.passed else 'PROBLEM':<8} {self.name}: {self.message} {self.advice}".rstrip()


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """Every check that applies to a fit. Print it, or use `ok`, `problems` and `to_frame()`."""

    findings: tuple[Finding, ...]

    @property
    def problems(self) -> list[Finding]:
        """The checks that failed."""
        return [finding for finding in self.findings if not finding.passed]

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return not self.problems

    def to_frame(self) -> pd.DataFrame:
        """One row a check, indexed by name: `passed`, `message` and `advice`."""
        return pd.DataFrame(map(asdict, self.findings)).set_index("name")

    def __repr__(self) -> str:
        return "\n".join(map(str, self.findings))

    def _repr_html_(self) -> str:
        rows = (
            f"<li><strong>{'OK' if each.passed else 'Problem'}, {each.name}.</strong> "
            f"{escape(f'{each.message} {each.advice}'.strip())}</li>"
            for each in self.findings
        )
        return f"<ul>{''.join(rows)}</ul>"


def diagnose(fit: Fitted, cohort: Cohort | None = None) -> Diagnosis:
    """Say what is wrong with the fit, and what to try.

    It checks convergence (for NUTS: R-hat, effective size and divergences), empty and duplicate topics, and
    whether EM's restarts agree. NUTS's Pareto k is checked too, given the training `cohort` or after
    `add_log_likelihood`.
    """
    own = _optimiser(fit) if fit.method in ("em", "advi") else sampling_findings(fit)
    return Diagnosis((*own, *_pareto(fit, cohort), *_topics(fit), *_restarts(fit)))


def with_verdict[F: Fitted](fit: F) -> F:
    """Record whether the chains converged, and warn if they did not."""
    if problems := [finding.message for finding in sampling_findings(fit) if not finding.passed]:
        fit.idata.attrs["converged"] = 0
        warnings.warn(
            f"The chains have not converged. {' '.join(problems)} fit.diagnose() says what to try.",
            DxtopicsWarning,
            stacklevel=4,
        )
    return fit


def _finding(name: str, passed: object, message: str, advice: str) -> Finding:
    return Finding(name, bool(passed), message, "" if passed else advice)


def _optimiser(fit: Fitted) -> Iterator[Finding]:
    steps = f"{fit.idata.attrs['iterations']:,} steps"
    message = f"{fit.method.upper()} " + (
        f"converged in {steps}." if fit.converged else f"stopped after {steps}, too soon."
    )
    advice = "Continue with fit(model, start=this_fit), or raise max_iterations."
    if fit.method == "advi":
        advice = "Raise max_iterations or batch_size, or use method='nuts'."
        message += " It is an approximation, whose intervals tend to be too narrow."
    yield _finding("convergence", fit.converged, message, advice)


def sampling_findings(fit: Fitted) -> Iterator[Finding]:
    """R-hat, effective size and divergences, over what the data identify and any hyperparameters."""
    from arviz_stats.base.array import array_stats

    variables = dict(fit.idata["posterior"].data_vars)
    if "hyperparameters" in fit.idata:
        variables |= dict(fit.idata["hyperparameters"].to_dataset().drop_dims("person", errors="ignore"))
    n_chains, n_draws = fit.draws.chains.shape[:2]
    if n_draws < 4:
        yield _finding("effective size", False, f"There are only {n_draws} draws a chain.", "Raise draws.")
        return
    if n_chains > 1:
        r_hat, where = _extreme(variables, array_stats.rhat, np.argmax)
        yield _finding(
            "R-hat",
            r_hat <= HIGHEST_R_HAT,
            f"The largest R-hat is {r_hat:.3f}, for {where}; chains agree up to {HIGHEST_R_HAT}.",
            "Raise draws and tune."
            if r_hat < 1.1
            else "If more draws do not help, the chains have found different topics: use fewer topics.",
        )
    elif fit.method == "nuts":
        yield _finding("R-hat", False, "One chain cannot show whether chains agree.", "Use chains=4.")
    ess, where = _extreme(variables, array_stats.ess, np.argmin)
    yield _finding(
        "effective size",
        ess >= LOWEST_ESS,
        f"The smallest bulk effective size is {ess:,.0f}, for {where}; intervals need {LOWEST_ESS}.",
        f"Use about draws={int(np.ceil(1.2 * n_draws * LOWEST_ESS / ess / 100)) * 100}.",
    )
    if "sample_stats" in fit.idata and "diverging" in fit.idata["sample_stats"]:
        count = int(fit.idata["sample_stats"]["diverging"].sum())
        yield _finding(
            "divergences",
            count == 0,
            f"{count:,} of {n_chains * n_draws:,} draws diverged.",
            "Part of the posterior may have been missed. Raise target_accept toward 0.99, or use fewer topics.",
        )


def _extreme(variables: dict[Any, xr.DataArray], statistic: Any, pick: Any) -> tuple[float, str]:
    """The extreme of a statistic of (..., chain, draw) arrays, and the cell that has it."""
    found = []
    for name, variable in variables.items():
        draws = variable.transpose(..., "chain", "draw")
        cells = draws.to_numpy().reshape(-1, *draws.shape[-2:])
        # With one topic its loadings are constant, and ages with few people are hidden.
        varies = np.flatnonzero(np.ptp(cells, axis=(1, 2)) > 1e-12 * np.abs(cells).max((1, 2)))
        if len(varies):
            # A chain that never moves has no variance.
            with np.errstate(divide="ignore", invalid="ignore"):
                values = np.nan_to_num(statistic(cells[varies]), nan=np.inf if pick is np.argmax else 1, posinf=np.inf)
            index = np.unravel_index(varies[pick(values)], draws.shape[:-2])
            labels = [f"{dim} {draws[dim].to_numpy()[at]}" for dim, at in zip(draws.dims, index, strict=False)]
            found.append((float(values[pick(values)]), f"{name} ({', '.join(labels)})" if labels else str(name)))
    return found[pick([value for value, _ in found])] if found else (np.inf if pick is np.argmax else 1.0, "everything")


def _pareto(fit: Fitted, cohort: Cohort | None) -> Iterator[Finding]:
    if fit.method != "nuts" or (cohort is None and "log_likelihood" not in fit.idata):
        return
    result = leave_one_out(fit, cohort)
    limit, shapes = pareto_limit(result.draws), result.pareto_k
    count = int((shapes > limit).sum())
    yield _finding(
        "Pareto k",
        count == 0,
        f"{count:,} of {len(shapes):,} people have a Pareto k above {limit:.2f}; the largest is {shapes.max():.2f}.",
        "The posterior leans on these people, so LOO is unreliable for them. Check their records, or compare on "
        "held-out people with compare(fits, test=).",
    )


def _topics(fit: Fitted) -> Iterator[Finding]:
    n_topics, cases = fit.design.n_topics, fit.topic_cases()
    if n_topics == 1:
        return
    shares = cases.sum(1) / max(cases.sum(), 1e-300)
    # A topic with few diagnoses and much time is the quiet one, and has its use.
    empty = np.flatnonzero(
        np.maximum(shares, fit.idata["aggregates"]["person_time"].to_numpy()) < _EMPTY_SHARE / n_topics
    )
    yield _finding(
        "empty topics",
        not len(empty),
        f"Almost no diagnoses or time belong to topic {', '.join(map(str, empty))}."
        if len(empty)
        else "Every topic is in use.",
        f"Refit with n_topics={n_topics - len(empty)}, or let choose_topics decide.",
    )
    # Two topics with the same diseases are still distinct if one is much the more potent.
    potency = np.log(np.maximum(shares, 1e-300) / np.maximum(fit.idata["aggregates"]["person_time"].to_numpy(), 1e-300))
    overlap = np.triu(similarity(cases, cases), 1) * (np.abs(potency[:, None] - potency) < np.log(3))
    pairs = [f"{one} and {other}" for one, other in np.argwhere(overlap > _DUPLICATE_OVERLAP)]
    yield _finding(
        "duplicate topics",
        not pairs,
        f"These topics give the same diseases at similar rates: {'; '.join(pairs[:10])}."
        if pairs
        else "No two topics are alike.",
        "The data cannot tell them apart. Use fewer topics, or let choose_topics decide.",
    )


def _restarts(fit: Fitted) -> Iterator[Finding]:
    if "em" not in fit.idata or fit.design.n_topics == 1:
        return
    heights, agreements = (fit.idata["em"][f"start_{name}"].to_numpy() for name in ("log_posterior", "agreement"))
    if len(heights) == 1:
        yield Finding("restarts", True, "EM ran from one start; restarts=3 would show whether others agree.")
        return
    differs = agreements < _LOWEST_AGREEMENT
    rivals = differs & (heights.max() - heights < _RIVAL_NATS * fit.idata["aggregates"]["cases"].sum().item())
    agreeing = int((~differs).sum())
    message = (
        f"{agreeing} of {len(heights)} starts of EM give {_LOWEST_AGREEMENT:.0%} of diagnoses or more the same topic."
    )
    if rivals.any():
        message += f" One that agrees on {agreements[rivals].min():.0%} fits almost as well."
    yield _finding(
        "restarts",
        agreeing > 1 and not rivals.any(),
        message,
        "These topics are one reading of the data among several, and intervals cover only this one. Raise restarts, "
        "use fewer topics, and interpret only the topics that recur.",
    )
