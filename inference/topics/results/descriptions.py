"""What each topic is: the diseases whose hazard it raises, its kind, and its name."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit

from dxtopics.arrays import Floats, Ints
from dxtopics.errors import DxtopicsError
from dxtopics.inference.topics.results.fitted import Fitted
from dxtopics.inference.topics.results.quantities import excess_cases
from dxtopics.models.topics.compiled.tables import Tables
from dxtopics.models.topics.hazards import logit_hazards

QUIET, BACKGROUND, FADED = "quiet", "background", "faded"
# A topic raises a disease if the disease's hazard under it is at least this many times the population's.
_RAISED = 1.1
# A topic is quiet below this many times the population's rate of diagnoses.
_QUIET_RATE = 0.5
# A topic is a background if its hazard ratios vary over the diseases by less than this share of their mean.
_BACKGROUND_VARIATION = 0.5
# A topic has faded below this share of an even split of both diagnoses and time, unless it has strong values of ψ and
# this many cases to show for them.
_EMPTY_SHARE, _FEWEST_CASES = 0.05, 20
# So has one with no diseases of its own whose log hazard ratios are typically this near to those of a larger one.
_SAME_RATIOS = 0.3
# The draws behind the hazard ratios that describe topics.
_DRAWS = 10


def hazard_ratios(fit: Fitted, interval: float | None = None) -> xr.DataArray:
    """(topic, disease): a disease's hazard while a topic is active, over its hazard in the whole population.

    Both hazards are standardised to the ages at which the training people were followed.
    """
    if not followed(fit).any():
        raise DxtopicsError("The fit has too few people at every age for hazard ratios.")
    ratios = fit.draws.estimate(partial(standardised_ratios, fit, followed(fit)), interval)
    return fit.label(ratios, ("topic", "disease"), "hazard_ratio", interval)


def followed(fit: Fitted) -> Floats:
    """(age,): how many training people were followed in each bin, or 0 where they were too few to keep their mean Θ."""
    aggregates = fit.idata["aggregates"]
    return np.asarray(aggregates["people"] * aggregates["theta"].notnull().all("topic"), dtype=float)


def standardised_ratios(fit: Fitted, weights: Floats, tables: Tables) -> Floats:
    """`hazard_ratios` at one value of the parameters, for ages with these weights."""
    hazards, aggregates = expit(logit_hazards(fit.design, tables)), fit.idata["aggregates"]
    theta = aggregates["theta"].fillna(aggregates["person_time"]).to_numpy()
    return np.asarray((weights @ hazards).T / (hazards.reshape(len(hazards), -1) @ (weights[:, None] * theta).ravel()))


def _ratios(fit: Fitted) -> Floats:
    """Hazard ratios that are quick to find, and that every fit has."""
    ages = followed(fit) + 1e-9
    return np.asarray(
        np.mean([standardised_ratios(fit, ages, fit.layout.tables(z)) for z in fit.draws.for_points(_DRAWS)], 0)
    )


def topic_cases(fit: Fitted) -> xr.DataArray:
    """(topic, disease): the training people's first diagnoses, weighted, as the topics share them."""
    return fit.label(fit.shared_cases, ("topic", "disease"), "cases", None)


def prominence(fit: Fitted) -> Floats:
    """(topic, disease): `excess_cases`, or −∞ where the topic does not raise the disease. One topic has them all."""
    return np.where((_ratios(fit) >= _RAISED) | (fit.design.n_topics == 1), excess_cases(fit.shared_cases), -np.inf)


def leading_diseases(fit: Fitted) -> list[Ints]:
    """For each topic, the diseases that it raises and has more than its share of, the most telling first."""
    return [np.argsort(-row, kind="stable")[: np.count_nonzero(row > 0)] for row in prominence(fit)]


