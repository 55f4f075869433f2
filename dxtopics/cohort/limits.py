"""The largest input that the readers take. The number of diagnosis rows has no limit, because they are streamed."""

from dxtopics.errors import DxtopicsError

PEOPLE = 20_000_000
EPISODES = 200_000_000  # rows of a table that is held whole but has several rows a person
FIRST_DIAGNOSES = 1_000_000_000
CODES = 500_000
MAP_ROWS = 5_000_000
DISEASES_PER_CODE = 100
MIN_RECORDS = 100
OTHER_COLUMNS = 500
COLUMNS = 100_000
LINE_BYTES = 8 * 2**20
WORKBOOK_BYTES = 2**30
WORKBOOK_CELLS = 50_000_000
AGE = 130


def enforce(number: int, limit: int, what: str, advice: str) -> None:
    """Refuse input past a limit."""
    if number > limit:
        raise DxtopicsError(f"There are more than {limit:,} {what}, which is the limit. {advice}")
