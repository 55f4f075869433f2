"""The factor as an ordinary PyMC model: the logistic regression of real against imagined diagnoses, written out."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.sparse import csr_array, hstack, kron, vstack

from dxtopics.arrays import Ints
from dxtopics.models.topics.direct.factor import Factor, members
from dxtopics.models.topics.direct.linear import Samples
from dxtopics.models.topics.direct.regression import diseases_of
from dxtopics.models.topics.direct.terms import AGE, ENTRY, LEVEL, PERSON, TOPICS, Terms, count_features, count_sources

KINDS = ("level", "age", "topics", "entry", "sex", "covariate", "lasting", "recent")
_LEVEL_SCALE = 10.0


def kinds_of(factor: Factor) -> Ints:
    """(cell,): positions in `KINDS`."""
    first_link = count_features(factor.terms)
    kinds = np.digitize(factor.source, [AGE, TOPICS, ENTRY, PERSON, PERSON + 1, first_link])
    return np.asarray(kinds + (factor.source - first_link).clip(0) % 2)


def source_values(samples: Samples, terms: Terms) -> csr_array:
    """(sample, source): the features, then the earlier diagnoses below each node, in full and fading."""
    size, history = len(samples.age), samples.history.astype(int)
    timely = np.pad(samples.timely, ((0, 0), (0, PERSON - TOPICS - samples.timely.shape[1])))
    features = np.column_stack([np.ones(size), terms.ages[samples.age], timely, samples.personal[samples.person]])
    sample = np.repeat(np.arange(size), history)
    record = samples.begin[sample] + np.arange(len(sample)) - (history.cumsum() - history)[sample]
    fade = terms.fade[np.maximum(samples.age[sample].astype(int) - samples.onset[record] - 1, 0)]
    values, columns = np.column_stack([np.ones(len(fade)), fade]), 2 * samples.code[record, None].astype(int) + [0, 1]
    by_code = csr_array((values.ravel(), (sample.repeat(2), columns.ravel())), (size, 2 * len(terms.parent)))
    return csr_array(hstack([csr_array(features), by_code @ kron(members(terms).T, np.eye(2), "csr")]))


def declare(factor: Factor, parts: Sequence[Samples]) -> pm.Model:
    """One normal variable for each kind of effect, with the priors that were learned, starting at the fit's values."""
    terms, kinds = factor.terms, kinds_of(factor)
    values = vstack([source_values(part, terms) for part in parts]).tocoo()
    disease = np.concatenate([diseases_of(part) for part in parts])
    offset, weight, is_real = (
        np.concatenate([getattr(part, name) for part in parts], dtype=float) for name in ("offset", "weight", "is_real")
    )
    scale = np.where(factor.source == LEVEL, _LEVEL_SCALE, factor.prior_scale)
    with pm.Model() as model:
        by_node = pt.zeros((len(terms.parent), count_sources(terms)))
        for kind in np.unique(kinds):
            cells, name = np.flatnonzero(kinds == kind), KINDS[kind]
            model.add_coord(f"{name}_cell", cells)
            effect = pm.Normal(name, 0, scale[cells], dims=f"{name}_cell", initval=factor.effect[cells])
            by_node = by_node[factor.target[cells], factor.source[cells]].set(effect)
        by_disease = members(terms)[:, : len(parts[0].start) - 1].T.toarray() @ by_node
        eta = pt.zeros(len(disease))[values.row].inc(values.data * by_disease[disease[values.row], values.col])
        pm.Potential("diagnoses", weight * pm.logp(pm.Bernoulli.dist(logit_p=offset + eta), is_real))
    return model
