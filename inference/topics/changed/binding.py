"""What `Fit` and `fit` call for a PyMC model. PyMC is imported on use, so that other fits never load it."""

from typing import TYPE_CHECKING

import xarray as xr
from threadpoolctl import threadpool_limits

from dxtopics.arrays import Floats
from dxtopics.cohort import Cohort
from dxtopics.inference.topics.laplace.laplace import LaplaceDraws
from dxtopics.inference.topics.results.fitted import Fitted

if TYPE_CHECKING:
    import pymc


class ChangedDraws(LaplaceDraws):
    """The mode of a changed model, with intervals that follow its own priors and outcomes."""

    def prepare(self) -> None:
        if "laplace" not in self.idata and self.fit.model is not None:
            from dxtopics.inference.topics.changed.normal import laplace_group

            with threadpool_limits(1, "blas"):
                self.idata["laplace"] = laplace_group(self.fit)


def initvals(fit: Fitted, model: "pymc.Model") -> dict[str, Floats]:
    """This fit as a start for `pm.sample(initvals=)`, with a value for each free variable of a model from `to_pymc`.

    The variables of a reparameterised term take the values that give the term its estimate.
    """
    from dxtopics.inference.topics.changed.methods import initial_values

    return initial_values(fit, model)


def to_arviz(fit: Fitted, cohort: Cohort | None = None, *, draws: int = 1000, seed: int = 0) -> xr.DataTree:
    """The fit's draws, with the prior, log-prior, log-likelihood, observed and predictive groups that ArviZ reads.

    The observed variable `diagnoses` is each person's number of new diagnoses, and its log-likelihood is that of their
    whole history. The tree describes single people, so it is a new one, and the fit keeps none of it.

    Args:
        cohort: After `load`, the people that the fit was made on.
        draws: How many of the posterior's draws to keep in every group, evenly spaced. EM gives its Laplace draws.
        seed: For the prior and predictive draws.
    """
    from dxtopics.inference.topics.changed.arviz_groups import with_all_groups

    with threadpool_limits(1, "blas"):
        return with_all_groups(fit, cohort, draws, seed)
