"""The options of one call to `read_cohort`, and the column names that the readers know."""

import codecs
import datetime
import os
import re
import unicodedata
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pandas as pd

from dxtopics.cohort import limits
from dxtopics.cohort.report import Ledger
from dxtopics.errors import DxtopicsError, DxtopicsWarning

type Source = str | os.PathLike[str] | pd.DataFrame
type Moment = float | str | datetime.date

_SEVERAL = (list, tuple, set, pd.Index)
_PERSON = {"person": ("person_id",)}

# For each kind of table, the roles that its columns play, and the other headers that each role answers to.
ROLES: dict[str, dict[str, tuple[str, ...]]] = {
    "diagnoses": {**_PERSON, "code": (), "age": (), "date": (), "vocabulary": ("vocabulary_id",), "label": ()},
    "people": {
        **_PERSON,
        **{f"{moment}_{unit}": () for moment in ("entry", "exit", "censor", "recruitment") for unit in ("age", "date")},
        "birth_date": ("date_of_birth", "dob"),
        "birth_year": ("year_of_birth",),
        "birth_month": ("month_of_birth",),
        "birth_day": ("day_of_birth",),
        "death_date": ("date_of_death",),
        "death_age": ("age_at_death",),
        "died": ("dead",),
        "sex": ("gender",),
        "weight": (),
    },
    "deaths": {**_PERSON, "death_date": ("date_of_death", "date"), "death_age": ("age_at_death", "age")},
    "map": {
        "code": ("icd", "icd10", "icd10cm", "icd9", "icd9cm", "icd_code"),
        "disease": ("phecode", "phecodex"),
        "vocabulary": ("vocabulary_id", "flag"),
        "label": ("phecode_string", "phecode_str", "phenotype"),
        "sex": (),
    },
    "codes": {
        "code": ("phecode", "disease", "phenotype"),
        "label": ("phecode_string", "phecode_str", "description", "name", "phenotype"),
        "sex": (),
        "female_only": (),
        "male_only": (),
        "recorded": (),
    },
}


def header_key(name: object) -> str:
    """Reduce a header to what matters, so that `Entry Age (years)` matches `entry_age`."""
    text = unicodedata.normalize("NFKC", str(name)).casefold()
    return re.sub(r"\((?:years?|yrs?)\)|[\W_]", "", text)


def warn(message: str) -> None:
    """Warn, pointing at the caller's own line."""
    warnings.warn(message, DxtopicsWarning, skip_file_prefixes=(str(Path(__file__).parents[1]),))


def as_list[T](value: T | Sequence[T] | None) -> list[T]:
    """Let an option be one value or a list of them."""
    return [] if value is None else list(value) if isinstance(value, _SEVERAL) else [value]  # type: ignore[list-item]


@dataclass(frozen=True, kw_only=True)
class Options:
    """See `read_cohort` for the meaning of each option. The ledger collects the report as reading goes on."""

    columns: Mapping[str, str | None] = field(default_factory=dict)
    entry: Moment | None = None
    end: Moment | Mapping[str, Moment] | None = None
    run_in: float = 0.0
    vocabulary: str | None = None
    roll_up: bool = False
    code_map: Sequence[Source | Mapping[str, str | Iterable[str]]] = ()
    map_level: int | Literal["all"] | None = None
    codes: Sequence[Source | Mapping[str, str]] = ()
    single_sex: Mapping[str, str | None] = field(default_factory=dict)
    min_records: int = 1
    keep: Sequence[str] | None = None
    categorical: Sequence[str] = ()
    sex_codes: Mapping[str | int, str] = field(default_factory=dict)
    day_first: bool | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    source_codes: bool = False
    schema: str | None = None
    code_prefix: Sequence[str] = ()
    ledger: Ledger = field(default_factory=Ledger)

    def __post_init__(self) -> None:
        for name in ("columns", "single_sex", "sex_codes"):
            if not isinstance(value := getattr(self, name), Mapping):
                raise DxtopicsError(f"{name}= must be a dict, not a {type(value).__name__}.")
        plain = {role for kind in ("diagnoses", "people") for role in ROLES[kind]}
        for key in self.columns:
            kind, _, role = key.rpartition(".")
            if role not in (ROLES.get(kind, ()) if kind else plain):
                raise DxtopicsError(
                    f"columns= (--column) maps a role to your header, and {key!r} is not a role. "
                    f"The roles are {', '.join(sorted(ROLES.get(kind, plain)))}."
                )
        if not 0 <= self.run_in <= limits.AGE:
            raise DxtopicsError(f"run_in (--run-in) is in years, from 0 to {limits.AGE}, not {self.run_in}.")
        if self.min_records not in range(1, limits.MIN_RECORDS + 1):
            raise DxtopicsError(
                f"min_records (--min-records) is a whole number from 1 to {limits.MIN_RECORDS}, not {self.min_records}."
            )
        if self.map_level not in (None, "all", 0, 1, 2, 3):
            raise DxtopicsError(f"map_level (--map-level) is 0 to 3 decimals, or 'all', not {self.map_level!r}.")
        if self.map_level is not None and not self.code_map:
            raise DxtopicsError("map_level (--map-level) needs a map: give code_map= (--code-map).")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise DxtopicsError(f"{self.encoding!r} is not an encoding. Try utf-8, cp1252 or utf-16.") from None

    def named(self, kind: str) -> dict[str, str | None]:
        """Return the headers that the user gave to the roles of one kind of table. None turns a role off."""
        plain = self.columns if kind in ("diagnoses", "people", "deaths") else {}
        return {
            **{role: name for role, name in plain.items() if role in ROLES[kind]},
            **{key.partition(".")[2]: name for key, name in self.columns.items() if key.startswith(f"{kind}.")},
        }

    def headers(self, *kinds: str) -> set[str]:
        """Return the keys of every header that these kinds of table may have, by which their header row is found."""
        names = [name for kind in kinds for role, others in ROLES[kind].items() for name in (role, *others)]
        names += [name for kind in kinds for name in self.named(kind).values() if name]
        return set(map(header_key, names))
