"""Making sure that new people mean, by their codes and columns, what the training people meant."""

import re

import numpy as np

from dxtopics.cohort import Cohort, recode
from dxtopics.cohort.cohort import SEXES
from dxtopics.cohort.options import warn
from dxtopics.errors import DxtopicsError
from dxtopics.models.topics.design import MISSING, Design, model_column

# Codes are taken to be of another kind if under this share of the expected number match. It takes this many expected
# matches to say so, or only this few if the codes do not even look like the model's.
_LOWEST_MATCH, _EXPECTED_IF_ALIKE, _EXPECTED_IF_FOREIGN = 0.2, 10, 2


def conform(cohort: object, design: Design) -> Cohort:
    """People that a user passed, with their codes read as the design's were. Every method with people calls it."""
    if not isinstance(cohort, Cohort):
        raise DxtopicsError(f"Expected a cohort from read_cohort, not a {type(cohort).__name__}.")
    cohort = recode(cohort, design.coding, design.codes)
    check_match(cohort, design)
    for column in (*design.strata, *design.covariates):
        if column.name == "sex":
            continue
        gaps = model_column(cohort.people, column.name).isna().to_numpy()
        if gaps.any() and not column.has_gaps and MISSING not in column.levels:
            warn(
                f"Column {column.name!r} is missing for {gaps.sum():,} people, who count as {column.rest or 'average'}."
            )
        if column.rest and (unlisted := np.count_nonzero(column.listed_level(cohort.people) < 0)):
            warn(f"In column {column.name!r}, {unlisted:,} people have a level that counts as {column.rest!r}.")
    return cohort


def check_match(cohort: Cohort, design: Design) -> None:
    """Refuse people of a sex that the model has never seen, or whose history it mostly cannot recognise."""
    if design.only_sex and "sex" in cohort.people:
        other = SEXES[1 - SEXES.index(design.only_sex)]
        if count := int((cohort.people["sex"] == other).sum()):
            raise DxtopicsError(
                f"Everyone in the fit was {design.only_sex}, so it says nothing of the {count:,} {other} people here. "
                f"Leave them out with cohort.take(cohort.people['sex'] != {other!r}), or fit both sexes."
            )
    codes, known = [*cohort.codes.index, *(code for code, _ in cohort.report.unmapped)], set(design.codes)
    strangers = [code for code in codes if code not in known]
    matched = len(codes) - len(strangers)
    if matched >= len(strangers):
        return
    shapes = set(map(_shape, known))
    foreign = [code for code in strangers if _shape(code) not in shapes]
    expected = min(len(known), len(codes) * len(known) / max(design.codes_seen, 1))
    enough = _EXPECTED_IF_FOREIGN if 2 * len(foreign) > len(strangers) else _EXPECTED_IF_ALIKE
    if (expected >= enough and matched < _LOWEST_MATCH * expected) or _relatives(foreign, known) > max(
        matched, len(codes) / 2 - expected
    ):
        raise DxtopicsError(
            f"Only {matched:,} of this cohort's {len(codes):,} codes are in the fit, so most of its history would be "
            f"ignored. It has codes such as {(foreign or strangers)[0]!r}, and the fit such as {design.codes[0]!r}. "
            "Read these people with the vocabulary, roll_up and code_map of the training people."
        )


def _shape(code: str) -> str:
    """What a code looks like: "I21.9" and "E11.2" are both "A99.9"."""
    return re.sub(r"\d", "9", re.sub(r"[A-Z]", "A", re.sub(r"[a-z]", "a", code)))


def _relatives(codes: list[str], known: set[str]) -> int:
    """How many of the codes are a known code in another spelling, or lie above or below one."""
    ours, theirs = ([re.sub(r"\W", "", code).upper() for code in each] for each in (known, codes))
    whole, above = set(ours), {code[:end] for code in ours for end in range(1, len(code))}
    return sum(code in above or any(code[:end] in whole for end in range(1, len(code) + 1)) for code in theirs)
