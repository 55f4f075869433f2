"""What plots and the report call a topic, and which diseases they show for it."""

from collections.abc import Iterable
from itertools import chain, zip_longest

import numpy as np

from dxtopics.arrays import Flags
from dxtopics.inference.topics.fit import Fit
from dxtopics.inference.topics.results import descriptions
from dxtopics.models.topics.design import DEATH


def _allowed(fit: Fit, among: Iterable[str] | None) -> Flags:
    return np.isin(fit.design.diseases, fit.design.diseases if among is None else list(among))


def leading(fit: Fit, count: int, among: Iterable[str] | None = None) -> list[list[str]]:
    """For each topic, the codes of up to `count` of its leading diseases. A topic that raises none has none."""
    allowed = _allowed(fit, among)
    return [[fit.design.diseases[d] for d in row[allowed[row]][:count]] for row in descriptions.leading_diseases(fit)]


def in_turn(fit: Fit, among: Iterable[str] | None = None) -> list[str]:
    """These diseases: each topic's leading ones in turn, and then the rest, the commonest first."""
    allowed, ranked = _allowed(fit, among), leading(fit, len(fit.design.diseases), among)
    rest = [fit.design.diseases[d] for d in np.argsort(-fit.shared_cases.sum(0), kind="stable") if allowed[d]]
    return list(dict.fromkeys([*filter(None, chain(*zip_longest(*ranked))), *rest]))


def topic_titles(fit: Fit) -> list[str]:
    """Each topic's number, with its name if it was given one, and its kind if it has one: "2 (quiet)", "3: eye"."""
    return [
        title.removeprefix("topic ") if name == f"topic {topic}" else f"{topic}: {title}"
        for topic, (name, title) in enumerate(zip(fit.topic_names, descriptions.topic_titles(fit), strict=True))
    ]


def topic_names(fit: Fit, among: Iterable[str] | None = None) -> list[str]:
    """Each topic's title or, where that is a bare number, the number with a leading disease that no other has taken."""
    labels, names, taken = dict(zip(fit.design.codes, fit.design.labels, strict=True)), topic_titles(fit), {DEATH}
    # Death ends many diseases, so it tells little about a topic, and counts as taken.
    for topic, codes in enumerate(leading(fit, 3, among)):
        if names[topic].isdecimal() and codes:
            taken.add(code := next((code for code in codes if code not in taken), codes[0]))
            names[topic] += f": {labels[code]}"
    return names
