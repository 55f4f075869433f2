"""A fit's direct effects as a PyMC model."""

from typing import TYPE_CHECKING

from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.direct.learning import draw_samples
from dxtopics.inference.topics.direct.tables import factor_of
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.models.topics.direct.factor import GROUP
from dxtopics.models.topics.people.parts import LocalParts

if TYPE_CHECKING:
    import pymc

MOST_DIAGNOSES = 200_000


def direct_effects_to_pymc(fit: Fitted) -> "pymc.Model":
    """The direct effects as an ordinary PyMC model, given this fit's topics, with the priors that the fit learned.

    Its variables are `level`, `age`, `topics`, `entry`, `sex`, `covariate`, `lasting` and `recent`, as far as the fit
    has them. Their coordinates are positions along `cell` in `fit.idata["direct_effects"]`.
    """
    from dxtopics.models.topics.direct.declaration import declare

    factor = factor_of(fit)
    if fit.model is None:
        raise DxtopicsError("A saved fit holds no people, and the PyMC model needs them. Fit the model again.")
    if (cases := fit.model.crude.cases.sum()) > MOST_DIAGNOSES:
        raise DxtopicsError(
            f"The PyMC model of direct effects takes up to {MOST_DIAGNOSES:,} diagnoses, and there are {cases:,}. "
            "Fit a part of the cohort."
        )
    fit.model.local_shards("direct_effects_to_pymc")
    samples = draw_samples(fit, fit.model, factor.terms, factor.has_entry, int(fit.idata[GROUP].attrs["seed"]))
    assert isinstance(samples, LocalParts)
    return declare(factor, samples.items)
