"""What plots and the report call a topic, and which diseases they show for it."""

from collections.abc import Iterable

import numpy as np

from dxtopics.arrays import Ints
from dxtopics.inference.topics.fit import Fit
from dxtopics.inference.topics.results.descriptions import prominence


def _ranked(fit: Fit, among: Iterable[str] | None) -> Ints:
    """(topic, rank): the positions of these diseases, the leading ones first."""
    ranked = np.argsort(-prominence(fit), axis=1, kind="stable")
    allowed = np.isin(fit.design.diseases, fit.design.diseases if among is None else list(among))
    return np.asarray(ranked[allowed[ranked]].reshape(len(ranked), -1))


def leading(fit: Fit, count: int, among: Iterable[str] | None = None) -> list[list[str]]:
    """For each topic, the codes of up to `count` diseases of which it has more than its usual share, or else one."""
    stands_out = prominence(fit) > 0
    rows = (
        row[own[row] | (np.arange(len(row)) == 0)] for row, own in zip(_ranked(fit, among), stands_out, strict=True)
    )
    return [[fit.design.diseases[d] for d in row[:count]] for row in rows]


def in_turn(fit: Fit, among: Iterable[str] | None = None) -> list[str]:
    """These diseases, taking each topic's leading ones in turn."""
    return [fit.design.diseases[d] for d in dict.fromkeys(_ranked(fit, among).T.ravel())]


def topic_titles(fit: Fit) -> list[str]:
    """Each topic's number, with its name if it has one, and its kind if it is not an ordinary topic."""
    diagnoses, time = fit.topics()[["diagnoses", "person_time"]].to_numpy().T
    titles = list(map(str, range(len(time))))
    if diagnoses[time.argmax()] < time.max() / 2:
        titles[time.argmax()] += " (quiet)"
    return titles


def topic_names(fit: Fit, among: Iterable[str] | None = None) -> list[str]:
    """Each topic's title or, where that is a bare number, the number with the topic's leading disease."""
    labels = dict(zip(fit.design.codes, fit.design.labels, strict=True))
    return [
        f"{title}: {labels[codes[0]]}" if title.isdecimal() and codes else title
        for title, codes in zip(topic_titles(fit), leading(fit, 1, among), strict=True)
    ]


def disease_groups(fit: Fit) -> list[str]:
    """Each disease's group: the first character of its code."""
    return [code[:1] for code in fit.design.diseases]
