"""Whether the method that made a fit did its work: optimisers converged, and chains agree."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from dxtopics.errors import DxtopicsWarning
from dxtopics.inference.topics.checks.findings import Finding, finding
from dxtopics.inference.topics.results.fitted import Fitted

HIGHEST_R_HAT, LOWEST_ESS = 1.01, 400


def method_findings(fit: Fitted) -> Iterator[Finding]:
    """The checks that belong to the fit's method."""
    return _optimiser(fit) if fit.method in ("em", "advi") else sampling_findings(fit)


def with_verdict[F: Fitted](fit: F) -> F:
    """Record whether the chains converged, and warn if they did not."""
    if problems := [each.message for each in sampling_findings(fit) if not each.passed]:
        fit.idata.attrs["converged"] = 0
        warnings.warn(
            f"The chains have not converged. {' '.join(problems)} fit.diagnose() says what to try.",
            DxtopicsWarning,
            stacklevel=4,
        )
    return fit


def _optimiser(fit: Fitted) -> Iterator[Finding]:
    steps = f"{fit.idata.attrs['iterations']:,} steps"
    message = f"{fit.method.upper()} " + (
        f"converged in {steps}." if fit.converged else f"stopped after {steps}, too soon."
    )
    advice = "Continue with fit(model, start=this_fit), or raise max_iterations."
    if fit.method == "advi":
        advice = "Raise max_iterations or batch_size, or use method='nuts'."
        message += " It is an approximation, whose intervals tend to be too narrow."
    yield finding("convergence", fit.converged, message, advice)


def sampling_findings(fit: Fitted) -> Iterator[Finding]:
    """R-hat, effective size and divergences, over what the data identify and any hyperparameters."""
    from arviz_stats.base.array import array_stats

    variables = dict(fit.idata["posterior"].data_vars)
    if "hyperparameters" in fit.idata:
        variables |= dict(fit.idata["hyperparameters"].to_dataset().drop_dims("person", errors="ignore"))
    n_chains, n_draws = fit.draws.chains.shape[:2]
    if n_draws < 4:
        yield finding("effective size", False, f"There are only {n_draws} draws a chain.", "Raise draws.")
        return
    if n_chains > 1:
        r_hat, where = _extreme(variables, array_stats.rhat, np.argmax)
        yield finding(
            "R-hat",
            r_hat <= HIGHEST_R_HAT,
            f"The largest R-hat is {r_hat:.3f}, for {where}; chains agree up to {HIGHEST_R_HAT}.",
            "Raise draws and tune."
            if r_hat < 1.1
            else "If more draws do not help, the chains have found different topics: use fewer topics.",
        )
    elif fit.method == "nuts":
        yield finding("R-hat", False, "One chain cannot show whether chains agree.", "Use chains=4.")
    ess, where = _extreme(variables, array_stats.ess, np.argmin)
    yield finding(
        "effective size",
        ess >= LOWEST_ESS,
        f"The smallest bulk effective size is {ess:,.0f}, for {where}; intervals need {LOWEST_ESS}.",
        f"Use about draws={int(np.ceil(1.2 * n_draws * LOWEST_ESS / ess / 100)) * 100}.",
    )
    if "sample_stats" in fit.idata and "diverging" in fit.idata["sample_stats"]:
        count = int(fit.idata["sample_stats"]["diverging"].sum())
        yield finding(
            "divergences",
            count == 0,
            f"{count:,} of {n_chains * n_draws:,} draws diverged.",
            "Part of the posterior may have been missed. Raise target_accept toward 0.99, or use fewer topics.",
        )


def _extreme(variables: dict[Any, xr.DataArray], statistic: Any, pick: Any) -> tuple[float, str]:
    """The extreme of a statistic of (..., chain, draw) arrays, and the cell that has it."""
    found = []
    for name, variable in variables.items():
        draws = variable.transpose(..., "chain", "draw")
        cells = draws.to_numpy().reshape(-1, *draws.shape[-2:])
        # With one topic its loadings are constant, and ages with few people are hidden.
        varies = np.flatnonzero(np.ptp(cells, axis=(1, 2)) > 1e-12 * np.abs(cells).max((1, 2)))
        if len(varies):
            # A chain that never moves has no variance.
            with np.errstate(divide="ignore", invalid="ignore"):
                values = np.nan_to_num(statistic(cells[varies]), nan=np.inf if pick is np.argmax else 1, posinf=np.inf)
            index = np.unravel_index(varies[pick(values)], draws.shape[:-2])
            labels = [f"{dim} {draws[dim].to_numpy()[at]}" for dim, at in zip(draws.dims, index, strict=False)]
            found.append((float(values[pick(values)]), f"{name} ({', '.join(labels)})" if labels else str(name)))
    return found[pick([value for value, _ in found])] if found else (np.inf if pick is np.argmax else 1.0, "everything")
