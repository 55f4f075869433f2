"""The chance of each form of a diagnosis, by Bayes' rule on the rest of the person's record.

A *visit* is all of a person's diagnoses in one age bin. The likelihood is that of what each visit held, given that it
took place. It therefore needs no age at entry or exit, and a gap in the records is no evidence.
"""

from typing import NamedTuple

import numpy as np

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.compiling import cached
from dxtopics.inference.topics.studies.forms import Forms
from dxtopics.models.topics.compiled.lanes import compiled
from dxtopics.models.topics.compiled.theta import lag

# These bounds on the rate of all diagnoses in a bin keep rounding from making any visit impossible.
_LOWEST_RATE, _HIGHEST_RATE = 1e-12, 100.0


class Records(NamedTuple):
    """Some people's diagnoses, in order of person and age."""

    starts: Ints  # (person + 1,) where each person's records begin
    sex: Ints  # (person,)
    code: Ints  # (record,) positions in the design's codes
    onset: Ints  # (record,) age bins, negative before the grid
    wanted: Flags  # (record,) whether to attribute it


class _Visits(NamedTuple):
    """One person's visits. All but `onset` are (visit, topic)."""

    onset: Ints
    weights: Floats  # Θ before the visit, not yet normalised
    these: Floats  # in proportion to the chance of exactly the visit's diagnoses
    some: Floats  # the chance of any diagnosis


@cached
def likeliest_forms(forms: Forms, total_rates: Floats, records: Records) -> tuple[Ints, Floats]:
    """(record,) twice: the likeliest form and its probability, or −1 and NaN where the record is not wanted.

    Args:
        total_rates: (sex, age, topic) the rate of all the diseases that someone of each sex can be diagnosed with.
    """
    found, probability = np.full(len(records.code), -1, np.int16), np.full(len(records.code), np.nan)
    chances = np.empty(forms.part.shape[1])
    for person, sex in enumerate(records.sex):
        start, stop = records.starts[person], records.starts[person + 1]
        if not records.wanted[start:stop].any():
            continue
        visits = _visits(forms, total_rates[sex], records.code[start:stop], records.onset[start:stop])
        for record in range(start, stop):
            if records.wanted[record]:
                _weigh(forms, visits, records.code[record], records.onset[record], chances)
                found[record], probability[record] = chances.argmax(), chances.max()
    return found, probability


@compiled
def _visits(forms: Forms, total_rates: Floats, code: Ints, onset: Ints) -> _Visits:
    n_diseases, n_topics = forms.part.shape
    bins = np.unique(onset[code < n_diseases])
    weights, these, some = np.empty((3, len(bins), n_topics))
    for visit, when in enumerate(bins):
        age = max(when, 0)
        weights[visit], these[visit], at_risk = forms.baseline[age], 1.0, total_rates[age].copy()
        for record in range(np.searchsorted(onset, when, side="right")):
            its, is_disease = code[record], code[record] < n_diseases
            if onset[record] < when:
                decay = forms.decay[lag(when, onset[record])]
                for topic in range(n_topics):
                    weights[visit, topic] += decay * forms.evidence[its, topic]
                    at_risk[topic] -= forms.rates[age, its, topic] if is_disease else 0.0
            elif is_disease:
                these[visit] *= forms.rates[age, its]
                these[visit] /= these[visit].max()
        for topic in range(n_topics):
            rate = min(max(at_risk[topic], _LOWEST_RATE), _HIGHEST_RATE)
            these[visit, topic] *= np.exp(-rate)
            some[visit, topic] = -np.expm1(-rate)
    return _Visits(bins, weights, these, some)


@compiled
def _weigh(forms: Forms, visits: _Visits, disease: int, onset: int, chances: Floats) -> None:
    """Fill `chances` (form,) for one diagnosis."""
    own, age, topics = np.searchsorted(visits.onset, onset), max(onset, 0), range(len(chances))
    rates, evidence = forms.rates[age, disease], forms.evidence[disease]
    # The past and the rest of the visit say which topic was active, and so how likely each form was to arrive.
    chances[:] = 0.0
    candidates = np.flatnonzero(forms.part[disease])
    for form in candidates:
        for topic in topics:
            active = visits.weights[own, topic] * visits.these[own, topic] / rates[topic]
            chances[form] += active * forms.profile[age, form, topic]
        chances[form] *= forms.part[disease, form] * rates[form]
    chances /= chances.sum()
    if len(candidates) == 1:
        return
    # Each later visit is likelier after some forms than after others.
    for later in range(own + 1, len(visits.onset)):
        decay = forms.decay[lag(visits.onset[later], onset)]
        for form in candidates:
            these = some = 0.0
            for topic in topics:
                weight = max(visits.weights[later, topic] - decay * evidence[topic], 0.0)
                weight += decay * forms.form_evidence[form, topic]
                these += weight * visits.these[later, topic]
                some += weight * visits.some[later, topic]
            chances[form] *= these / some
        chances /= chances.sum()
