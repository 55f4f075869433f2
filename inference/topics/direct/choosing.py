"""Which effects a factor has: its terms, and the cells that enough people stand behind."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd

from dxtopics.arrays import Flags, Floats, Ints
from dxtopics.errors import DxtopicsWarning
from dxtopics.models.topics.design import FEWEST_PEOPLE, Design
from dxtopics.models.topics.direct.factor import members
from dxtopics.models.topics.direct.terms import AGE, ENTRY, LEVEL, NO_PARENT, PERSON, TOPICS, Terms, count_features
from dxtopics.models.topics.people.at_risk import Crude

RECENT_YEARS, ENTRY_YEARS = 3.0, (0.5, 5.0)
# Rarer codes than these act, and are acted on, only through their groups.
MOST_LINKED_CODES = 2000
MOST_COVARIATES = 200


def choose_terms(design: Design, crude: Crude, average: Floats) -> Terms:
    """`average` (age, topic) is the mean Θ, or NaN where too few people were followed."""
    grid = design.grid
    lags = grid.width * np.arange(len(design.decay_basis))
    entry, fade = np.array(ENTRY_YEARS) / grid.width, np.exp(-lags / RECENT_YEARS)
    average = pd.DataFrame(average).interpolate(limit_direction="both").fillna(1 / design.n_topics).to_numpy().copy()
    return Terms(_tree(design), _age_curves(crude.cases_by_age.sum((0, 1))), average, entry, fade, _covariates(design))


def _tree(design: Design) -> Ints:
    """(node,): the parent of each code, and of each group that holds more than the node below it."""
    paths = [tuple(filter(None, path)) for path in zip(design.groups, design.blocks, strict=True)]
    below: dict[tuple[str, ...], list[int]] = {(): list(range(len(paths)))}
    for code, path in enumerate(paths):
        for depth in range(len(path)):
            below.setdefault(path[: depth + 1], []).append(code)
    groups = sorted({tuple(codes) for codes in below.values() if len(codes) > 1 or len(paths) == 1}, key=len)
    parent, top = np.full(len(paths) + len(groups), NO_PARENT), np.arange(len(paths))
    for node, codes in enumerate(groups, len(paths)):
        parent[top[list(codes)]], top[list(codes)] = node, node
    return parent


def _age_curves(cases: Floats) -> Floats:
    """(age, curve): polynomials that are nearly uncorrelated among the cases, and flat where there are none."""
    bins = np.arange(len(cases))
    mean = np.average(bins, weights=cases)
    spread = np.sqrt(np.average((bins - mean) ** 2, weights=cases)) + 0.5
    curves = np.polynomial.legendre.legvander(np.tanh(0.85 * (bins - mean) / spread), TOPICS - AGE)
    return np.ascontiguousarray(curves[:, 1:])


def _covariates(design: Design) -> Ints:
    """The covariate terms that act on diseases: whole columns, the narrowest first, up to a limit."""
    sizes = np.array([len(column.terms) for column in design.covariates], dtype=int)
    order, fits = np.argsort(sizes, kind="stable"), np.zeros(len(sizes), dtype=bool)
    fits[order] = sizes[order].cumsum() <= MOST_COVARIATES
    if not fits.all():
        warnings.warn(
            f"Direct effects take up to {MOST_COVARIATES} covariates and levels, so {np.count_nonzero(~fits)} of the "
            f"columns, such as {design.covariates[fits.argmin()].name!r}, act only through the topics. A category "
            "with many levels is better given in strata=.",
            DxtopicsWarning,
            stacklevel=2,
        )
    return np.flatnonzero(np.repeat(fits, sizes))


def linked_nodes(design: Design, terms: Terms, crude: Crude) -> Flags:
    """(node,): which may have links. They are the groups, the history-only codes and the commonest diseases."""
    cases = np.append(crude.cases, np.full(len(design.history_only), np.inf))
    linked = np.ones(len(terms.parent), dtype=bool)
    linked[np.argsort(-cases, kind="stable")[MOST_LINKED_CODES:]] = False
    return linked


class Chosen(NamedTuple):
    """The cells, sorted by target and then by source."""

    target: Ints
    source: Ints
    people: Ints  # who stand behind it; for a feature, those on its rarer side
    family: Ints  # effects of one family share a prior


def choose_cells(design: Design, terms: Terms, linked: Flags, sides: Ints, links: Ints) -> Chosen:
    """Every node's level, and each other effect that enough people stand behind. See `count_people`."""
    n_features, n_codes, nodes = count_features(terms), len(design.codes), np.flatnonzero(linked)
    people = sides.min(2)
    people[:, :ENTRY], people[:, ENTRY:PERSON] = sides[:, LEVEL, 1:], sides[:, ENTRY:PERSON, 1]
    acted_on, feature = np.nonzero((people >= FEWEST_PEOPLE) | (np.arange(n_features) == LEVEL))
    later, earlier = np.nonzero(links >= FEWEST_PEOPLE)
    target = np.concatenate([acted_on, nodes[later].repeat(2)])
    source = np.concatenate([feature, (n_features + 2 * nodes[earlier, None] + np.arange(2)).ravel()])
    behind = np.concatenate([people[acted_on, feature], links[later, earlier].repeat(2)])

    # A node's rank is 0 for a code, 1 for the root, and further down the tree for each level of groups.
    inside = members(terms)
    rank = np.where(np.arange(len(linked)) < n_codes, 0, inside.sum(0)).astype(int)
    node, timescale = np.divmod((source - n_features).clip(0), 2)
    is_near = (terms.parent[node] == terms.parent[target]) | (inside[node, target] + inside[target, node] > 0)
    of_feature = np.digitize(source, [AGE, TOPICS, ENTRY, PERSON, PERSON + 1])
    of_link = 6 + 4 * rank[node] + 2 * is_near + timescale
    family = np.where(source < n_features, of_feature, of_link) * (rank.max() + 1) + rank[target]
    order = np.lexsort((source, target))
    return Chosen(target[order], source[order], behind[order], family[order])
