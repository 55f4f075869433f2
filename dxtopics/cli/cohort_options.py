"""The one way in which a command takes a cohort.

    @takes_cohort
    def fit(cohort: "Cohort", topics: int = 10) -> None: ...

The `cohort` parameter turns into the argument DIAGNOSES, in the same place, and every reader option is added. If the
parameter has the default None, the argument is optional, and the command gets None without it.

A command that applies a saved fit uses `takes_cohort_for_fit`, and has a parameter `fit` too. That turns into the
argument FIT, and the command gets the loaded fit, with people who were read in the way that the fit's own were.
"""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dxtopics.errors import DxtopicsError

if TYPE_CHECKING:
    from dxtopics.cohort import Cohort
    from dxtopics.models.topics.design import Design

_SOURCE = typer.Argument(
    metavar="DIAGNOSES",
    help="A table of diagnoses, an OMOP folder or database, a MEDS folder, a UK Biobank table, or a saved cohort.",
    show_default=False,
)
_FIT = typer.Argument(metavar="FIT", help="A saved fit.", show_default=False)


def _option(kind: Any, flag: str, metavar: str | None, text: str) -> object:
    return Annotated[kind | None, typer.Option(flag, metavar=metavar, help=text, show_default=False)]


# Keyed by read_cohort's own parameters. An option that is not given is not passed, so the defaults live only there.
_OPTIONS = {
    "people": _option(Path, "--people", "TABLE", "One row a person: follow-up, sex and covariates."),
    "also": _option(list[Path], "--also", "TABLE", "A further table of diagnoses or of UK Biobank. Repeatable."),
    "deaths": _option(Path, "--deaths", "TABLE", "Deaths, if they are not in the people table."),
    "columns": _option(list[str], "--column", "ROLE=HEADER", "Your header for a role, as person=eid. Repeatable."),
    "entry": _option(
        str, "--entry", "WHEN", "Earliest start of follow-up: an age, a date, birth or (MEDS) first_record."
    ),
    "end": _option(
        list[str],
        "--end",
        "WHEN",
        "Latest end of follow-up: an age, a date or (MEDS) last_record. For UK Biobank, also NATION=DATE, repeated.",
    ),
    "run_in": _option(float, "--run-in", "YEARS", "Delay entry, so that diagnoses just after it are history."),
    "whole_years": _option(
        bool, "--whole-years/--exact-ages", None, "Whether an age of 55 means between 55 and 56. By default, judged."
    ),
    "vocabulary": _option(str, "--vocabulary", "NAME", "What the codes are: ICD10, ICD9, Read, CTV3 or SNOMED."),
    "roll_up": _option(bool, "--roll-up", None, "Cut ICD codes to three characters."),
    "code_map": _option(list[Path], "--code-map", "TABLE", "A map of codes to diseases, such as phecodes. Repeatable."),
    "map_level": _option(str, "--map-level", "LEVEL", "Decimals of the map's diseases to keep (0 to 3), or all."),
    "codes": _option(list[Path], "--codes", "TABLE", "Labels and sexes of diseases. Repeatable."),
    "single_sex": _option(list[str], "--single-sex", "CODE=SEX", "A disease of one sex, as 'O*=female'. Repeatable."),
    "min_records": _option(int, "--min-records", "N", "Count a disease from its Nth day with a record."),
    "keep": _option(list[str], "--keep", "HEADER", "Read only these other columns of the people table. Repeatable."),
    "categorical": _option(list[str], "--categorical", "HEADER", "A column whose numbers are labels. Repeatable."),
    "sex_codes": _option(list[str], "--sex-code", "VALUE=SEX", "What a value of sex means, as 2=female. Repeatable."),
    "day_first": _option(bool, "--day-first/--month-first", None, "How to read 01/02/2010 where a table cannot tell."),
    "encoding": _option(str, "--encoding", "NAME", "The encoding of text files, if not UTF-8."),
    "sheet": _option(str, "--sheet", "NAME", "The workbook's sheet of diagnoses."),
    "source_codes": _option(bool, "--source-codes", None, "OMOP: read source values, not standard concepts."),
    "schema": _option(str, "--schema", "NAME", "OMOP: the schema of a DuckDB database."),
    "code_prefix": _option(list[str], "--code-prefix", "TEXT", "MEDS: how diagnosis codes start. Repeatable."),
}
_CODE_STEPS = ("vocabulary", "roll_up", "code_map")


