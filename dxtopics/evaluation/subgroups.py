"""The parts of a cohort that are scored on their own, and the ages from which they are scored."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dxtopics.arrays import Floats, Ints
from dxtopics.errors import DxtopicsError
from dxtopics.evaluation.outside_scores import per_person
from dxtopics.evaluation.result import EVERYONE
from dxtopics.models.topics.design import FEWEST_PEOPLE, MISSING, level_names
from dxtopics.models.topics.people.landmark import AtAge, landmark_ages

type By = str | pd.Series | ArrayLike

SMALL = "(small groups)"
MOST_SUBGROUPS = MOST_LANDMARKS = 50


def levels_of(values: pd.Series) -> pd.Categorical:
    """Values as named levels, in their own order, with the missing ones last."""
    found = pd.Categorical(values).remove_unused_categories()
    names = [*level_names(found.categories), MISSING]
    return pd.Categorical(np.array(names, dtype=object)[found.codes], dict.fromkeys(names)).remove_unused_categories()


def subgroups(people: pd.DataFrame, by: By) -> pd.Categorical:
    """(person,): each one's subgroup. Levels that too few people share are pooled, so that nobody is singled out."""
    values = per_person("by", by, people)
    if values.ndim != 1:
        raise DxtopicsError("by takes one column. To cross two, join them into one Series by person id.")
    levels = levels_of(pd.Series(values))
    if len(levels.categories) > MOST_SUBGROUPS:
        raise DxtopicsError(
            f"by has {len(levels.categories):,} different values, and the limit is {MOST_SUBGROUPS}. Group them first, "
            "as pd.cut does."
        )
    if EVERYONE in levels.categories:
        raise DxtopicsError(f"by has a level {EVERYONE!r}, which is the name of the whole cohort. Rename it.")
    names = np.where(levels.value_counts().to_numpy() < FEWEST_PEOPLE, SMALL, levels.categories.to_numpy(object))
    return pd.Categorical(names[levels.codes], sorted(dict.fromkeys(names), key=lambda name: name == SMALL))


def members(levels: pd.Categorical) -> dict[str, Ints]:
    """The positions of each level's people."""
    return {name: np.flatnonzero(levels.codes == number) for number, name in enumerate(levels.categories)}


def landmarks(people: pd.DataFrame, at_age: AtAge) -> dict[float | None, Floats]:
    """Everyone's age for each of a short list of landmark ages. Any other `at_age` is one landmark, keyed by None."""
    listed = np.asarray(at_age if isinstance(at_age, list | tuple | range | np.ndarray) else (), dtype=object)
    if listed.ndim != 1 or len(listed) == len(people) or not 0 < len(listed) <= MOST_LANDMARKS:
        return {None: landmark_ages(people, at_age)}
    if any(isinstance(age, str) for age in listed):
        raise DxtopicsError(f"A list in at_age holds ages in years, not {at_age!r}. Evaluate a column's ages alone.")
    return {float(ages[0]): ages for ages in (landmark_ages(people, age) for age in listed)}
