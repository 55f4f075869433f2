"""Hard and soft evidence, checked against a network."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.models.networks.names import listing, resolve, resolve_all
from dxtopics.models.networks.table import States, Table

_MOST_CHUNKS = 50


class Evidence(NamedTuple):
    """What is known about one case. No node has both kinds."""

    hard: dict[str, int]  # the position of the observed state
    soft: dict[str, Floats]  # the likelihood of the finding under each state

    def nodes(self) -> list[str]:
        """The nodes with evidence of either kind."""
        return [*self.hard, *self.soft]

    def without(self, nodes: Iterable[str]) -> Evidence:
        """The evidence on all other nodes."""
        dropped = set(nodes)
        return Evidence(
            {node: state for node, state in self.hard.items() if node not in dropped},
            {node: weights for node, weights in self.soft.items() if node not in dropped},
        )

    def updated(self, newer: Evidence) -> Evidence:
        """Both together. Where they share a node, `newer` holds."""
        if not (self.hard or self.soft):
            return newer
        older = self.without(newer.nodes())
        return Evidence(older.hard | newer.hard, older.soft | newer.soft)

    def labelled(self, states: States) -> dict[str, str | dict[str, float]]:
        """The evidence as it would be typed."""
        soft = {node: dict(zip(states[node], weights.tolist(), strict=True)) for node, weights in self.soft.items()}
        return {**{node: states[node][state] for node, state in self.hard.items()}, **soft}

    def describe(self, states: States) -> str:
        """The evidence in a line."""
        return listing((f"{node}={finding}" for node, finding in self.labelled(states).items()), most=12)


def parse_evidence(states: States, findings: Mapping[str, object]) -> Evidence:
    """Check `findings`, which map a node to its state or to a likelihood for each of its states."""
    try:
        return Evidence({node: states[node].index(state) for node, state in findings.items()}, {})
    except (AttributeError, KeyError, ValueError):
        # Anything but exact names of states (soft evidence, another spelling, a mistake) takes the slower way below.
        if not hasattr(findings, "items"):
            raise DxtopicsError("Evidence maps nodes to states, as in {'asia': 'yes'}.") from None
    evidence, findings = Evidence({}, {}), dict(findings)
    for node, finding in zip(resolve_all(findings, states, "node"), findings.values(), strict=True):
        if isinstance(finding, Iterable) and not isinstance(finding, str):
            evidence.soft[node] = _likelihood(node, states[node], finding)
        else:
            evidence.hard[node] = states[node].index(resolve(finding, states[node], "state", node))
    return evidence


def _likelihood(node: str, states: tuple[str, ...], finding: Iterable[object]) -> Floats:
    if isinstance(finding, Table) and len(finding.axes) == 1:
        finding = dict(zip(finding.states[finding.axes[0]], finding.values, strict=True))
    weights = list(finding)
    if hasattr(finding, "items"):
        by_state = {resolve(state, states, "state", node): weight for state, weight in finding.items()}
        weights = [by_state[state] for state in states if state in by_state]
    try:
        likelihood = Table({node: states}, np.array(weights)).values
    except ValueError:
        raise DxtopicsError(
            f"Soft evidence on {node!r} needs one finite, non-negative number for each state: {listing(states)}."
        ) from None
    if not likelihood.any():
        raise DxtopicsError(f"The soft evidence on {node!r} is impossible: it gives every state the weight 0.")
    return likelihood


def impossible(states: States, evidence: Evidence, is_impossible: Callable[[Evidence], bool]) -> DxtopicsError:
    """Return the error for evidence of probability zero, narrowed to the findings that conflict."""
    # Leave out ever smaller chunks of the findings, as long as the rest stays impossible.
    chunk = len(evidence.nodes())
    while chunk > 1:
        chunk = (chunk + 1) // 2
        nodes = evidence.nodes()
        if len(nodes) > _MOST_CHUNKS * chunk:
            break  # so many findings take part that a shorter list would not help
        for start in range(0, len(nodes), chunk):
            fewer = evidence.without(nodes[start : start + chunk])
            if is_impossible(fewer):
                evidence = fewer
    return DxtopicsError(
        f"The evidence is impossible: the network gives probability 0 to {evidence.describe(states)}. "
        "Change or remove one of these findings."
    )
