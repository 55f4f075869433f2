"""What a design needs to know about a cohort, as sums that can be added over its parts."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dxtopics.arrays import Floats, Ints
from dxtopics.cohort import Coding, Cohort, CohortReport
from dxtopics.cohort.cohort import SEXES
from dxtopics.errors import DxtopicsError
from dxtopics.models.topics.design import FEWEST_PEOPLE, MISSING, level_names, model_column
from dxtopics.models.topics.people.at_risk import SEX_LEVELS, after_entry, sex_numbers

MAX_LEVELS = 500
# Lengths of follow-up are counted at these years, which rise in steps of half a percent.
LENGTHS = np.geomspace(1e-3, 150, 2400)


@dataclass(frozen=True)
class Survey:
    """Sums over a cohort's people. Those without follow-up are not counted in `sexes`, `levels` or `moments`."""

    people: int
    weight: float
    squared_weight: float
    youngest: float
    oldest: float
    sexes: Ints  # people by `SEX_LEVELS`
    exits: Ints  # (censored or died, `LENGTHS`) people by the time from entry to exit
    deaths: int
    codes: pd.DataFrame  # label, group and sex; the cases after entry; and the people of each sex who have the code
    levels: dict[str, Counter[str]]  # for a number, only its first few values
    moments: dict[str, Floats]  # count, mean, and summed squares about the mean
    stratum_cases: dict[str, pd.Series]  # cases after entry by level and code, and under the code "", years followed
    checksum: int
    report: CohortReport
    coding: Coding | None

    def __add__(self, other: "Survey") -> "Survey":
        codes = pd.concat([self.codes, other.codes]).groupby(level=0)
        return Survey(
            people=self.people + other.people,
            weight=self.weight + other.weight,
            squared_weight=self.squared_weight + other.squared_weight,
            youngest=min(self.youngest, other.youngest),
            oldest=max(self.oldest, other.oldest),
            sexes=self.sexes + other.sexes,
            exits=self.exits + other.exits,
            deaths=self.deaths + other.deaths,
            codes=codes.agg(
                dict.fromkeys(("label", "group", "sex"), "first") | dict.fromkeys(("cases", *SEXES), "sum")
            ),
            levels={name: levels + other.levels[name] for name, levels in self.levels.items()},
            moments={name: _pool_moments(moments, other.moments[name]) for name, moments in self.moments.items()},
            stratum_cases={
                name: cases.add(other.stratum_cases[name], fill_value=0) for name, cases in self.stratum_cases.items()
            },
            checksum=(self.checksum + other.checksum) % 2**64,
            report=CohortReport.of([*self.report.lines, *other.report.lines]),
            coding=self.coding,
        )

    @property
    def digest(self) -> str:
        """One fingerprint of the whole cohort, whatever the order of its people."""
        return _digest(self.people, self.checksum)


def _pool_moments(left: Floats, right: Floats) -> Floats:
    count, gap = max(left[0] + right[0], 1e-300), right[1] - left[1]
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


def _cases_by_level(cohort: Cohort, name: str) -> pd.Series:
    people, events = cohort.people, cohort.diagnoses[after_entry(cohort)]
    level, names = pd.factorize(people[name], use_na_sentinel=False)
    cell = level[events["person"].cat.codes.to_numpy()] * (len(cohort.codes) + 1) + events["code"].cat.codes.to_numpy()
    table = np.bincount(cell, minlength=len(names) * (len(cohort.codes) + 1)).reshape(len(names), -1).astype(float)
    table[:, -1] = np.bincount(level, people["exit_age"] - people["entry_age"])
    cases = pd.Series(table.ravel(), pd.MultiIndex.from_product([level_names(names), [*cohort.codes.index, ""]]))
    return cases[cases > 0]


def survey(cohort: Cohort, covariates: Sequence[str], strata: Sequence[str]) -> Survey:
    people, n_codes = cohort.people, len(cohort.codes)
    entry, exit_, sex = people["entry_age"].to_numpy(), people["exit_age"].to_numpy(), sex_numbers(people)
    followed, died = exit_ > entry, people["died"].to_numpy(bool) if "died" in people else np.zeros(len(people), bool)
    person, code = (cohort.diagnoses[name].cat.codes.to_numpy() for name in ("person", "code"))
    by_sex = np.bincount(sex[person] * n_codes + code, minlength=len(SEX_LEVELS) * n_codes).reshape(len(SEX_LEVELS), -1)
    cases = np.bincount(code[after_entry(cohort)], minlength=n_codes) * cohort.codes["recorded"]
    length = np.searchsorted(np.sqrt(LENGTHS[:-1] * LENGTHS[1:]), exit_ - entry)

    levels, moments = {}, {}
    for name in dict.fromkeys([*covariates, *strata]):
        if name in ("exit_age", "died", "censor_age"):
            raise DxtopicsError(f"Column {name!r} is not known at entry, so it would leak the future. Leave it out.")
        values = model_column(people, name)[followed]
        counts = values.value_counts()
        counts = counts[counts > 0]
        if name not in strata and pd.api.types.is_numeric_dtype(values):
            numbers = values.dropna().to_numpy(float)
            moments[name] = np.array(
                [len(numbers), numbers.mean(), numbers.var() * len(numbers)] if len(numbers) else [0.0] * 3
            )
            # These show whether enough people differ from the commonest value.
            counts = counts[: FEWEST_PEOPLE + 1]
        elif len(counts) > MAX_LEVELS:
            raise DxtopicsError(
                f"Column {name!r} has {len(counts):,} different values, and the limit for categories is "
                f"{MAX_LEVELS}. Group them, or if they are numbers, pass the column as a numeric covariate."
            )
        levels[name] = Counter(dict(zip(level_names(counts.index), counts.tolist(), strict=True)))
        levels[name] += Counter({MISSING: int(values.isna().sum())})
    return Survey(
        people=len(people),
        weight=float(people["weight"].sum()) if "weight" in people else len(people),
        squared_weight=float(np.square(people["weight"]).sum()) if "weight" in people else len(people),
        youngest=float(entry.min(where=followed, initial=np.inf)),
        oldest=float(exit_.max(where=followed, initial=-np.inf)),
        sexes=np.bincount(sex[followed], minlength=len(SEX_LEVELS)),
        exits=np.bincount((died * len(LENGTHS) + length)[followed], minlength=2 * len(LENGTHS)).reshape(2, -1),
        deaths=int(died.sum()),
        codes=cohort.codes[["label", "group", "sex"]].assign(cases=cases, **dict(zip(SEXES, by_sex, strict=False))),
        levels=levels,
        moments=moments,
        stratum_cases={name: _cases_by_level(cohort, name) for name in strata},
        checksum=_checksum(cohort),
        report=cohort.report,
        coding=cohort.coding,
    )
