"""Choosing a model's design from sums over its people."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dxtopics.arrays import Floats
from dxtopics.cohort import Cohort, CohortReport
from dxtopics.cohort.cohort import SEXES
from dxtopics.errors import DxtopicsError
from dxtopics.models.topics.design import DEATH, AgeGrid, Column, Design, complete_column, level_names
from dxtopics.models.topics.people.at_risk import Crude, after_entry
from dxtopics.models.topics.priors import Priors, gp_basis

MAX_CODES, MAX_TOPICS, MAX_BINS, MAX_LEVELS = 20_000, 128, 1_500, 500
MAX_HAZARDS = 100_000_000
_NARROWEST_BIN, _OLDEST_AGE = 0.01, 150
_HIGHEST_RATE = 5.0


@dataclass(frozen=True)
class Survey:
    """What a design needs to know about a cohort, or about the sum of its parts."""

    people: int
    weight: float
    deaths: int
    youngest: float
    oldest: float
    codes: pd.DataFrame  # label, sex, and the number of cases after entry
    levels: dict[str, frozenset[str]]
    moments: dict[str, Floats]  # count, mean, and summed squares about the mean
    checksum: int
    report: CohortReport

    def __add__(self, other: "Survey") -> "Survey":
        codes = pd.concat([self.codes, other.codes]).groupby(level=0)
        return Survey(
            self.people + other.people,
            self.weight + other.weight,
            self.deaths + other.deaths,
            min(self.youngest, other.youngest),
            max(self.oldest, other.oldest),
            codes.agg({"label": "first", "sex": "first", "cases": "sum"}),
            {name: levels | other.levels[name] for name, levels in self.levels.items()},
            {name: _pool_moments(moments, other.moments[name]) for name, moments in self.moments.items()},
            (self.checksum + other.checksum) % 2**64,
            CohortReport.of([*self.report.lines, *other.report.lines]),
        )

    @property
    def digest(self) -> str:
        """One fingerprint of the whole cohort, whatever the order of its people."""
        return _digest(self.people, self.checksum)


def _pool_moments(left: Floats, right: Floats) -> Floats:
    count, gap = left[0] + right[0], right[1] - left[1]
    return np.array([count, left[1] + gap * right[0] / count, left[2] + right[2] + gap**2 * left[0] * right[0] / count])


def _checksum(cohort: Cohort) -> int:
    people, diagnoses, mix = cohort.people, cohort.diagnoses, pd.util.hash_array
    persons = mix(people["person"].to_numpy(object), categorize=False)
    codes = mix(cohort.codes.index.to_numpy(object), categorize=False)
    follow_up = mix(
        mix(persons + mix(people["entry_age"].to_numpy().round(6))) + mix(people["exit_age"].to_numpy().round(6))
    )
    pairs = mix(persons[diagnoses["person"].cat.codes.to_numpy()] + codes[diagnoses["code"].cat.codes.to_numpy()])
    return (int(follow_up.sum()) + int(mix(pairs + diagnoses["age"].to_numpy().round(6).view(np.uint64)).sum())) % 2**64


def _digest(people: int, checksum: int) -> str:
    return hashlib.sha256(f"{people}:{checksum}".encode()).hexdigest()[:32]


def cohort_digest(cohort: Cohort) -> str:
    """The fingerprint that a fit keeps of its cohort: of ids, follow-up and diagnoses."""
    return _digest(len(cohort), _checksum(cohort))


def survey(cohort: Cohort, covariates: Sequence[str], strata: Sequence[str]) -> Survey:
    people, diagnoses = cohort.people, cohort.diagnoses
    entry, exit_ = people["entry_age"].to_numpy(), people["exit_age"].to_numpy()
    followed = exit_ > entry
    cases = np.bincount(diagnoses["code"].cat.codes.to_numpy()[after_entry(cohort)], minlength=len(cohort.codes))

    levels, moments = {"sex": frozenset(people["sex"].dropna().unique() if "sex" in people else ())}, {}
    for name in dict.fromkeys([*covariates, *strata]):
        if name in ("exit_age", "died", "censor_age"):
            raise DxtopicsError(f"Column {name!r} is not known at entry, so it would leak the future. Leave it out.")
        values = complete_column(people, name)
        if name in strata or not pd.api.types.is_numeric_dtype(values):
            levels[name] = frozenset(level_names(values.dropna().unique()))
            if len(levels[name]) > MAX_LEVELS:
                raise DxtopicsError(
                    f"Column {name!r} has {len(levels[name]):,} different values, and the limit for categories is "
                    f"{MAX_LEVELS}. Group them, or if they are numbers, pass the column as a numeric covariate."
                )
        else:
            numbers = values.to_numpy(float)
            moments[name] = np.array([len(numbers), numbers.mean(), numbers.var() * len(numbers)])
    return Survey(
        people=len(people),
        weight=float(people["weight"].sum()) if "weight" in people else len(people),
        deaths=int(people["died"].sum()) if "died" in people else 0,
        youngest=float(entry.min(where=followed, initial=np.inf)),
        oldest=float(exit_.max(where=followed, initial=-np.inf)),
        codes=cohort.codes[["label", "sex"]].assign(cases=cases * cohort.codes["recorded"]),
        levels=levels,
        moments=moments,
        checksum=_checksum(cohort),
        report=cohort.report,
    )


def choose_design(
    found: Survey,
    *,
    n_topics: int,
    covariates: Sequence[str],
    strata: Sequence[str],
    diseases: Sequence[str] | None,
    history_only: Sequence[str],
    min_cases: int,
    priors: Priors,
    bin_width: float,
    ages: tuple[float, float] | None,
) -> Design:
    """The design for a surveyed cohort. Its base rates are still zero: see `crude_base`."""
    grid = _choose_grid(found, bin_width, ages)
    outcomes = _choose_diseases(found, diseases, history_only, min_cases)
    codes = found.codes.reindex([*outcomes, *history_only])
    design = Design(
        n_topics=n_topics,
        diseases=outcomes,
        history_only=tuple(history_only),
        labels=tuple(label if isinstance(label, str) else code for code, label in codes["label"].items()),
        single_sex=tuple(sex if isinstance(sex, str) else "" for sex in codes["sex"]),
        has_death=found.deaths > 0,
        grid=grid,
        strata=(
            *([Column("sex", tuple(SEXES))] if len(found.levels["sex"]) == 2 else []),
            *(_column(found, name) for name in strata if name != "sex"),
        ),
        covariates=tuple(_column(found, name) for name in covariates),
        priors=priors,
        base=np.zeros(len(outcomes)),
        age_basis=gp_basis(grid.ages, priors.lengthscale, variance_kept=0.999),
        topic_basis=gp_basis(grid.ages, priors.topic_lengthscale, variance_kept=0.99),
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
    return (*chosen, DEATH) if found.deaths else tuple(chosen)


def _some(names: Iterable[str]) -> str:
    return ", ".join(map(repr, list(names)[:5]))


def _choose_grid(found: Survey, width: float, ages: tuple[float, float] | None) -> AgeGrid:
    if found.oldest < found.youngest:
        raise DxtopicsError("Nobody in the cohort has any follow-up: every exit_age equals its entry_age.")
    if not _NARROWEST_BIN <= width <= _OLDEST_AGE:
        raise DxtopicsError(f"bin_width must be from {_NARROWEST_BIN} to {_OLDEST_AGE} years, not {width}.")
    start, end = ages or (math.floor(round(found.youngest / width, 9)) * width, found.oldest)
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


def _column(found: Survey, name: str) -> Column:
    if name in found.moments:
        count, mean, squares = found.moments[name]
        if (sd := math.sqrt(squares / count)) > 1e-12 * abs(mean):
            return Column(name, mean=float(mean), sd=sd)
    elif len(found.levels[name]) > 1:
        return Column(name, tuple(sorted(found.levels[name])))
    raise DxtopicsError(f"Column {name!r} is the same for everyone, so it can explain nothing. Leave it out.")


def crude_base(crude: Crude) -> Floats:
    """(disease,): the logit of the crude risk in one bin. Half a case keeps it finite."""
    exposure = np.where(crude.exposure > 0, crude.exposure, crude.exposure.max() + 1)
    return np.asarray(np.log(np.expm1(np.minimum((crude.weighted_cases + 0.5) / exposure, _HIGHEST_RATE))))
