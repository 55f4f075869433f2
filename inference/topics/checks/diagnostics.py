"""What is wrong with a fit, and what to try, in plain words."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from html import escape

import numpy as np
import pandas as pd

from dxtopics.cohort import Cohort
from dxtopics.inference.scores import pareto_limit
from dxtopics.inference.topics.checks.convergence import method_findings
from dxtopics.inference.topics.checks.findings import Finding, finding
from dxtopics.inference.topics.checks.leave_one_out import leave_one_out
from dxtopics.inference.topics.results.alignment import similarity
from dxtopics.inference.topics.results.descriptions import FADED, topic_kinds
from dxtopics.inference.topics.results.fitted import Fitted

_DUPLICATE_OVERLAP, _LOWEST_AGREEMENT = 0.98, 0.9
# A restart that ends this many nats a diagnosis below the best, or more, is simply a worse fit.
_RIVAL_NATS = 0.005


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """Every check that applies to a fit. Print it, or use `ok`, `problems` and `to_frame()`."""

    findings: tuple[Finding, ...]

    @property
    def problems(self) -> list[Finding]:
        """The checks that failed."""
        return [each for each in self.findings if each.passed is False]

    @property
    def ok(self) -> bool:
        """Whether no check failed."""
        return not self.problems

    def to_frame(self) -> pd.DataFrame:
        """One row a check, indexed by name: `passed`, `message` and `advice`."""
        return pd.DataFrame(map(asdict, self.findings)).set_index("name")

    def __repr__(self) -> str:
        return "\n".join(map(str, self.findings))

    def _repr_html_(self) -> str:
        rows = (
            f"<li><strong>{each.verdict}, {each.name}.</strong> {escape(f'{each.message} {each.advice}'.strip())}</li>"
            for each in self.findings
        )
        return f"<ul>{''.join(rows)}</ul>"


def diagnose(fit: Fitted, cohort: Cohort | None = None) -> Diagnosis:
    """Say what is wrong with the fit, and what to try.

    It checks convergence (for NUTS: R-hat, effective size and divergences), empty and duplicate topics, and
    whether EM's restarts agree. NUTS's Pareto k is checked too, given the training `cohort` or after
    `add_log_likelihood`.
    """
    return Diagnosis((*method_findings(fit), *_pareto(fit, cohort), *_topics(fit), *_restarts(fit)))


def _pareto(fit: Fitted, cohort: Cohort | None) -> Iterator[Finding]:
    if fit.method != "nuts":
        return
    if cohort is None and "log_likelihood" not in fit.idata:
        yield Finding("Pareto k", None, "It needs the training people: use diagnose(cohort).")
        return
    result = leave_one_out(fit, cohort)
    limit, shapes = pareto_limit(result.draws), result.pareto_k
    count = int((shapes > limit).sum())
    yield finding(
        "Pareto k",
        count == 0,
        f"{count:,} of {len(shapes):,} people have a Pareto k above {limit:.2f}; the largest is {shapes.max():.2f}.",
        "The posterior leans on these people, so LOO is unreliable for them. Check their records, or compare on "
        "held-out people with compare(fits, test=).",
    )


def _topics(fit: Fitted) -> Iterator[Finding]:
    n_topics, cases = fit.design.n_topics, fit.shared_cases
    if n_topics == 1:
        return
    shares = cases.sum(1) / max(cases.sum(), 1e-300)
    empty = np.flatnonzero(np.array(topic_kinds(fit)) == FADED)
    yield finding(
        "empty topics",
        not len(empty),
        f"The data do not support topic {', '.join(map(str, empty))}, which faded out."
        if len(empty)
        else "Every topic is in use.",
        f"Refit with n_topics={max(n_topics - len(empty), 1)}, or let choose_topics decide.",
    )
    # Two topics with the same diseases are still distinct if one is much the more potent.
    potency = np.log(np.maximum(shares, 1e-300) / np.maximum(fit.idata["aggregates"]["person_time"].to_numpy(), 1e-300))
    overlap = np.triu(similarity(cases, cases), 1) * (np.abs(potency[:, None] - potency) < np.log(3))
    overlap[empty] = overlap[:, empty] = 0
    pairs = [f"{one} and {other}" for one, other in np.argwhere(overlap > _DUPLICATE_OVERLAP)]
    yield finding(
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
        yield Finding("restarts", None, "EM ran from one start; restarts=3 would show whether others agree.")
        return
    differs = agreements < _LOWEST_AGREEMENT
    rivals = differs & (heights.max() - heights < _RIVAL_NATS * fit.idata["aggregates"]["cases"].sum().item())
    agreeing = int((~differs).sum())
    message = (
        f"{agreeing} of {len(heights)} starts of EM give {_LOWEST_AGREEMENT:.0%} of diagnoses or more the same topic."
    )
    if rivals.any():
        message += f" One that agrees on {agreements[rivals].min():.0%} fits almost as well."
    yield finding(
        "restarts",
        agreeing > 1 and not rivals.any(),
        message,
        "These topics are one reading of the data among several, and intervals cover only this one. Raise restarts, "
        "use fewer topics, and interpret only the topics that recur.",
    )
