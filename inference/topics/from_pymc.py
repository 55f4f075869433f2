"""The way out to PyMC, and the way back from a user's own draws to a fit."""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.checks.convergence import with_verdict
from dxtopics.inference.topics.em.interrupts import finished
from dxtopics.inference.topics.fit import Fit
from dxtopics.inference.topics.fitting import fit
from dxtopics.inference.topics.results import quantities
from dxtopics.inference.topics.results.assembly import assemble
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.parameters import DIMS, Layout
from dxtopics.models.topics.priors import Priors

_learned: WeakKeyDictionary[TopicModel, Priors] = WeakKeyDictionary()


def scaled_design(model: TopicModel) -> Design:
    """The model's design with the scales that a default EM fit gives it. That fit runs once for each model."""
    if not model.design.priors.learned:
        return model.design
    if model not in _learned:
        _learned[model] = finished(fit(model)).design.priors
    return replace(model.design, priors=_learned[model])


def from_pymc(model: TopicModel, draws: xr.DataTree | xr.Dataset, *, like: Fit | None = None) -> Fit:
    """Turn your own draws from `model.to_pymc()` into a fit, with its topics aligned across chains.

    Variables that you added, such as hyperparameters, are kept in the group `hyperparameters`.

    Args:
        model: The model that `to_pymc` was called on.
        draws: What `pm.sample` or an approximation's `sample` returned, or its posterior group.
        like: A fit whose topic labels to take. By default topics are numbered by their share of diagnoses.
    """
    if not isinstance(model, TopicModel):
        raise DxtopicsError(f"from_pymc needs the TopicModel first, not a {type(model).__name__}.")
    tree = xr.DataTree.from_dict({"posterior": draws}) if isinstance(draws, xr.Dataset) else draws
    if not isinstance(tree, xr.DataTree) or "posterior" not in tree:
        raise DxtopicsError("from_pymc needs draws with a `posterior` group, as pm.sample returns them.")
    posterior = tree["posterior"].to_dataset()
    values = _terms(model.design, posterior)
    if "observed_data" in tree and "histories" in tree["observed_data"]:
        persons = tree["observed_data"]["person"].to_numpy()
        if not np.array_equal(persons, model.cohort.people["person"].to_numpy(object)):
            raise DxtopicsError("These draws were sampled on other people. Pass the model that to_pymc was called on.")

    model = model.with_design(scaled_design(model))
    layout = Layout(model.design)
    chains = layout.standardise(values)
    groups = {}
    is_nuts = "sample_stats" in tree and "diverging" in tree["sample_stats"]
    if "sample_stats" in tree:
        statistics = tree["sample_stats"].to_dataset()
        kept = [name for name, each in statistics.items() if each.ndim == 2 and each.dtype != object]
        groups["sample_stats"] = statistics[kept].drop_attrs()
    with threadpool_limits(1, "blas"):
        # The mean of a chain that switches labels is no point at all, so the labels are those of one draw.
        reference = chains[0, -1]
        cases = quantities.expected_counts(model.shards, model.design, layout.tables(reference)).cases.sum((0, 1))
        reference = layout.reorder_topics(reference, np.argsort(-cases, kind="stable"))
        found = assemble(
            model, chains, method="nuts" if is_nuts else "pymc", converged=True, groups=groups, labels_of=reference
        )
    result = Fit(found.design, found.idata, model)
    if added := [name for name in posterior if str(name).removesuffix("_z") not in DIMS]:
        result.idata["hyperparameters"] = _relabelled(posterior[added].drop_attrs(), values, result)
    return with_verdict(result if like is None else result.aligned_to(like))


def _relabelled(added: xr.Dataset, before: dict[str, Floats], result: Fit) -> xr.Dataset:
    """The user's own variables, with each draw's topics in the order that alignment gave that draw's affinities."""
    if "topic" not in added.dims:
        return added
    after = result.idata["parameters"]["affinity"].to_numpy()
    gaps = (np.abs(before["affinity"] - after[..., [topic]]).sum(2) for topic in range(after.shape[-1]))
    order = xr.DataArray(np.stack([gap.argmin(-1) for gap in gaps], axis=-1), dims=("chain", "draw", "topic"))
    return added.drop_vars("topic").isel(topic=order).assign_coords(topic=added["topic"])


def _terms(design: Design, posterior: xr.Dataset) -> dict[str, Floats]:
    """Each term's draws on its natural scale, (chain, draw, ...)."""
    values = {}
    for name, shape in Layout(design).shapes.items():
        if 0 in shape and name not in posterior:
            values[name] = np.zeros((posterior.sizes.get("chain", 1), posterior.sizes.get("draw", 1), *shape))
            continue
        if name not in posterior or set(posterior[name].dims) != {"chain", "draw", *DIMS[name]}:
            raise DxtopicsError(
                f"The draws lack {name!r} by chain, draw and {', '.join(DIMS[name])}. Sample this model's to_pymc(), "
                "and keep all of its variables."
            )
        for dim in DIMS[name]:
            if not np.array_equal(posterior[dim].to_numpy(), design.coords[dim]):
                raise DxtopicsError(f"These draws are of another model: their {dim} axis differs.")
        values[name] = posterior[name].transpose("chain", "draw", *DIMS[name]).to_numpy()
        if not np.isfinite(values[name]).all():
            raise DxtopicsError(f"Some draws of {name!r} are missing or infinite. Drop the unfinished draws or chains.")
    return values
