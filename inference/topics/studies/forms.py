"""Each disease as a mixture of forms, one for each topic that it comes from.

A topic's *form* of a disease behaves as the topic's typical diseases do: its hazard rises and falls with theirs, and it
is the same evidence about what comes next. The loadings cannot give a disease's forms, because every topic takes a
share of every disease, and a quiet or background topic takes a large one.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from dxtopics.arrays import Flags, Floats
from dxtopics.inference.topics.results.descriptions import followed, standardised_ratios, topic_kinds
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.studies.membership import member_weights
from dxtopics.models.topics.hazards import bin_rates

# A form with under this share of the cases of a disease's commonest form is taken for noise in the fitted hazards.
_RAREST_FORM = 0.1


class Forms(NamedTuple):
    """The tables that attribution reads. A form has the number of its topic.

    In a bin in which topic j is active, the rate of form k of disease d is
    `part[d, k] * rates[bin, d, k] * profile[bin, k, j]`, up to a factor that all the disease's forms share.
    """

    rates: Floats  # (age, disease, topic), with every stratum at its average
    part: Floats  # (disease, form): how much of the disease's rate under the form's own topic is that form's
    profile: Floats  # (age, form, topic): the form's rate under each topic, over its rate under its own
    baseline: Floats  # (age, topic): the weights behind Θ in someone with no history
    evidence: Floats  # (code, topic): what a diagnosis adds to those weights
    form_evidence: Floats  # (form, topic): what it would add if its form were known
    decay: Floats  # (lag,)


def forms_of(fit: Fitted) -> Forms:
    """The forms of a fit's diseases, at its mode or its posterior mean."""
    tables, aggregates = fit.layout.tables(fit.draws.centre), fit.idata["aggregates"]
    typical, ratios = typical_diseases(fit), standardised_ratios(fit, followed(fit) + 1e-9, tables)
    typical_ratios, has_form = ratios @ typical.T, typical.any(1)
    shares = _shares(ratios, typical_ratios, has_form, aggregates["person_time"].to_numpy())

    rates = np.ascontiguousarray(bin_rates(fit.design, tables, np.zeros(len(tables.stratum))).swapaxes(1, 2))
    theta = aggregates["theta"].fillna(aggregates["person_time"]).to_numpy()
    profile = np.array([typical @ (now / (now @ mean)[:, None]) for now, mean in zip(rates, theta, strict=True)])
    profile /= np.where(has_form, profile.diagonal(axis1=1, axis2=2), 1)[..., None]
    part, evidence = shares * typical_ratios.diagonal() / ratios.T, np.exp(tables.evidence)
    return Forms(
        rates,
        np.ascontiguousarray(part),
        profile,
        np.exp(tables.baseline),
        evidence,
        typical @ evidence[: typical.shape[1]],
        np.exp(tables.decay),
    )


def typical_diseases(fit: Fitted) -> Floats:
    """(topic, disease): weights that sum to 1, and favour common diseases that belong firmly to the topic and no other.

    They are all 0 for a topic that is no subtype: a quiet, background or faded one, or one with no diseases of its own.
    """
    members = member_weights(fit)
    weights = fit.shared_cases.sum(0) * members * np.square(members / np.maximum(members.sum(0), 1e-300))
    specific = weights * np.equal(topic_kinds(fit), "")[:, None]
    if not specific.any():
        # With nothing to tell apart, one topic takes every disease.
        specific[weights.sum(1).argmax()] = 1
    return np.asarray(specific / np.maximum(specific.sum(1, keepdims=True), 1e-300))


def _shares(ratios: Floats, typical_ratios: Floats, has_form: Flags, time: Floats) -> Floats:
    """(disease, form): each form's share of a disease's cases.

    It is the mixture of `typical_ratios` (topic, form) that comes nearest to the disease's own hazard `ratios` (topic,
    disease), where each topic counts by its share of `time`.
    """
    scale = np.sqrt(time)[:, None]
    columns, shares = typical_ratios * scale, np.zeros(ratios.T.shape)
    for row, target in zip(shares, (ratios * scale).T, strict=True):
        first = nnls(columns[:, has_form], target)[0]
        kept = np.flatnonzero(has_form)[first >= _RAREST_FORM * first.max()]
        row[kept] = nnls(columns[:, kept], target)[0]
    return np.asarray(shares / shares.sum(1, keepdims=True))
