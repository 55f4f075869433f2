"""Dates as people and export tools spell them. A date is a count of days since 1970, in a float so it can be NaN."""

import calendar
import datetime
import re
from functools import lru_cache

import numpy as np

from dxtopics.arrays import Flags, Floats

DAYS_PER_YEAR = 365.25
TIME_OF_DAY = r"[T ,:]+[0-9]{1,2}:[0-9]{2}(:[0-9]{2}([.,][0-9]+)?)? ?([AaPp][Mm])? ?(Z|UTC|[+-][0-9:]{2,5})?$"

_ENGLISH_MONTHS = "january february march april may june july august september october november december"
MONTHS = {name[:size]: n for n, name in enumerate(_ENGLISH_MONTHS.split(), 1) for size in (3, 4, None)}


def day_number(year: int, month: int, day: int) -> float:
    """Return the days since 1970 of a calendar date."""
    return float((datetime.date(year, month, day) - datetime.date(1970, 1, 1)).days)


NO_END = day_number(9999, 12, 31)
_FAR_AHEAD, _NEVER_REAL = day_number(2070, 1, 1), day_number(2900, 1, 1)

# UK Biobank's data-coding 819: dates that stand for something else, and the labels that some exports write instead.
AT_BIRTH = day_number(1902, 2, 2)
IN_BIRTH_YEAR = day_number(1903, 3, 3)
IN_FUTURE = day_number(2037, 7, 7)
_PLACEHOLDER_LABELS = {
    "code has no event date": day_number(1900, 1, 1),
    "code has event date before participant": day_number(1901, 1, 1),
    "code has event date matching participant": AT_BIRTH,
    "code has event date after participant": IN_BIRTH_YEAR,
    "code has event date in the future": day_number(1909, 9, 9),
}


@lru_cache(maxsize=2**17)
def readings(text: str) -> tuple[float, float]:
    """Read a date both day first and month first. A reading that is impossible is NaN; most dates have just one value.

    Raises:
        ValueError: If it is no date either way. The message completes a sentence about the value.
    """
    text = text.casefold()
    for label, day in _PLACEHOLDER_LABELS.items():
        if text.startswith(label):
            return day, day
    if re.fullmatch(r"\d{5}(\.\d+)?", text):
        raise ValueError("looks like a spreadsheet's serial number. Format the column as dates and save it again")
    if compact := re.fullmatch(r"(\d{4})(?:(\d\d)(\d\d))?(?:\.0)?", text):
        parts = [part for part in compact.groups() if part]
    else:
        parts = re.findall(r"\d+|[^\W\d]+|[^-/., ]", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text))
    shape = "".join(
        "M" if part in MONTHS else "?" if not part.isdecimal() else {1: "n", 2: "n", 4: "Y"}.get(len(part), "?")
        for part in parts
    )
    if shape in ("nnn", "nMn", "Mnn"):
        raise ValueError("has a two-digit year, which could be in either century. Save years with four digits")
    orders = {"Ynn": ["ymd"], "YMn": ["ymd"], "nMY": ["dmy"], "MnY": ["mdy"], "nnY": ["dmy", "mdy"]}
    orders |= {"Yn": ["ym"], "YM": ["ym"], "nY": ["my"], "MY": ["my"], "Y": ["y"]}
    if shape not in orders or re.fullmatch(r"\d{4}[.,]\d+", text):
        raise ValueError("is not a date. Write dates as 2010-06-15")
    numbers = [MONTHS.get(part) or int(part) for part in parts]
    days = [_day(**dict(zip(order, numbers, strict=True))) for order in orders[shape]]
    if np.isnan(days).all():
        raise ValueError("is not a day of the calendar")
    return days[0], days[-1]


def _day(y: int, m: int | None = None, d: int | None = None) -> float:
    """A date known to the month falls on the 15th, and one known to the year on 1 July."""
    m, d = (7, 1) if m is None else (m, 15 if d is None else d)
    return day_number(y, m, d) if y and 1 <= m <= 12 and 1 <= d <= calendar.monthrange(y, m)[1] else np.nan


def from_parts(year: Floats, month: Floats, day: Floats) -> Floats:
    """Join years, months and days, of which the last two may be missing. An impossible date is NaN."""
    y, m, d = (np.nan_to_num(part).clip(0, 9999).astype(np.int64) for part in (year, month, day))
    packed, index = np.unique((y * 10_000 + m) * 10_000 + d, return_inverse=True)
    days = [_day(n // 10**8, n // 10_000 % 10_000 or None, n % 10_000 or None) for n in packed.tolist()]
    return np.array(days, dtype=float)[index]


def is_open_end(start: Floats, end: Floats) -> Flags:
    """Tell which ends only stand for "still going on": a far date, or the turn of a year that has not come.

    Some sources shift whole histories into the future, so a span that also starts there may be real.
    """
    today = day_number(*datetime.date.today().timetuple()[:3])
    ahead = (start <= today) & (end > today + DAYS_PER_YEAR)
    dates = np.where(ahead, end, 0).astype("datetime64[D]")
    day = np.timedelta64(1, "D")
    turn_of_year = (dates - day).astype("datetime64[Y]") != (dates + day).astype("datetime64[Y]")
    return np.asarray((end >= _NEVER_REAL) | (ahead & (turn_of_year | (end >= _FAR_AHEAD))))


def middle_of_rest_of_year(days: Floats) -> Floats:
    """Return the moment halfway from each date to the end of its calendar year."""
    new_year = (days.astype("datetime64[D]").astype("datetime64[Y]") + np.timedelta64(1, "Y")).astype("datetime64[D]")
    return np.asarray((days + new_year.astype(np.float64)) / 2)
