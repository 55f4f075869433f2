"""The one call that fits a topic model, by any method."""

import inspect
import time
from collections.abc import Iterable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal

from threadpoolctl import threadpool_limits

from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.direct.learning import complete
from dxtopics.inference.topics.fit import Fit
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.models.topics.model import TopicModel

if TYPE_CHECKING:
    import pymc

# The module of each function fit_<method>, imported on use so that EM never loads PyMC.
METHODS = {"em": "em.search", "nuts": "sampling.nuts", "advi": "sampling.advi"}


def fit(
    model: "TopicModel | pymc.Model",
    method: Literal["em", "nuts", "advi"] = "em",
    *,
    seed: int = 0,
    progress: bool | None = None,
    direct_effects: bool = True,
    **options: Any,
) -> Fit:
    """Fit a topic model. Every method returns a `Fit`, and the same seed gives the same fit.

    Args:
        model: The model and its people, or its `to_pymc()` with any changes. A changed model takes all the options
            below but `restarts`, `accelerate`, `client` and `batch_size`.
        method: "em" finds the posterior mode, "nuts" samples the posterior, and "advi" approximates it.
        seed: For the starts and the draws.
        progress: Whether to show a progress bar. By default, in a terminal or a notebook.
        direct_effects: Whether to go on to fit the direct effects, which sharpen risks. False keeps the topics alone.
        **options: The method's own, below.

    Options of EM:
        tolerance: Stop when the log posterior is estimated to be within this many nats a diagnosis of its peak.
        max_iterations: Give up, and report no convergence, after this many steps at the final prior scales.
        restarts: How many more starts to try. By default 3 for a small model, and none for a large one or after a
            finished `start`.
        accelerate: False takes plain E and M steps.
        start: An earlier fit to continue from. An interrupted fit keeps its best point for this.
        client: A Dask client, whose workers then hold the people and make the passes.

    Options of NUTS:
        draws: The draws that each chain keeps. By default 800, and then more until the chains have converged.
        max_draws: The most that a chain may keep in this call: by default 12,800, or `draws` if you gave that.
        tune: The draws that each chain first spends on tuning.
        chains: How many chains; by default 4.
        target_accept: Raise it toward 0.99 for smaller steps, if there are divergences.
        start: An EM fit of this model, whose mode, scales and topic labels to use. By default one is made.
            Or a NUTS fit of this model, even a loaded one, whose chains are then continued.

    Options of ADVI:
        draws: How many draws to keep from the approximation. By default 1,000 for a small model, and otherwise 200.
        batch_size: The people in a minibatch. By default about 250,000 person-bins, so a small cohort is one batch.
        tolerance: Stop when 500 steps move the approximation by less than this, in posterior standard deviations.
        max_iterations: Give up, and report no convergence, after this many steps.
        start: An EM fit of this model, as for NUTS.
    """
    run = fitter(method, options)
    began = time.perf_counter()
    if hasattr(model, "observed_RVs") or (isinstance(model, TopicModel) and model.design.priors.changed):
        from dxtopics.inference.topics.changed.methods import as_posterior, fit_changed

        model = as_posterior(model).model
        run = partial(fit_changed, method=method) if model.design.priors.changed else run
    if not isinstance(model, TopicModel):
        raise DxtopicsError(f"fit needs a TopicModel, not a {type(model).__name__}: pass TopicModel(cohort, n_topics).")
    # The kernel already uses every core, and idle BLAS threads spin against it.
    with threadpool_limits(1, "blas"):
        result: Fitted = run(model, seed=seed, progress=progress, **options)
        client = options.get("client")
        complete(result, model if client is None else model.on(client), direct_effects, seed)
    result.idata.attrs["seconds"] = time.perf_counter() - began
    return Fit(result.design, result.idata, result.model)


def fitter(method: str, options: Iterable[str]) -> Any:
    """The function that fits by this method, once it is known to take these options."""
    if method not in METHODS:
        raise DxtopicsError(f"Unknown method {method!r}. Choose from {', '.join(METHODS)}.")
    run = getattr(import_module(f"{__package__}.{METHODS[method]}"), f"fit_{method}")
    accepted = list(inspect.signature(run).parameters)[1:]
    if unknown := [name for name in options if name not in accepted]:
        raise DxtopicsError(f"method={method!r} has no option {unknown[0]!r}. It takes {', '.join(accepted)}.")
    return run
