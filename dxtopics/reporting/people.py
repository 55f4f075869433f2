"""The report's account of a cohort: what became of every person and row, and Table 1."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from dxtopics.cohort import Cohort, CohortReport
from dxtopics.evaluation.result import EVERYONE
from dxtopics.evaluation.subgroups import levels_of
from dxtopics.models.topics.design import MISSING, Design
from dxtopics.reporting.disclosure import HIDDEN, Disclosure
from dxtopics.reporting.parts import Table

_MOST_COLUMNS = 8
# A number with no more values than this is shown by its counts, because its mean would give them away.
_FEW_VALUES = 4


def flow_table(flow: CohortReport, rules: Disclosure) -> Table:
    # Table 1 counts the people of unknown sex, perhaps pooled with a few others whom this line would expose.
    lines = [
        (*line[:3], HIDDEN if text == HIDDEN else line.number)
        for line, text in rules.flow(flow)
        if line.reason != "sex unknown"
    ]
    rows = pd.DataFrame(lines, columns=["table", "outcome", "reason", "count"])
    columns = {"table": "table", "outcome": "outcome", "reason": "reason"}
    return Table("flow", "What became of every person and row.", rows, {**columns, "count": ("count", ",")})


def table_one(cohort: Cohort, design: Design, by: str | None, deaths: Iterable[int], rules: Disclosure) -> Table:
    """Everyone, and each level of `by`: their ages, follow-up and deaths, and the columns that the model uses.

    `deaths` are the counts of deaths that the report shows elsewhere.
    """
    people = cohort.people
    groups = pd.Series(EVERYONE, people.index)
    if by is not None:
        groups = pooled(people[by], groups, rules)
        groups = groups if 1 < groups.nunique() <= _MOST_COLUMNS else pd.Series(EVERYONE, people.index)
    sizes = groups.value_counts(sort=False)
    headings = {group: f"{by}: {group}" for group in sizes.index if len(sizes) > 1}

    variables = {
        "age at entry (years)": people["entry_age"],
        "follow-up (years)": people["exit_age"] - people["entry_age"],
    }
    used = ["sex", *(column.name for column in (*design.strata, *design.covariates))]
    categories = {column.name for column in (*design.strata, *design.covariates) if column.levels}
    rows = [("people", "", {EVERYONE: f"{len(people):,}", **{group: f"{size:,}" for group, size in sizes.items()}})]
    for name, values in variables.items():
        rows.append((name, "mean (SD)", _means(values, groups, rules)))
    if "died" in people:
        rows.append(("died in follow-up", "", _deaths(people["died"], groups, deaths, rules)))
    for name in dict.fromkeys(name for name in used if name in people and not (name == by and headings)):
        values = people[name]
        if pd.api.types.is_numeric_dtype(values) and name not in categories and values.nunique() > _FEW_VALUES:
            rows.append((name, "mean (SD)", _means(values, groups, rules)))
            if values.isna().any():
                rows += [
                    (name, *row) for row in _levels(values.isna().map({True: MISSING, False: "known"}), groups, rules)
                ]
        else:
            rows += [(name, *row) for row in _levels(values, groups, rules)]

    columns = {EVERYONE: EVERYONE, **headings}
    table = pd.DataFrame(
        [[name, level, *(cells.get(group, HIDDEN) for group in columns)] for name, level, cells in rows],
        columns=["characteristic", "level", *columns.values()],
    )
    looks = {name: (name, "") for name in columns.values()}
    caption = "Table 1. The people of this cohort" + (
        ", without their sampling weights." if "weight" in people else "."
    )
    return Table("table-1", caption, table, {"characteristic": "characteristic", "level": "", **looks})


def pooled(values: pd.Series, groups: pd.Series, rules: Disclosure) -> pd.Series:
    """Each person's level, with small levels pooled so that none has few people in any group."""
    levels = pd.Series(levels_of(values), values.index)
    names = rules.pool(pd.crosstab(levels, groups).rename(index=str))
    order = sorted(dict.fromkeys(names.values()), key=lambda name: name not in names)
    return levels.astype(object).map(names).astype(pd.CategoricalDtype(order))


def _share(count: int, size: int) -> str:
    return f"{count:,} ({count / size:.1%})"


def _counts(chosen: pd.Series, groups: pd.Series) -> dict[str, str]:
    cells = {str(group): _share(own.sum(), len(own)) for group, own in chosen.groupby(groups, observed=True)}
    return cells | {EVERYONE: _share(chosen.sum(), len(chosen))}


def _levels(values: pd.Series, groups: pd.Series, rules: Disclosure) -> Iterator[tuple[str, dict[str, str]]]:
    """Each level's cells. Where the groups would leave nothing but one pool, only everyone's are shown."""
    everyone = pd.Series(EVERYONE, values.index)
    levels = pooled(values, groups, rules)
    if levels.nunique() == 1 < values.nunique(dropna=False):
        levels, groups = pooled(values, everyone, rules), everyone
    for level in levels.cat.categories:
        yield level, _counts(levels == level, groups)


def _deaths(died: pd.Series, groups: pd.Series, elsewhere: Iterable[int], rules: Disclosure) -> dict[str, str]:
    if rules.reveals(died.sum(), [len(died), *elsewhere]):
        return {}
    cells = _counts(died, groups)
    return {EVERYONE: cells[EVERYONE]} if rules.is_small(pd.crosstab(died, groups)).any() else cells


def _means(values: pd.Series, groups: pd.Series, rules: Disclosure) -> dict[str, str]:
    """Means of all the groups, or of everyone alone if one group's would rest on few people."""

    def text(own: pd.Series) -> str:
        # Where nearly everyone has one value, the mean is that of the few who do not.
        if rules.reveals([own.count(), own.count() - own.value_counts().to_numpy().max(initial=0)]).any():
            return HIDDEN
        # Two digits of the spread are enough, and too few to tell one person's value from two means.
        decimals = int(np.clip(1 - np.floor(np.log10(spread)), 0, 6)) if (spread := values.std()) > 1e-6 else 1
        return f"{own.mean():,.{max(decimals, 1)}f} ({own.std():,.{max(decimals, 1)}f})" if own.count() else ""

    cells = {str(group): text(own) for group, own in values.round(6).groupby(groups, observed=True)}
    return ({} if HIDDEN in cells.values() else cells) | {EVERYONE: text(values.round(6))}
