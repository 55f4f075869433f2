"""The mode of the factor's effects, under priors that are learned along the way."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from dxtopics.arrays import Flags, Floats
from dxtopics.inference.topics.direct.choosing import Chosen
from dxtopics.inference.topics.direct.shrinkage import shrink
from dxtopics.models.topics.direct import regression
from dxtopics.models.topics.direct.factor import members, runs_of
from dxtopics.models.topics.direct.terms import LEVEL, PERSON, RECENT, TOPICS, Terms, count_features
from dxtopics.models.topics.people.parts import Parts

# The steps of L-BFGS between updates of the priors, and the updates before which the curvature is worked out anew.
_STEPS, _FRESH_CURVATURE = (5, 4, 4, 4, 6), (1, 3)
# Prior standard deviations: at the start, of what all diseases share, and of each disease's level.
_FIRST_SCALE, _SHARED_SCALE, _LEVEL_SCALE = 0.05, 1.0, 1.0
# A group's level only carries the centring of its other effects.
_PINNED = 1e8
# Cells are chosen for having enough cases, so only those that would have them anyway may teach a prior.
_TEACHING_INFORMATION = 12.0
# A covariate that accounts for this much of the topics' hazard of a disease may have had a topic formed around it.
# Shrinkage would keep that as it is, so the two effects go without.
_RULING_SHARE, _RULING_INFORMATION = 0.15, 9.0
_LEAST_INFORMATION = 1e-6


class Curvature(NamedTuple):
    """The information about the effects, once each target's level is allowed for."""

    mean: Floats  # (cell,) of its source
    own: Floats  # (cell,)
    with_lasting: Floats  # (cell,) for a recent effect
    features: Floats  # (node, feature, feature)


