"""Choosing a model's design from sums over its people."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dxtopics.arrays import Floats
from dxtopics.cohort import Coding, expand_codes, hierarchy
from dxtopics.cohort.cohort import SEXES
from dxtopics.cohort.options import warn
from dxtopics.errors import DxtopicsError
from dxtopics.models.topics.bases import choose_bases, described
from dxtopics.models.topics.design import DEATH, FEWEST_PEOPLE, MISSING, OTHER, AgeGrid, Column, Design
from dxtopics.models.topics.people.at_risk import Crude
from dxtopics.models.topics.people.survey import LENGTHS, Survey
from dxtopics.models.topics.priors import Priors

MAX_CODES, MAX_TOPICS, MAX_BINS = 20_000, 128, 1_500
MAX_HAZARDS = 100_000_000
_NARROWEST_BIN, _OLDEST_AGE = 0.01, 150
_HIGHEST_RATE = 5.0
# A code is taken for one sex's own if nobody of the other sex has it, though this many would at the same rate.
_OVERWHELMING_ABSENCE = 50
_CENSORING_QUANTILES = 20
_MANY_LEVELS, _NARROWEST_SPREAD = 8, 0.1
# Curves follow their trend beyond the data, and are trusted for this many years.
_YEARS_BEYOND = 5.0


def choose_design(
    found: Survey,
    *,
    n_topics: int,
    covariates: Sequence[str],
    strata: Sequence[str],
    diseases: Sequence[str] | None,
    history_only: Sequence[str],
    both_sexes: Sequence[str],
    min_cases: int,
    priors: Priors,
    bin_width: float,
    ages: tuple[float, float] | None,
) -> Design:
    """The design for a surveyed cohort. Its base rates are still zero: see `crude_base`."""
    if not isinstance(priors, Priors):
        raise DxtopicsError("priors= takes dx.Priors(...). To change a prior's form, use model.to_pymc(priors=).")
    grid = _choose_grid(found, bin_width, ages)
    diseases = None if diseases is None else expand_codes(diseases, found.codes.index)
    history_only = expand_codes(history_only, found.codes.index)
    outcomes = _choose_diseases(found, diseases, history_only, min_cases)
    codes = found.codes.reindex([*outcomes, *history_only])
    bases: dict[str, Any] = choose_bases(grid.ages, priors)
    design = Design(
        n_topics=n_topics,
        diseases=outcomes,
        history_only=tuple(history_only),
        labels=tuple(label if isinstance(label, str) else code for code, label in codes["label"].items()),
        single_sex=_single_sex(found, codes, expand_codes(both_sexes, found.codes.index)),
        has_death=found.deaths > 0 and DEATH in outcomes,
        grid=grid,
        strata=tuple(
            _with_spread(column, found, outcomes)
            for column in _columns(
                found, ["sex"] * bool(found.sexes[:2].all()) + [name for name in strata if name != "sex"]
            )
        ),
        covariates=_columns(found, covariates),
        priors=replace(priors, covariance={name: described(each) for name, each in priors.covariance.items()}),
        base=np.zeros(len(outcomes)),
        **bases,
        **_hierarchy(codes["group"], found.coding),
        coding=found.coding,
        codes_seen=len(found.codes),
        only_sex=next((sex for sex, count in zip(SEXES, found.sexes, strict=False) if count == found.sexes.sum()), ""),
        censoring=_censoring(found),
        known_ages=(grid.start, grid.end),
    )
    check_size(design)
    return design


def check_size(design: Design) -> None:
    """Refuse a design that cannot be fitted, before any memory is spent on it."""
    n_topics, n_diseases = design.n_topics, len(design.diseases)
    if not isinstance(n_topics, int | np.integer) or not 1 <= n_topics <= MAX_TOPICS:
        raise DxtopicsError(f"n_topics must be a whole number from 1 to {MAX_TOPICS}, not {n_topics!r}.")
    if n_topics > n_diseases:
        raise DxtopicsError(
            f"There are more topics ({n_topics}) than diseases ({n_diseases}). Ask for fewer, or lower min_cases."
        )
    if len(design.codes) > MAX_CODES:
        raise DxtopicsError(
            f"The model has {len(design.codes):,} codes, and the limit is {MAX_CODES:,}. Raise min_cases."
        )
    if n_topics * n_diseases * design.grid.count > MAX_HAZARDS:
        raise DxtopicsError(
            f"{n_topics} topics × {n_diseases:,} diseases × {design.grid.count:,} age bins is above the limit of "
            f"{MAX_HAZARDS:,} hazards. Use fewer topics, wider bins or a higher min_cases."
        )


def _choose_diseases(
    found: Survey, diseases: Sequence[str] | None, history_only: Sequence[str], min_cases: int
) -> tuple[str, ...]:
    known = found.codes.index
    named = [*(code for code in diseases or () if code != DEATH or not found.deaths), *history_only]
    if absent := [code for code in named if code not in known]:
        raise DxtopicsError(
            f"The cohort has no code {_some(absent)}. Codes are text as written, such as {_some(known)}."
        )
    if found.deaths and DEATH in known:
        raise DxtopicsError(
            f"{DEATH!r} is a diagnosis code here, but the people table records deaths. Drop those rows."
        )
    if diseases is None:
        chosen = [code for code in known[found.codes["cases"] >= min_cases] if code not in history_only]
        if not chosen:
            raise DxtopicsError(
                f"No disease has {min_cases} first diagnoses after entry (the most is "
                f"{found.codes['cases'].to_numpy().max(initial=0)}). Lower min_cases, or check the entry ages."
            )
    elif both := [code for code in diseases if code in history_only]:
        raise DxtopicsError(f"{_some(both)} cannot be in both diseases= and history_only=.")
    else:
        chosen = [code for code in diseases if code in known]
    if found.deaths >= max(min(min_cases, FEWEST_PEOPLE), 1) or (found.deaths and DEATH in (diseases or ())):
        return (*chosen, DEATH)
    if found.deaths:
        warn("Too few people died for death to be an outcome. It ends follow-up, and risks are net risks.")
    return tuple(chosen)


def _some(names: Iterable[str]) -> str:
    return ", ".join(map(repr, list(names)[:5]))


def _choose_grid(found: Survey, width: float, ages: tuple[float, float] | None) -> AgeGrid:
    if found.oldest < found.youngest:
        raise DxtopicsError("Nobody in the cohort has any follow-up: every exit_age equals its entry_age.")
    if not _NARROWEST_BIN <= width <= _OLDEST_AGE:
        raise DxtopicsError(f"bin_width must be from {_NARROWEST_BIN} to {_OLDEST_AGE} years, not {width}.")
    if ages is not None and (np.shape(ages) != (2,) or np.asarray(ages).dtype.kind not in "iuf"):
        raise DxtopicsError(f"ages= takes the first and the last age, such as (30, 90), not {ages!r}.")
    start, end = ages if ages is not None else (math.floor(round(found.youngest / width, 9)) * width, found.oldest)
    if not 0 <= start < end <= _OLDEST_AGE:
        raise DxtopicsError(f"Ages must rise between 0 and {_OLDEST_AGE} years, but run from {start:g} to {end:g}.")
    if start >= found.oldest or end <= found.youngest:
        raise DxtopicsError(f"ages={ages} holds no follow-up, which runs from {found.youngest:g} to {found.oldest:g}.")
    count = math.ceil(round((end - start) / width, 9))
    if count > MAX_BINS:
        raise DxtopicsError(
            f"bin_width={width} makes {count:,} age bins, and the limit is {MAX_BINS:,}. Widen the bins."
        )
    return AgeGrid(round(float(start), 9), float(width), count)


def _single_sex(found: Survey, codes: pd.DataFrame, both_sexes: Sequence[str]) -> tuple[str, ...]:
    """Each code's only sex, as declared or as the cohort shows beyond doubt, or ""."""
    only = codes["sex"].astype(object).fillna("")
    is_open = (only == "") & ~codes.index.isin(both_sexes)
    for own, other in ((0, 1), (1, 0)):
        expected = codes[SEXES[own]] * found.sexes[other] / max(found.sexes[own], 1)
        only[
            is_open
            & (codes[SEXES[other]] == 0)
            & (expected >= _OVERWHELMING_ABSENCE)
            & (codes[SEXES[own]] >= _OVERWHELMING_ABSENCE)
        ] = SEXES[own]
    if len(recognised := only[is_open & (only != "")]):
        warn(
            f"Only one sex has {len(recognised):,} of the codes, so the other is not at risk of them: "
            f"{', '.join(f'{code!r} ({sex})' for code, sex in recognised[:10].items())}. fit.design.single_sex lists "
            "all. If that is wrong, name the codes in TopicModel(both_sexes=)."
        )
    return tuple(only)


