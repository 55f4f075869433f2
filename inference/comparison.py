"""The one way to compare models, whether topic fits or networks."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, cast

from dxtopics.errors import DxtopicsError
from dxtopics.models.networks.draws import is_of_network
from dxtopics.models.networks.network import Network

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from dxtopics.cohort import Cohort
    from dxtopics.cohort.cohort import Groups
    from dxtopics.inference.topics.fit import Fit
    from dxtopics.models.networks.cases import Cases


def compare[Name: Hashable](
    fits: Mapping[Name, Fit] | Mapping[Name, Network | xr.DataTree],
    test: Cohort | Cases | None = None,
    *,
    cohort: Cohort | None = None,
    folds: int | None = None,
    groups: Groups = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """Rank topic fits, or networks, by their expected log predictive density for a new person, best first.

    Topic fits must be of the same people, diseases and age bins, and networks must share the nodes that are recorded.
    They may differ in anything else.

    Args:
        fits: By name, either topic fits, or networks and what `pm.sample` returned for `network.to_pymc(cases=...)`.
        test: Held-out people: a cohort for topic fits, or a table of cases for networks. Without them the training
            people are left out: each in turn by PSIS-LOO if all fits are by NUTS, or else by cross-validation.
        cohort: For topic fits after `load`, the training people.
        folds: Cross-validate topic fits, even those by NUTS, in this many folds. By default there are 10.
        groups: People to leave out together in cross-validation, as in `Cohort.split`.
        progress: Whether cross-validation shows a progress bar.

    Returns:
        By name: `elpd`, the summed log-likelihood, and its `se`; `elpd_diff`, the gap to the best, and its standard
        error `dse`, paired by person; and `per_person` and `diff_per_person`, the same as means. PSIS-LOO adds `p_loo`,
        the effective number of parameters, and `high_pareto_k`, the people for whom it is unreliable.
    """
    sources = list(fits.values() if isinstance(fits, Mapping) else fits if isinstance(fits, list | tuple) else ())
    # Each model's modules are loaded only for that model, since loading takes seconds.
    if not any(isinstance(each, Network) or is_of_network(each) for each in sources):
        from dxtopics.inference.topics.comparing.comparison import compare as compare_fits

        return compare_fits(
            cast("Mapping[Name, Fit]", fits),
            cast("Cohort | None", test),
            cohort=cohort,
            folds=folds,
            groups=groups,
            progress=progress,
        )
    from dxtopics.inference.networks.comparison import compare_networks

    if not isinstance(fits, Mapping):
        raise DxtopicsError('compare needs networks by name, as in compare({"full": one, "cut": other}, test=cases).')
    if cohort is not None or folds is not None or groups is not None:
        raise DxtopicsError("cohort=, folds= and groups= are for topic fits. A network's draws hold their own cases.")
    return compare_networks(fits, cast("Cases | None", test))
