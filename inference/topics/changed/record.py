"""What a fit keeps so that PyMC can use it. Nothing here imports PyMC."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.models.topics.design import FEWEST_PEOPLE, Design
from dxtopics.models.topics.model import TopicModel

if TYPE_CHECKING:
    import pymc

# The groups that hold a user's own variables. The second is about single people, and is never saved.
SHARED, PERSONAL = "hyperparameters", "person_variables"
# The attribute of a variable that is in `posterior` only for PyMC's sake.
_COPY = "copied_for_pymc"
_RESERVED = ("loadings", "population_activation", "hazard")


class Start(NamedTuple):
    """A design with its scales set, and a value of z under it."""

    design: Design
    z: Floats


# Where each model's `to_pymc` starts: at the fit that the model came from, or else at a fit made for the purpose.
starts: WeakKeyDictionary[TopicModel, Start] = WeakKeyDictionary()


def offer_to_pymc(fit: Fitted) -> None:
    """Put the PyMC model's free variables into the fit's `posterior`, where PyMC looks for them. They share memory."""
    if fit.model is not None and fit.model.design is fit.design:
        starts.setdefault(fit.model, Start(fit.design, fit.draws.centre))
    copies, changed = own_variables(fit), fit.design.priors.changed
    for name, z in fit.layout.split(fit.draws.chains).items():
        term = fit.idata["parameters"].dataset[name]
        if name in changed:
            copies[name] = term
        elif z.size:
            copies.setdefault(f"{name}_z", term.copy(deep=False, data=z))
    marked = {name: each.assign_attrs({_COPY: 1}) for name, each in copies.items()}
    fit.idata["posterior"] = fit.idata["posterior"].to_dataset().assign(marked)


def without_copies(idata: xr.DataTree) -> xr.DataTree:
    """The tree as it was before `offer_to_pymc`, for saving."""
    tree, posterior = idata.copy(), idata["posterior"].to_dataset()
    kept = posterior[[name for name, each in posterior.items() if _COPY not in each.attrs]]
    tree["posterior"] = kept
    return tree


def own_variables(fit: Fitted) -> dict[str, xr.DataArray]:
    """The draws of every variable that the model has beside its terms."""
    groups = (fit.idata[group].to_dataset() for group in (SHARED, PERSONAL) if group in fit.idata)
    return {str(name): each for group in groups for name, each in group.items()}


def with_changes(model: TopicModel, changes: Mapping[str, str], declared: "pymc.Model | None" = None) -> TopicModel:
    """The model with a record of its changes, and with the PyMC model that makes them if that is at hand."""
    if taken := [name for name in _RESERVED if name in changes]:
        raise DxtopicsError(f"A fit has its own variable {taken[0]!r}. Give yours another name.")
    changed = model.with_design(replace(model.design, priors=replace(model.design.priors, changed=dict(changes))))
    changed.declared = declared
    return changed


def is_personal(sizes: Mapping[str, int], model: TopicModel) -> bool:
    """Whether a variable with these axes may rest on too few people to be saved, whatever its axes are called."""
    known = {"chain", "draw", *model.design.coords}
    return any(size * FEWEST_PEOPLE > model.survey.people for dim, size in sizes.items() if dim not in known)


def keep_own_variables(fit: Fitted, variables: xr.Dataset, affinity: Floats) -> None:
    """Add a user's variables to a fit. `affinity` is from the same draws, before the fit aligned their topics."""
    assert fit.model is not None
    variables = variables[list(variables.data_vars)]
    if "topic" in variables.dims:
        after = fit.idata["parameters"]["affinity"].to_numpy()
        gaps = (np.abs(affinity - after[..., [topic]]).sum(2) for topic in range(after.shape[-1]))
        order = xr.DataArray(np.stack([gap.argmin(-1) for gap in gaps], axis=-1), dims=("chain", "draw", "topic"))
        variables = variables.drop_vars("topic").isel(topic=order).assign_coords(topic=variables["topic"])
    variables = variables.assign_coords({dim: fit.idata["posterior"][dim] for dim in ("chain", "draw")})
    personal = [name for name, each in variables.items() if is_personal(dict(each.sizes), fit.model)]  # type: ignore[arg-type]
    for group, names in ((PERSONAL, personal), (SHARED, [name for name in variables if name not in personal])):
        if names:
            fit.idata[group] = variables[names]
