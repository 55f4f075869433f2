"""UK Biobank: tell its tables apart by their headers, and read them together."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

from dxtopics.cohort import limits
from dxtopics.cohort.codes.coding import Coding
from dxtopics.cohort.codes.vocabularies import ICD9, ICD10, UNSTATED, vocabulary_in_header
from dxtopics.cohort.cohort import Cohort
from dxtopics.cohort.formats import ukb_events
from dxtopics.cohort.formats.diagnosis_columns import diagnosis_roles, diagnosis_rows, looks_like_diagnoses
from dxtopics.cohort.formats.ukb_fields import CODE_FIELDS, FIRST_OCCURRENCES, UNREAD_FIELDS, YEAR_OF_BIRTH, Columns
from dxtopics.cohort.formats.ukb_people import check_follow_up, end_by_nation, read_participants
from dxtopics.cohort.options import Options, warn
from dxtopics.cohort.pipeline.coder import Coder
from dxtopics.cohort.pipeline.diagnoses import batch_size, build_cohort
from dxtopics.cohort.pipeline.follow_up import follow_up
from dxtopics.cohort.pipeline.people import add_deaths
from dxtopics.cohort.tables.cells import Rows
from dxtopics.cohort.tables.tables import Table
from dxtopics.errors import DxtopicsError


def is_ukb(table: Table) -> bool:
    """Tell whether a table has UK Biobank's participant ids and its diagnoses or years of birth."""
    columns = Columns(table)
    return columns.named("eid") is not None and (
        _kind(columns, is_people=True) in ("hospital", "primary care")
        or bool(columns.of_fields(FIRST_OCCURRENCES) or _dated_fields(columns))
        or any(table.keys[n] != "yearofbirth" for n in columns.of_fields({YEAR_OF_BIRTH}))
    )


def read_ukb(tables: Sequence[Table], own_people: Table | None, deaths: Rows | None, coder: Coder) -> Cohort:
    """Read any mix of UK Biobank's tables, and tables of the user's own that are keyed by `eid`."""
    options = coder.options
    kinds: dict[str, list[Columns]] = defaultdict(list)
    for table in tables if own_people is None else [*tables, own_people]:
        columns = Columns(table)
        kinds[_kind(columns, is_people=table is own_people)].append(columns)
    wide = [columns for columns in kinds["participants"] if columns.of_fields(FIRST_OCCURRENCES)]
    coded = [(columns, number) for columns in kinds["participants"] for number in _dated_fields(columns)]
    records = kinds["hospital"] + kinds["primary care"]
    _warn_of_unread(kinds["participants"], kinds["causes of death"])
    _check_sources(bool(wide or coded), bool(records), bool(kinds["own"]), coder)

    people = read_participants(kinds["participants"], options)
    for register in kinds["deaths"]:
        wanted = {"person": register.person, "death_date": register.require("date_of_death")}
        people = add_deaths(people, register.table.read(wanted, limits.EPISODES), options)
    if deaths is not None:
        people = add_deaths(people, deaths, options)
    if isinstance(options.end, Mapping):
        people["censor_date"], options = end_by_nation(people, options.end, options), replace(options, end=None)
    check_follow_up(people, options)
    followed = follow_up(people, options)

    size = batch_size(followed)
    batches = chain(
        *map(ukb_events.first_occurrences, wide),
        *(ukb_events.coded_fields(columns, number) for columns, number in coded),
        *(ukb_events.hospital(columns, kinds["episodes"], followed.ids, size) for columns in kinds["hospital"]),
        *(ukb_events.primary_care(columns, size) for columns in kinds["primary care"]),
        *(_own_diagnoses(columns, size, coder.coding, bool(wide or coded or records)) for columns in kinds["own"]),
    )
    coding = _coding(coder.coding, options, first_occurrences=bool(wide), own=bool(kinds["own"]))
    return build_cohort(followed, batches, Coder(coding, coder.facts, options))


