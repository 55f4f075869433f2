"""Line up values that the user gives for each person with the rows of a cohort."""

import pandas as pd

from dxtopics.errors import DxtopicsError


def by_person_id[Values: (pd.Series, pd.DataFrame)](people: pd.DataFrame, table: Values, what: str) -> Values:
    """Return a Series or DataFrame in the order of `people`, with missing values for those whom it lacks.

    Its index is person ids, or else the row numbers of `people`, as it is in anything computed from `people`.
    """
    if table.index.is_(people.index):
        return table
    ids, wanted = table.index.astype(str).str.strip(), pd.Index(people["person"])
    is_given = ids.unique().get_indexer(wanted) >= 0
    if table.index.name is None and not ids.equals(wanted):
        # Row numbers 0, 1, 2 could pass for the ids 1, 2, 3.
        could_be_ids = is_given.all()
        could_be_rows = len(table) == len(people) and ids.is_unique and table.index.isin(people.index).all()
        if could_be_rows and not could_be_ids:
            return table.reindex(people.index)
        if table.index.equals(people.index) or (isinstance(table.index, pd.RangeIndex) and not could_be_ids):
            raise DxtopicsError(
                f"{what} is indexed by row numbers, which could be mistaken for ids. Use set_index('person'), "
                "or pass .to_numpy() if its rows are those of cohort.people."
            )
    if ids.has_duplicates:
        raise DxtopicsError(f"{what} has more than one value for some people. Give one a person.")
    if not is_given.any():
        raise DxtopicsError(f"{what} must be indexed by person id, but none of its ids is in the cohort.")
    return table.set_axis(ids).reindex(wanted)
