"""Whether the method that made a fit did its work: optimisers converged, and chains agree."""

import math
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from dxtopics.errors import DxtopicsWarning
from dxtopics.inference.topics.checks.findings import Finding, finding
from dxtopics.inference.topics.results.fitted import Fitted

HIGHEST_R_HAT, LOWEST_ESS = 1.01, 400
_HIGHEST_MISFIT, _HIGHEST_MISSED_WIDTH = 1.0, 1.25
_IDENTIFIED = ("loadings", "population_activation", "hazard", "covariate_effect")
# Chains are lengthened by this much more than seems needed, since the verdict costs a pass a draw.
_MARGIN = 1.3


def method_findings(fit: Fitted) -> Iterator[Finding]:
    """The checks that belong to the fit's method."""
    if fit.method in ("em", "advi"):
        yield from _optimiser(fit)
        yield _approximation(fit)
    else:
        yield from sampling_findings(fit)


class Mixing(NamedTuple):
    """The worst R-hat and bulk effective size among what the data identify and any hyperparameters, and where."""

    r_hat: float
    r_hat_of: str
    ess: float
    ess_of: str
    draws: int

    @classmethod
    def of(cls, fit: Fitted) -> Self:
        from arviz_stats.base.array import array_stats

        variables = {name: each for name, each in fit.idata["posterior"].data_vars.items() if name in _IDENTIFIED}
        if "hyperparameters" in fit.idata:
            variables |= dict(fit.idata["hyperparameters"].to_dataset().drop_dims("person", errors="ignore"))
        n_chains, n_draws = fit.draws.chains.shape[:2]
        r_hat = _extreme(variables, array_stats.rhat, np.argmax) if n_chains > 1 else (1.0, "")
        return cls(*r_hat, *_extreme(variables, array_stats.ess, np.argmin), n_draws)

    def draws_wanted(self) -> int:
        """How many more draws a chain should take: none if both tests are met, and at most as many again."""
        # R-hat's excess over 1 shrinks as the effective size grows.
        shortfall = max((self.r_hat - 1) / (HIGHEST_R_HAT - 1), LOWEST_ESS / self.ess)
        return 0 if shortfall <= 1 else math.ceil(self.draws * min(_MARGIN * shortfall - 1, 1) / 100) * 100


def with_verdict[F: Fitted](fit: F, mixing: Mixing | None = None) -> F:
    """Record whether the chains converged, and warn if they did not."""
    if problems := [each.message for each in sampling_findings(fit, mixing) if not each.passed]:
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
    yield finding("convergence", fit.converged, message, advice)


def _approximation(fit: Fitted) -> Finding:
    """Whether a normal can stand in for this posterior. For EM, this works out the intervals."""
    try:
        fit.draws.prepare()
    # Such as a model that is too large, or a cluster that has closed. The other checks must not be lost.
    except Exception as error:
        return Finding("approximation", None, f"There are no intervals. {error}")
    group = "laplace" if fit.method == "em" else "advi"
    checks = fit.idata[group].attrs if group in fit.idata else {}
    if "misfit" not in checks:
        return Finding("approximation", None, "This fit holds no check of its intervals.")
    is_normal, is_whole = checks["misfit"] <= _HIGHEST_MISFIT, checks["missed_width"] <= _HIGHEST_MISSED_WIDTH
    return finding(
        "approximation",
        is_normal and is_whole,
        f"The posterior departs from a normal by {checks['misfit']:.2f}, and up to {_HIGHEST_MISFIT:g} is harmless."
        + ("" if is_whole else f" Some intervals should be {checks['missed_width']:.1f} times as wide."),
        "Intervals for one topic's hazards, loadings and activation may be too narrow or off centre. The usual cause "
        "is a topic that the data barely support: use fewer topics, or method='nuts'.",
    )


def sampling_findings(fit: Fitted, mixing: Mixing | None = None) -> Iterator[Finding]:
    """R-hat, effective size and divergences."""
    n_chains, n_draws = fit.draws.chains.shape[:2]
    if fit.method == "pymc" and n_chains == 1:
        yield finding(
            "convergence",
            False,
            "One set of draws cannot show convergence: an approximation's are independent however poor it is.",
            "Check the approximation's own history, or sample several chains.",
        )
    if n_draws < 4:
        yield finding("effective size", False, f"There are only {n_draws} draws a chain.", "Raise draws.")
        return
    r_hat, where, ess, ess_of, _ = mixing or Mixing.of(fit)
    longer = "Continue with fit(model, 'nuts', start=this_fit)" if "nuts" in fit.idata else "Sample for longer"
    if n_chains > 1:
        yield finding(
            "R-hat",
            r_hat <= HIGHEST_R_HAT,
            f"The largest R-hat is {r_hat:.3f}, for {where}; chains agree up to {HIGHEST_R_HAT}.",
            f"{longer}."
            if r_hat < 1.1
            else "If more draws do not help, the chains have found different topics: use fewer topics.",
        )
    elif fit.method == "nuts":
        yield finding("R-hat", False, "One chain cannot show whether chains agree.", "Use chains=4.")
    yield finding(
        "effective size",
        ess >= LOWEST_ESS,
        f"The smallest bulk effective size is {ess:,.0f}, for {ess_of}; intervals need {LOWEST_ESS}.",
        f"{longer}, to about draws={math.ceil(_MARGIN * n_draws * LOWEST_ESS / ess / 100) * 100} in all.",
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
