"""The way back from a user's own draws in PyMC to a fit."""

import numpy as np
import pymc as pm
import xarray as xr
from threadpoolctl import threadpool_limits

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.changed.opening import start_of
from dxtopics.inference.topics.changed.reading import changes, check_observed, copy_of
from dxtopics.inference.topics.changed.record import keep_own_variables, with_changes
from dxtopics.inference.topics.checks.convergence import with_verdict
from dxtopics.inference.topics.direct.learning import complete
from dxtopics.inference.topics.fit import Fit
from dxtopics.inference.topics.results import quantities
from dxtopics.inference.topics.results.assembly import assemble
from dxtopics.models.topics.design import Design
from dxtopics.models.topics.model import TopicModel
from dxtopics.models.topics.parameters import DIMS, Layout
from dxtopics.models.topics.pymc.likelihood import histories_of


def from_pymc(
    model: pm.Model | TopicModel,
    draws: xr.DataTree | xr.Dataset,
    *,
    like: Fit | None = None,
    direct_effects: bool = True,
) -> Fit:
    """Turn your own draws from `model.to_pymc()` into a fit, with its topics aligned across chains.

    Variables that you added, such as hyperparameters, are kept in the group `hyperparameters`. Draws from `pm.fit` are
    never called converged, since they are independent however poor the approximation is.

    Args:
        model: The PyMC model that was sampled. The model that `to_pymc` was called on serves too, but the fit can then
            only name what was changed, and cannot declare it again.
        draws: What `pm.sample` or an approximation's `sample` returned, or its posterior group.
        like: A fit whose topic labels to take. By default topics are numbered by their share of diagnoses.
        direct_effects: As in `fit`.
    """
    tree = xr.DataTree.from_dict({"posterior": draws}) if isinstance(draws, xr.Dataset) else draws
    if not isinstance(tree, xr.DataTree) or "posterior" not in tree:
        raise DxtopicsError("from_pymc needs the model first, and then draws with a `posterior` group.")
    posterior = tree["posterior"].to_dataset()
    plain = model if isinstance(model, TopicModel) else histories_of(model).owner.op.origin.model
    values = _terms(plain.design, posterior)
    if "observed_data" in tree and "histories" in tree["observed_data"]:
        persons = tree["observed_data"]["person"].to_numpy()
        if not np.array_equal(persons, plain.cohort.people["person"].to_numpy(object)):
            raise DxtopicsError("These draws were sampled on other people. Pass the model that was sampled.")
    if isinstance(model, TopicModel):
        model = _as_drawn(model, tree, values)
    else:
        check_observed(model)
        model = with_changes(plain, made := changes(model), copy_of(model) if made else None)

    layout, groups = Layout(model.design), {}
    chains = layout.standardise(values)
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
    built_in = {*DIMS, *(f"{name}_z" for name in DIMS if name not in model.design.priors.changed)}
    keep_own_variables(found, posterior.drop_vars(built_in, errors="ignore").drop_attrs(), values["affinity"])
    with threadpool_limits(1, "blas"):
        complete(found, model, direct_effects, seed=0)
    result = with_verdict(Fit(found.design, found.idata, model))
    return result if like is None else result.aligned_to(like)


def _as_drawn(model: TopicModel, tree: xr.DataTree, values: dict[str, Floats]) -> TopicModel:
    """The model with its scales set, and with the names of whatever the draws show to have been changed."""
    model = model.with_design(start_of(model).design) if model.design.priors.learned else model
    layout, posterior = Layout(model.design), tree["posterior"].to_dataset()
    names = [str(name) for name in posterior if str(name).removesuffix("_z") not in DIMS]
    if any(f"{name}_z" in posterior for name in DIMS):
        for name, z in layout.split(layout.standardise(values)).items():
            drawn = posterior.get(f"{name}_z", xr.DataArray(np.zeros(0)))
            if z.size and (drawn.shape != z.shape or not np.allclose(drawn, z)):
                names.append(name)
    if "observed_data" in tree:
        names += [str(name) for name in tree["observed_data"].data_vars if name != "histories"]
    return with_changes(model, dict.fromkeys(names, "a custom variable"))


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