class Solver:
    """The state of a fit. Sources are centred, so that no effect moves its target's level.

    Attributes:
        centred: (cell,) the effects of the centred sources.
        precision: (cell,) of each one's normal prior.
        variance, covariance: As in `Factor`.
        gradient: (cell,) of the log-likelihood, for `centred`.
    """

    def __init__(self, samples: Parts, terms: Terms, chosen: Chosen, n_diseases: int, design_effect: float) -> None:
        self.samples, self.terms, self.chosen, self.design_effect = samples, terms, chosen, design_effect
        target, source, n_nodes = chosen.target, chosen.source, len(terms.parent)
        self.cells, self.below = runs_of(target, source, n_nodes), members(terms)[:, :n_diseases]
        self.levels, self.is_feature = self.cells.start[:-1], source < count_features(terms)
        self.recent = np.flatnonzero(~self.is_feature & ((source - count_features(terms)) % 2 == RECENT))
        is_shared = (target == n_nodes - 1) & (self.is_feature | (source >= count_features(terms) + 2 * n_nodes - 2))
        self.is_learned = ~is_shared & (source != LEVEL)
        # The topics may have taken a covariate's effect, and give it up only if both are free to move at first.
        starts_free = (source == TOPICS) | (self.is_feature & (source > PERSON))
        self.precision = np.where(is_shared | starts_free, _SHARED_SCALE, _FIRST_SCALE) ** -2.0
        self.precision[self.levels] = np.where(np.arange(n_nodes) < n_diseases, _LEVEL_SCALE**-2, _PINNED)
        self.centred, self.centres, self.gradient, self.variance, self.covariance = np.zeros((5, len(target)))
        self.curvature = self._curvature()
        self.centres = np.where(source == LEVEL, 0, self.curvature.mean)
        self.is_learned &= ~self._rivals()
        self.teaches = (self.curvature.own >= _TEACHING_INFORMATION) | self.is_feature
        self.teaches[self.recent] = self.teaches[self.recent - 1]

    def _rivals(self) -> Flags:
        """(cell,): each covariate that rules how the topics' hazard of a disease varies, and that hazard's effect."""
        gram, cells = self.curvature.features, self.is_feature
        spread = gram.diagonal(0, 1, 2)
        explained = gram[:, TOPICS] ** 2 / spread.clip(_LEAST_INFORMATION)
        rules = explained > np.maximum(_RULING_SHARE * spread[:, TOPICS, None], _RULING_INFORMATION)
        rules[:, : PERSON + 1] = False
        rules[:, TOPICS] = rules.any(1)
        rivals = np.zeros(len(cells), dtype=bool)
        rivals[cells] = rules[self.chosen.target[cells], self.chosen.source[cells]]
        return rivals

    def effects(self, centred: Floats | None = None) -> Floats:
        """(cell,): the effects of the sources as they are."""
        effects = np.array(self.centred if centred is None else centred)
        effects[self.levels] -= np.add.reduceat(self.centres * effects, self.levels)
        return effects

    def for_centred(self, gradient: Floats) -> Floats:
        """A gradient for `effects`, as one for `centred`. Unequal weights make the data count for less."""
        return np.asarray((gradient - self.centres * gradient[self.levels][self.chosen.target]) / self.design_effect)

    def solve(self) -> None:
        for number, steps in enumerate(_STEPS):
            if number in _FRESH_CURVATURE:
                self.curvature = self._curvature()
            if number:
                self._learn_priors()
            self._climb(steps)

    def _curvature(self) -> Curvature:
        found = self.samples.sum(regression.moments, self.terms, self.cells, self.effects())
        sums, squares, products, gram = (each / self.design_effect for each in found)
        target, source, recent = self.chosen.target, self.chosen.source, self.recent
        gram = (self.below @ gram.reshape(len(gram), -1)).reshape(-1, *gram.shape[1:])
        level = gram[:, LEVEL, LEVEL] + _LEAST_INFORMATION
        mean = sums / level[target]
        gram -= gram[:, LEVEL, :, None] * gram[:, LEVEL, None] / level[:, None, None]
        gram[:, LEVEL, LEVEL] = level
        own, feature = squares - sums * mean, source[self.is_feature]
        own[self.is_feature] = gram[target[self.is_feature], feature, feature]
        products[recent] -= sums[recent] * mean[recent - 1]
        return Curvature(mean, own.clip(_LEAST_INFORMATION), products, gram)

    def _climb(self, steps: int) -> None:
        # In these units the curvature is near the identity, even for the two effects of one link.
        recent, lasting, total = self.recent, self.recent - 1, self.curvature.own + self.precision
        slope = self.curvature.with_lasting[recent] / total[lasting]
        total[recent] = np.maximum(total[recent] - slope**2 * total[lasting], self.precision[recent])
        unit, start, best = total**-0.5, self.centred, np.inf

        def loss(move: Floats) -> tuple[float, Floats]:
            nonlocal best
            move = unit * move
            move[lasting] -= slope * move[recent]
            centred = start + move
            value, gradient = self.samples.sum(regression.score, self.terms, self.cells, self.effects(centred))
            gradient = self.for_centred(gradient)
            pull = self.precision * centred
            if (value := 0.5 * pull @ centred - value / self.design_effect) < best:
                best, self.centred, self.gradient = value, centred, gradient
            pull -= gradient
            pull[recent] -= slope * pull[lasting]
            return value, unit * pull

        options = {"maxiter": steps, "ftol": 0, "gtol": 1e-3}
        minimize(loss, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options)

    def _learn_priors(self) -> None:
        """Shrink each family of effects, from what the data say of each one while its closest rivals may move."""
        recent, lasting, own = self.recent, self.recent - 1, self.curvature.own
        information, total, shared = own.copy(), own + self.precision, self.curvature.with_lasting[recent]
        information[lasting] -= shared**2 / total[recent]
        information[recent] -= shared**2 / total[lasting]
        at = self.chosen.target[self.is_feature], self.chosen.source[self.is_feature]
        precision = np.full(self.curvature.features.shape[:2], _PINNED)
        precision[at] = self.precision[self.is_feature]
        inverse = np.linalg.inv(self.curvature.features + precision[:, None] * np.eye(precision.shape[1]))
        information[self.is_feature] = 1 / inverse.diagonal(0, 1, 2)[at] - precision[at]
        information = information.clip(_LEAST_INFORMATION)

        estimate, self.variance = self.centred + self.gradient / information, 1 / (information + self.precision)
        slope = np.zeros_like(precision)
        slope[at] = (self.gradient - self.precision * self.centred)[self.is_feature]
        mode = self.centred[self.is_feature] + (inverse @ slope[..., None])[..., 0][at]
        estimate[self.is_feature] = mode * (1 + precision[at] / information[self.is_feature])
        for family in np.unique(self.chosen.family[self.is_learned]):
            cells = np.flatnonzero(self.is_learned & (self.chosen.family == family))
            self.precision[cells], self.variance[cells] = shrink(
                estimate[cells], information[cells], self.teaches[cells]
            )
        # The topics were fitted to these people, so a call for more of them is only a sign of their own shrinkage.
        of_topics = self.chosen.source == TOPICS
        self.precision[of_topics & ~self.is_learned] = _SHARED_SCALE**-2
        self.precision[of_topics & (estimate > 0)] = _PINNED
        # Move each effect to where a tighter prior will hold it, or that gain could hide a wild step in the rest.
        self.centred = self.centred * np.minimum(total / (own + self.precision), 1)
        total = own + self.precision
        correlation = (-shared / np.sqrt(total[lasting] * total[recent])).clip(-1, 1)
        self.covariance[recent] = correlation * np.sqrt(self.variance[lasting] * self.variance[recent])