def takes_cohort(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the reader's argument and options, and call it with the cohort that they describe."""
    return _with_reader(command, for_fit=False)


def takes_cohort_for_fit(command: Callable[..., None]) -> Callable[..., None]:
    """Like `takes_cohort`, but load the command's `fit` first, and read the people with its coding and levels."""
    return _with_reader(command, for_fit=True)


def _with_reader(command: Callable[..., None], for_fit: bool) -> Callable[..., None]:
    arguments: dict[str, object] = {"cohort": Annotated[Path | None, _SOURCE]}
    if for_fit:
        arguments["fit"] = Annotated[Path, _FIT]
    own = inspect.signature(command).parameters
    parameters = [
        parameter.replace(annotation=arguments[name]) if name in arguments else parameter
        for name, parameter in own.items()
    ]
    parameters += [
        inspect.Parameter(f"reader_{name}", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _OPTIONS.items()
    ]

    @functools.wraps(command)
    def run(cohort: Path | None, **arguments: Any) -> None:
        given = {name: value for name in _OPTIONS if (value := arguments.pop(f"reader_{name}")) not in (None, [])}
        if cohort is None and given:
            raise DxtopicsError("The options for reading a cohort need its diagnoses too: give DIAGNOSES.")
        if for_fit:
            from dxtopics import load

            arguments["fit"] = load(arguments["fit"])
            given |= _options_of(arguments["fit"].design, given)
        command(cohort=None if cohort is None else _read(cohort, given), **arguments)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _options_of(design: "Design", given: dict[str, Any]) -> dict[str, object]:
    """The reader's options that a fit stands for."""
    levels = {column.name: column.levels for column in (*design.strata, *design.covariates) if column.name != "sex"}
    categorical = dict.fromkeys(given.get("categorical", ()), ()) | {
        name: found for name, found in levels.items() if found
    }
    coding = design.coding
    if coding is None:
        return {"categorical": categorical}
    # A step that the fit did not take may prepare another source for it, as when its own table came rolled up.
    # The fit then judges the result.
    if not coding.code_map and any(name in given and not getattr(coding, name) for name in _CODE_STEPS):
        kept = {name: getattr(coding, name) or None for name in ("vocabulary", "roll_up") if "code_map" not in given}
        return kept | {"min_records": coding.min_records} | given | {"categorical": categorical}
    return {"categorical": categorical, "coding": coding}


def _read(source: Path, given: dict[str, Any]) -> "Cohort":
    from dxtopics.cohort import read_cohort

    for name, flag in (("columns", "--column"), ("single_sex", "--single-sex"), ("sex_codes", "--sex-code")):
        if name in given:
            given[name] = _pairs(given[name], flag, repeatable=name == "columns")
    if ends := given.get("end"):
        given["end"] = ends[0] if len(ends) == 1 and "=" not in ends[0] else _pairs(ends, "--end")
    if given.get("map_level", "").isdecimal():
        given["map_level"] = int(given["map_level"])
    return read_cohort([source, *given.pop("also", [])], **given)


def _pairs(items: list[str], flag: str, repeatable: bool = False) -> dict[str, str | list[str] | None]:
    """Read NAME=VALUE items. A name that is `repeatable`, and is repeated, gets a list."""
    values: dict[str, list[str]] = {}
    for item in items:
        name, equals, value = item.partition("=")
        if not equals:
            raise DxtopicsError(f"{flag} takes NAME=VALUE, not {item!r}.")
        values.setdefault(name.strip(), []).append(value.strip())
    if not repeatable and (twice := [name for name, given in values.items() if len(set(given)) > 1]):
        raise DxtopicsError(f"{flag} gives {twice[0]!r} two different values.")
    return {name: given if len(set(given)) > 1 else given[0] or None for name, given in values.items()}
