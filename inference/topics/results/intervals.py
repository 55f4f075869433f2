"""Point estimates and credible intervals from draws, as labelled arrays."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import xarray as xr
from scipy.special import expit, logit, ndtri

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError

# The probability of an interval, or "draws" for the draws themselves, or None for the estimate alone.
type Interval = float | Literal["draws"] | None

BOUNDS = ["estimate", "lower", "upper"]
# How many draws stand behind an estimate or its interval.
DRAWS = 200
MAX_CELLS = 300_000_000
# How many numbers may be held at once while quantiles are taken over draws.
CELLS_AT_ONCE = 20_000_000
# Too few draws fall outside an interval of more than this probability to place its bounds.
_RESOLVED = 0.98


def check_interval(interval: Interval) -> None:
    if interval not in (None, "draws") and (isinstance(interval, bool | str) or not 0 < interval < 1):
        raise DxtopicsError(f"interval is a probability between 0 and 1, such as 0.9, or 'draws', not {interval!r}.")


def check_counts(**counts: tuple[Any, int]) -> None:
    """Refuse an option, given as (value, least), that is not a large enough whole number."""
    for name, (value, least) in counts.items():
        if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
            raise DxtopicsError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def check_output_size(*shape: int, advice: str = "Ask for fewer people at a time, with cohort.take(...).") -> None:
    """Refuse a result for many people before it exhausts memory."""
    if (cells := int(np.prod(shape, dtype=float))) > MAX_CELLS:
        raise DxtopicsError(f"The result would hold {cells:,} numbers, and the limit is {MAX_CELLS:,}. {advice}")


def mean_of(values: Iterable[Floats]) -> Floats:
    """The mean of arrays that need not fit in memory together."""
    total, count = np.zeros(()), 0
    for value in values:
        total, count = value if count == 0 else total + value, count + 1
    return np.asarray(total / count) if count > 1 else total


def with_bounds(estimate: Floats, draws: Iterable[Floats], interval: float | Literal["draws"]) -> Floats:
    """(..., bound): the estimate, and the equal-tailed interval of the draws. Or (..., draw), the draws themselves."""
    values = np.stack(list(draws))
    if interval == "draws":
        return np.moveaxis(values, 0, -1)
    # Sorting is several times faster than the partitions of np.quantile. It puts any NaN last.
    values.sort(axis=0)
    bounds = []
    for place in np.array([1 - interval, 1 + interval]) / 2 * (len(values) - 1):
        below, above = values[math.floor(place)], values[math.ceil(place)]
        bounds.append(np.where(np.isnan(values[-1]), np.nan, below + (above - below) * (place % 1)))
    if interval > _RESOLVED and len(values) > 1:
        lower, upper = _normal_bounds(values, interval)
        bounds = [np.minimum(bounds[0], lower), np.maximum(bounds[1], upper)]
    return np.stack([estimate, *bounds], axis=-1)


def _normal_bounds(ordered: Floats, interval: float) -> Floats:
    """(2, ...): the bounds of a normal, on the plain, log or logit scale, whichever fits the draws best.

    Their signs cannot choose the scale, since an effect three standard deviations above zero has only positive draws.
    """
    tails = ndtri(np.array([1 - interval, 1 + interval]) / 2)
    bounds, least = ordered[[0, -1]], np.full(ordered.shape[1:], np.inf)
    with np.errstate(all="ignore"):
        scales = (
            (ordered, np.positive, np.ones(1)),
            (np.log(ordered), np.exp, ordered),
            (logit(ordered), expit, ordered * (1 - ordered)),
        )
        for scaled, back, slope in scales:
            spread = scaled.std(0, ddof=1)
            # Minus the draws' log-likelihood on this scale, as Box and Cox compare them.
            misfit = np.log(spread) + np.log(slope).mean(0)
            bounds = np.where(misfit < least, back(scaled.mean(0) + np.multiply.outer(tails, spread)), bounds)
            least = np.fmin(least, misfit)
    # Draws that reach exactly 0 or 1 are probabilities too.
    return np.where((ordered[0] == 0) | (ordered[-1] == 1), ordered[[0, -1]], bounds)


def labelled(values: Floats, dims: Sequence[str], coords: Mapping[str, Any], name: str, **attrs: Any) -> xr.DataArray:
    """An array with named axes. One axis more than `dims` is `bound`, or `draw` if the interval says so."""
    if values.ndim > len(dims) and attrs.get("interval") == "draws":
        dims, coords = (*dims, "draw"), {**coords, "draw": np.arange(values.shape[-1])}
    elif values.ndim > len(dims):
        dims, coords = (*dims, "bound"), {**coords, "bound": BOUNDS}
    return xr.DataArray(values, dims=dims, coords={dim: coords[dim] for dim in dims}, name=name, attrs=attrs)