def _kind(columns: Columns, is_people: bool) -> str:
    def has(*names: str) -> bool:
        return any(columns.named(name) is not None for name in names)

    table = columns.table
    # Whoever names the code column has made a table of their own.
    if (named := table.options.named("diagnoses").get("code")) and table.position(*named) is not None:
        return "own"
    # "Diagnoses - ICD10" is also the title of a summary field, which has no episodes.
    if has("diag_icd10", "diag_icd9") and (has("ins_index") or columns.episode_dates):
        return "hospital"
    if has("read_2", "read_3") and has("event_dt") and not has("drug_name"):
        return "primary care"
    if table.position("code") is not None:
        return "own"
    if columns.episode_dates:
        return "episodes"
    if has("ins_index"):
        return "causes of death" if has("cause_icd10") and not has("date_of_death") else "deaths"
    return "own" if not is_people and not columns.fields and looks_like_diagnoses(table) else "participants"


def _dated_fields(columns: Columns) -> list[int]:
    numbers = {field.number for field in columns.fields.values()}
    return [number for number, (dates, _) in CODE_FIELDS.items() if {number, dates} <= numbers]


def _warn_of_unread(participants: Sequence[Columns], causes: Sequence[Columns]) -> None:
    for columns in participants:
        undated = CODE_FIELDS.keys() - _dated_fields(columns)
        fields = reversed(columns.of_fields({*UNREAD_FIELDS, *undated}).items())
        for number, n in {field.number: n for n, field in fields}.items():
            why = UNREAD_FIELDS.get(number) or f"their dates, field {CODE_FIELDS[number][0]}, are not in the same table"
            warn(f"The diagnoses in {columns.table.header[n]!r} (field {number}) are not read, because {why}.")
    for columns in [*causes, *participants]:
        if (cause := columns.named("cause_icd10")) is not None:
            warn(f"The causes of death in {columns.table.header[cause]!r} of {columns.table.name} are not read.")


def _check_sources(first_dates: bool, records: bool, own: bool, coder: Coder) -> None:
    """Refuse tables with no diagnoses, and options that could have no effect on these."""
    options = coder.options
    if not (first_dates or records or own):
        raise DxtopicsError(
            "These UK Biobank tables hold no diagnoses with dates. Export the first-occurrence fields (130000 to "
            "132604), or fields 41270 and 41280, or add the hesin and hesin_diag tables. For a table of your own, "
            "name its columns with columns= (--column)."
        )
    if not (records or own) and coder.coding.min_records > 1:
        raise DxtopicsError("These fields hold one date a disease, so min_records (--min-records) must be 1.")
    if not own and options.vocabulary and coder.coding.vocabulary != ICD10.name:
        raise DxtopicsError(
            "vocabulary= (--vocabulary) is for a table of your own: UK Biobank's tables each have theirs already."
        )
    if not own and (roles := options.named("diagnoses").keys() - {"person"}):
        raise DxtopicsError(f"columns= (--column) sets {min(roles)!r}, but no table of your own has the code column.")


def _coding(coding: Coding, options: Options, first_occurrences: bool, own: bool) -> Coding:
    if options.coding is not None:
        return coding
    # First occurrences have three characters, and I21 beside I21.0 would count one disease as two.
    cut = first_occurrences and options.roll_up is None and coding.code_map is None
    return replace(coding, roll_up=coding.roll_up or cut, vocabulary=coding.vocabulary if own else ICD10.name)


def _own_diagnoses(columns: Columns, size: int, coding: Coding, beside_others: bool) -> Iterator[Rows]:
    """Read a table that the user made. Beside other sources, a code that only looks like ICD must not join theirs."""
    table = columns.table
    roles = diagnosis_roles(table, columns.person)
    if "date" in roles:
        roles.pop("age", None)
    in_doubt = beside_others and not coding.vocabulary
    vocabulary = vocabulary_in_header(table.header[roles["code"]]) if in_doubt else UNSTATED
    for rows in diagnosis_rows(table, roles, size, vocabulary):
        if in_doubt and "vocabulary" not in rows:
            for code in filter(None, rows.codes("code")[1]):
                if "." not in code and (ICD10.has_shape(code) or ICD9.has_shape(code)):
                    raise DxtopicsError(
                        f"{table.name} has codes such as {code!r}, which could be ICD or Read codes. State their "
                        "vocabulary with vocabulary= (--vocabulary), or for each row in a column named vocabulary."
                    )
        yield rows