def assignments(fit: Fitted) -> pd.Series:
    """Each disease's own topic: of those that raise its hazard, the one whose loading most exceeds its usual share.

    The largest loading alone can mislead, because a background topic takes a fair share of everything. A disease that
    no topic raises by a tenth goes to the topic under which its hazard is highest.
    """
    scores = prominence(fit)
    chosen = np.where(np.isfinite(scores).any(0), scores.argmax(0), _ratios(fit).argmax(0))
    return pd.Series(chosen, pd.Index(fit.design.diseases, name="disease"), name="topic")


def topic_kinds(fit: Fitted) -> list[str]:
    """For each topic, `QUIET`, `BACKGROUND`, `FADED`, or "" if it has diseases of its own."""
    cases, ratios, time = fit.shared_cases + 1e-300, _ratios(fit), fit.idata["aggregates"]["person_time"].to_numpy()
    if len(cases) == 1:
        return [""]
    shares, weights = cases.sum(1) / cases.sum(), cases.sum(0) / cases.sum()
    mean, logs = ratios @ weights, np.log(ratios + 1e-300)
    even = np.sqrt(np.square(ratios - mean[:, None]) @ weights) < _BACKGROUND_VARIATION * mean
    alike = np.sqrt([np.square(logs - row) @ weights for row in logs]) < _SAME_RATIOS
    rank = np.argsort(np.argsort(-shares, kind="stable"))
    copies = even & (alike & (rank[:, None] > rank)).any(1)
    has_own = fit.layout.strong_values(fit.draws.centre).any(0) & (cases.sum(1) >= _FEWEST_CASES)
    faded = copies | ((np.maximum(shares, time) < _EMPTY_SHARE / len(cases)) & ~has_own)
    return list(map(str, np.select([faded, shares < _QUIET_RATE * time, even], [FADED, QUIET, BACKGROUND], "")))


def topic_titles(fit: Fitted) -> list[str]:
    """What to call each topic in a table or a plot: its name, and its kind if it has one."""
    return [f"{name} ({kind})" if kind else name for name, kind in zip(fit.topic_names, topic_kinds(fit), strict=True)]


def topics(fit: Fitted, diseases: int = 3) -> pd.DataFrame:
    """Each topic's share of all diagnoses and of person-time, its leading diseases, its name and its kind.

    A leading disease is one whose hazard the topic raises. `kind` is "quiet" for a topic under which little happens,
    "background" for one that takes a fair share of everything, "faded" for one that the data do not support, and
    otherwise empty.
    """
    cases, labels = fit.shared_cases, fit.design.labels
    table = {
        "diagnoses": cases.sum(1) / max(cases.sum(), 1e-300),
        "person_time": fit.idata["aggregates"]["person_time"].to_numpy(),
        "leading_diseases": ["; ".join(labels[d] for d in row[:diseases]) for row in leading_diseases(fit)],
        "name": fit.topic_names,
        "kind": topic_kinds(fit),
    }
    return pd.DataFrame(table).rename_axis("topic")


def with_names[F: Fitted](fit: F, names: Mapping[int, str]) -> F:
    """A copy of the fit whose topics have these names, as in `{0: "vascular"}`. They are saved, and shown everywhere.

    Topics keep their numbers, and a topic that is not listed keeps the name that it had.
    """
    numbers = range(fit.design.n_topics)
    if not isinstance(names, Mapping) or not all(
        topic in numbers and isinstance(name, str) for topic, name in names.items()
    ):
        raise DxtopicsError(
            f"with_names takes names by topic number, from 0 to {numbers[-1]}, as in {{0: 'vascular'}}."
        )
    tree = fit.idata.copy()
    before = np.asarray(tree["aggregates"]["name"] if "name" in tree["aggregates"] else [""] * len(numbers))
    tree["aggregates"]["name"] = xr.DataArray([names.get(k, str(before[k])).strip() for k in numbers], dims="topic")
    named = type(fit)(fit.design, tree, fit.model)
    if len(set(named.topic_names)) < len(numbers):
        raise DxtopicsError("Two topics would have the same name. Give each its own.")
    return named