def _hierarchy(groups: pd.Series, coding: Coding | None) -> dict[str, Any]:
    """The fields `groups`, `blocks` and `pools` of a design. A code has a block only under its vocabulary's group."""
    named = groups.astype(object).fillna("")
    above = ((*hierarchy(code, coding), "", "") for code in named.index)
    blocks = [own[1] if own[0] == group else "" for group, own in zip(named, above, strict=True)]
    sizes = Counter([*named, *blocks])
    pools = [pool for pool, size in sizes.items() if pool and 1 < size < len(named)]
    return {"groups": tuple(named), "blocks": tuple(blocks), "pools": tuple(pools)}


def _censoring(found: Survey) -> tuple[float, ...]:
    """Quantiles of the Kaplan–Meier distribution of the time from entry to censoring, each for enough people."""
    censored, at_least = found.exits[0], found.exits.sum(0)[::-1].cumsum()[::-1]
    count = min(_CENSORING_QUANTILES, int(censored.sum()) // (2 * FEWEST_PEOPLE)) if found.deaths else 0
    gone = 1 - np.cumprod(1 - censored / np.maximum(at_least, 1))
    # Those who are followed to the last of the deaths may never have been censored.
    return tuple(
        np.append(LENGTHS, _OLDEST_AGE)[np.searchsorted(gone, (np.arange(count) + 0.5) / max(count, 1))].tolist()
    )


def _columns(found: Survey, names: Sequence[str]) -> tuple[Column, ...]:
    """The named columns, without any whose effect would be that of a few people."""
    columns = []
    for name in names:
        counts = Counter(dict(zip(SEXES, found.sexes.tolist(), strict=False))) if name == "sex" else found.levels[name]
        if len(+counts) < 2 and name != "sex":
            raise DxtopicsError(f"Column {name!r} is the same for everyone, so it can explain nothing. Leave it out.")
        column = _number(name, counts, found.moments[name]) if name in found.moments else _category(name, counts)
        if column is None:
            warn(f"Column {name!r} is left out, because its effect would rest on under {FEWEST_PEOPLE} people.")
        else:
            columns.append(column)
    return tuple(columns)


def _with_spread(column: Column, found: Survey, diseases: Sequence[str]) -> Column:
    """Many levels under a wide prior would fit noise, so their prior is as wide as their crude rates differ."""
    if len(column.levels) < _MANY_LEVELS:
        return column
    table = found.stratum_cases[column.name].unstack(fill_value=0)
    cases = table.reindex(columns=diseases, fill_value=0).to_numpy()
    expected = np.outer(table[""] / table[""].sum(), cases.sum(0))
    # The variance of cases ÷ expected beyond that of Poisson counts, taken as that of a log-normal ratio.
    excess = (np.square(cases - expected) - cases).sum() / max(np.square(expected).sum(), 1e-300)
    return replace(column, sd=float(np.clip(math.sqrt(math.log1p(max(excess, 0))), _NARROWEST_SPREAD, 1)))


def _number(name: str, counts: Counter[str], moments: Floats) -> Column | None:
    (count, mean, squares), gaps = moments, counts[MISSING]
    if count - max((n for value, n in counts.items() if value != MISSING), default=0) < FEWEST_PEOPLE:
        return None
    if (sd := math.sqrt(squares / count)) <= 1e-12 * abs(mean):
        return None
    return Column(name, mean=float(mean), sd=sd, has_gaps=gaps >= FEWEST_PEOPLE)


def _category(name: str, counts: Counter[str]) -> Column | None:
    """Small levels are pooled into one, which joins the commonest level if it is still small."""
    levels = sorted(level for level, count in counts.items() if count >= FEWEST_PEOPLE and level != OTHER)
    pooled = counts.total() - sum(counts[level] for level in levels)
    if len(levels) + (pooled >= FEWEST_PEOPLE) < 2 or (name == "sex" and len(levels) < 2):
        return None
    if not pooled:
        return Column(name, tuple(levels))
    rest = OTHER if pooled >= FEWEST_PEOPLE else max(levels, key=counts.__getitem__)
    warn(f"In column {name!r}, the levels with fewer than {FEWEST_PEOPLE} people count as {rest!r}.")
    return Column(name, tuple(dict.fromkeys([*levels, rest])), rest=rest)


def known_ages(grid: AgeGrid, crude: Crude) -> tuple[float, float]:
    """The part of the grid that is near ages at which enough people were followed. With none such, it is all of it."""
    followed = grid.ages[crude.observed >= FEWEST_PEOPLE]
    first, last = followed[[0, -1]] if len(followed) else (grid.start, grid.end)
    return float(max(first - _YEARS_BEYOND, grid.start)), float(min(last + grid.width + _YEARS_BEYOND, grid.end))


def crude_base(crude: Crude) -> Floats:
    """(disease,): the logit of the crude risk in one bin. Half a case keeps it finite."""
    exposure = np.where(crude.exposure > 0, crude.exposure, crude.exposure.max() + 1)
    return np.asarray(np.log(np.expm1(np.minimum((crude.weighted_cases + 0.5) / exposure, _HIGHEST_RATE))))
