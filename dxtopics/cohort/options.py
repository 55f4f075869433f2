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
from typing import Any, Literal

import pandas as pd

from dxtopics.cohort import limits
from dxtopics.cohort.codes.coding import Coding
from dxtopics.cohort.report import Ledger
from dxtopics.errors import DxtopicsError, DxtopicsWarning

type Source = str | os.PathLike[str] | pd.DataFrame
type Headers = str | Sequence[str] | None
type SexCodes = Mapping[str | int, str]
type Moment = float | str | datetime.date

_SEVERAL = (list, tuple, set, pd.Index)
_REPEATABLE = ("code", "date", "age", "disease")  # the roles that a wide table has several columns for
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
        "weight": ("sampling_weight", "sample_weight"),
    },
    "deaths": {**_PERSON, "death_date": ("date_of_death", "date"), "death_age": ("age_at_death", "age")},
    "map": {
        "code": ("icd", "icd10", "icd10cm", "icd9", "icd9cm", "icd_code", "icd10cm_code", "icd9cm_code"),
        "disease": ("phecode", "phecodex"),
        "vocabulary": ("vocabulary_id", "flag"),
        "label": ("phecode_string", "phecode_str", "phenotype"),
        "group": ("category", "phecode_category"),
        "sex": (),
        "rollup": (),
    },
    "codes": {
        "code": ("phecode", "disease", "phenotype"),
        "label": ("phecode_string", "phecode_str", "description", "name", "phenotype"),
        "sex": (),
        "female_only": (),
        "male_only": (),
        "recorded": (),
        "group": ("category", "phecode_category"),
        "rollup": (),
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
    """See `read_cohort` for the meaning of each option. `ledger` and `files` fill up as reading goes on."""

    columns: Mapping[str, Headers] = field(default_factory=dict)
    entry: Moment | None = None
    end: Moment | Mapping[str, Moment] | None = None
    run_in: float = 0.0
    whole_years: bool | None = None
    vocabulary: str | None = None
    roll_up: bool | None = None
    code_map: Sequence[Source | Mapping[str, str | Iterable[str]]] = ()
    map_level: int | Literal["all"] | None = None
    codes: Sequence[Source | Mapping[str, str]] = ()
    single_sex: Mapping[str, str | None] = field(default_factory=dict)
    min_records: int | None = None
    coding: Coding | None = None
    keep: Sequence[str] | None = None
    categorical: Mapping[str, Sequence[str]] = field(default_factory=dict)
    sex_codes: SexCodes = field(default_factory=dict)
    day_first: bool | None = None
    encoding: str = "utf-8"
    sheet: str | None = None
    source_codes: bool = False
    schema: str | None = None
    code_prefix: Sequence[str] = ()
    ledger: Ledger = field(default_factory=Ledger)
    files: set[Path] = field(default_factory=set)

    @classmethod
    def of(cls, **given: object) -> "Options":
        """Take options as the user gave them: None for the default, and one value or a list where several may be."""
        options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        for name in options.keys() & {"code_map", "codes", "keep", "code_prefix"}:
            options[name] = as_list(options[name])
        if not isinstance(categorical := options.get("categorical", {}), Mapping):
            categorical = dict.fromkeys(as_list(categorical), ())
        options["categorical"] = {name: tuple(map(str, as_list(levels))) for name, levels in categorical.items()}
        return cls(**options)

    def __post_init__(self) -> None:
        for name in ("keep", "categorical", "code_prefix"):
            if not all(isinstance(item, str) for item in getattr(self, name) or ()):
                raise DxtopicsError(f"{name}= takes a name, or a list of names.")
        if not isinstance(self.coding, Coding | None):
            raise DxtopicsError(
                f"coding= takes fit.design.coding or cohort.coding, not a {type(self.coding).__name__}."
            )
        for name in ("columns", "single_sex", "sex_codes"):
            if not isinstance(value := getattr(self, name), Mapping):
                raise DxtopicsError(f"{name}= must be a dict, not a {type(value).__name__}.")
        for name in ("roll_up", "whole_years", "day_first", "source_codes"):
            if (value := getattr(self, name)) not in (None, True, False):
                raise DxtopicsError(f"{name}= is True or False, not {value!r}.")
        plain = {role for kind in ("diagnoses", "people") for role in ROLES[kind]}
        for key, header in self.columns.items():
            kind, _, role = key.rpartition(".")
            if role not in (ROLES.get(kind, ()) if kind else plain):
                raise DxtopicsError(
                    f"columns= (--column) maps a role to your header, and {key!r} is not a role. "
                    f"The roles are {', '.join(sorted(ROLES.get(kind, plain)))}."
                )
            if not isinstance(header, str | None) and (role not in _REPEATABLE or not header):
                raise DxtopicsError(f"columns= (--column) takes one header for {key!r}, not {header!r}.")
        if not 0 <= self.run_in <= limits.AGE:
            raise DxtopicsError(f"run_in (--run-in) is in years, from 0 to {limits.AGE}, not {self.run_in}.")
        if self.min_records not in (None, *range(1, limits.MIN_RECORDS + 1)):
            raise DxtopicsError(
                f"min_records (--min-records) is a whole number from 1 to {limits.MIN_RECORDS}, not {self.min_records}."
            )
        if self.map_level not in (None, "all", 0, 1, 2, 3):
            raise DxtopicsError(f"map_level (--map-level) is 0 to 3 decimals, or 'all', not {self.map_level!r}.")
        if self.map_level is not None and not (self.code_map or (self.coding and self.coding.code_map)):
            raise DxtopicsError("map_level (--map-level) needs a map: give code_map= (--code-map).")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise DxtopicsError(f"{self.encoding!r} is not an encoding. Try utf-8, cp1252 or utf-16.") from None

    def named(self, kind: str) -> dict[str, list[str]]:
        """Return the headers that the user gave to the roles of one kind of table. A role with none is turned off."""
        plain = self.columns if kind in ("diagnoses", "people", "deaths") else {}
        named = {role: names for role, names in plain.items() if role in ROLES[kind]}
        named |= {key.partition(".")[2]: names for key, names in self.columns.items() if key.startswith(f"{kind}.")}
        return {
            role: [names] if isinstance(names, str) else list(map(str, names or ())) for role, names in named.items()
        }

    def headers(self, *kinds: str) -> set[str]:
        """Return the keys of every header that these kinds of table may have, by which their header row is found."""
        names = [name for kind in kinds for role, others in ROLES[kind].items() for name in (role, *others)]
        names += [name for kind in kinds for given in self.named(kind).values() for name in given]
        return set(map(header_key, names))
