"""What a pass over people adds up. Inside the kernel, an array whose last axis is topics is padded `Rows`."""

from typing import NamedTuple

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.models.topics.compiled.lanes import REGISTER, Lanes, Rows, compiled, copy_topics, total, zeros
from dxtopics.models.topics.compiled.tables import Tables

# What a pass returns besides the log-likelihood and its gradient. Each level includes those before it.
GRADIENT, COUNTS, ACTIVATIONS = 0, 1, 2


class Counts(NamedTuple):
    """Weighted sums over people."""

    cases: Floats  # (disease, age, topic) expected first diagnoses
    expected: Floats  # (disease, age, topic) expected time at risk × β
    stratum_expected: Floats  # (stratum, disease) `expected` × the squared contrast
    certainty: Floats  # (disease, topic) Σ E[u]² over first diagnoses
    prior: Floats  # (age, topic) Σ Θ over observed time
    posterior: Floats  # (age, topic) Σ E[u] over observed time
    baseline_information: Floats  # (age, topic) squared scores
    carryover_information: Floats  # (topic,)
    evidence_information: Floats  # (code, topic)


class Pass(NamedTuple):
    """What `run_kernel` returns. Arrays that were not asked for are empty."""

    log_likelihood: Floats  # (person,) not weighted
    gradient: Tables  # of the weighted sum
    counts: Counts
    prior: Floats  # (person, age, topic) Θ; NaN outside follow-up
    posterior: Floats  # (person, age, topic) E[u]
    pace_gradient: Floats  # (person,) of the weighted sum


@compiled
def empty_pass(lanes: Lanes, tables: Tables, n_people: int, n_paces: int, detail: int) -> Pass:
    """Padded sums of nothing. The gradient of `decay` is `folded`, and `evidence` has a row for the spare code."""
    (n_diseases, n_ages), n_codes = tables.common.shape, len(tables.evidence)
    counted, shown = n_diseases * (detail >= COUNTS), n_people * (detail >= ACTIVATIONS)
    gradient = Tables(
        common=np.zeros((n_diseases, n_ages)),
        stratum=np.zeros(tables.stratum.shape),
        level=zeros(lanes, (n_diseases,)),
        shape=zeros(lanes, (n_diseases, tables.shape.shape[1])),
        baseline=zeros(lanes, (n_ages,)),
        covariate=zeros(lanes, (len(tables.covariate),)),
        evidence=zeros(lanes, (n_codes + 1,)),
        decay=zeros(lanes[:REGISTER], (len(tables.decay),)),
    )
    counts = Counts(
        cases=zeros(lanes, (counted, n_ages)),
        expected=zeros(lanes, (counted, n_ages)),
        stratum_expected=np.zeros(tables.stratum.shape),
        certainty=zeros(lanes, (n_diseases,)),
        prior=zeros(lanes, (n_ages,)),
        posterior=zeros(lanes, (n_ages,)),
        baseline_information=zeros(lanes, (n_ages,)),
        carryover_information=zeros(lanes, (1,)),
        evidence_information=zeros(lanes, (n_codes + 1,)),
    )
    prior, posterior = zeros(lanes, (shown, n_ages)), zeros(lanes, (shown, n_ages))
    prior.array.fill(np.nan)
    posterior.array.fill(np.nan)
    return Pass(np.zeros(n_people), gradient, counts, prior, posterior, np.zeros(n_paces))


@compiled
def unpadded_pass(found: Pass, n_topics: int) -> Pass:
    """The sums as plain arrays, shaped like the tables."""
    gradient, counts = found.gradient, found.counts
    return Pass(
        found.log_likelihood,
        Tables(
            common=gradient.common,
            stratum=gradient.stratum,
            level=_unpadded(gradient.level, n_topics),
            shape=_unpadded(gradient.shape, n_topics),
            baseline=_unpadded(gradient.baseline, n_topics),
            covariate=_unpadded(gradient.covariate, n_topics),
            evidence=_unpadded(gradient.evidence, n_topics)[:-1],
            decay=_totals(gradient.decay),
        ),
        Counts(
            cases=_unpadded(counts.cases, n_topics),
            expected=_unpadded(counts.expected, n_topics),
            stratum_expected=counts.stratum_expected,
            certainty=_unpadded(counts.certainty, n_topics),
            prior=_unpadded(counts.prior, n_topics),
            posterior=_unpadded(counts.posterior, n_topics),
            baseline_information=_unpadded(counts.baseline_information, n_topics),
            carryover_information=_unpadded(counts.carryover_information, n_topics)[0],
            evidence_information=_unpadded(counts.evidence_information, n_topics)[:-1],
        ),
        _unpadded(found.prior, n_topics),
        _unpadded(found.posterior, n_topics),
        found.pace_gradient,
    )


@compiled
def _unpadded(rows: Rows, n_topics: int) -> Floats:
    array = np.empty(rows.array.shape[:-1] + (n_topics,))  # noqa: RUF005
    copy_topics(rows.array, array)
    return array


@compiled
def _totals(rows: Rows) -> Floats:
    totals = np.empty(len(rows.array))
    for row in range(len(totals)):
        totals[row] = total(rows[row])
    return totals
