"""An engine's answers for a table of cases."""

import numpy as np
import pandas as pd

from dxtopics.errors import DxtopicsError
from dxtopics.inference.networks.engine import Engine
from dxtopics.models.networks.cases import MISSING, Cases, code_cases, evidence_of, impossible_cases
from dxtopics.models.networks.evidence import Evidence, impossible


def predict(engine: Engine, cases: Cases, targets: list[str], on_impossible: str) -> pd.DataFrame:
    """Answer each distinct case once. See `Engine.predict`."""
    network = engine.network
    if not targets:
        raise DxtopicsError("Name at least one target.")
    coded = code_cases(network, cases)
    for column, node in zip(coded.distinct.T, network, strict=True):
        if node in engine._evidence.hard:
            column[column == MISSING] = engine._evidence.hard[node]
    soft = engine._evidence.soft

    # A case's own cell replaces soft evidence on that node, so the cases are grouped by which of those they fill.
    filled = coded.distinct[:, [at for at, node in enumerate(network) if node in soft]] != MISSING
    patterns, group = np.unique(filled, axis=0, return_inverse=True) if soft else (filled[:1], np.zeros(len(filled)))
    found = np.empty((len(filled), sum(len(network._states[node]) for node in targets)))
    is_impossible = np.zeros(len(filled), bool)
    for number, pattern in enumerate(patterns):
        replaced = [node for node, own in zip((n for n in network if n in soft), pattern, strict=True) if own]
        rows = group == number
        found[rows], is_possible = engine._predict(coded.distinct[rows], Evidence({}, soft).without(replaced), targets)
        is_impossible[rows] = ~is_possible
    if is_impossible.any():
        if on_impossible == "raise":
            text, case = impossible_cases(coded, is_impossible)
            evidence = Evidence({}, soft).updated(evidence_of(network, case))
            cause = impossible(network, evidence, engine._is_impossible)
            raise DxtopicsError(f"{text} {cause} To give such cases NaN instead, set impossible to 'nan'.")
        found[is_impossible] = np.nan
    return pd.DataFrame(found[coded.which], coded.labels, _columns(network._states, targets), copy=False)


def _columns(states: dict[str, tuple[str, ...]], targets: list[str]) -> pd.MultiIndex:
    # Levels in order of appearance keep the index sorted in pandas' eyes, and cost less than `from_tuples`.
    levels: dict[str, int] = {}
    state_codes = [levels.setdefault(state, len(levels)) for node in targets for state in states[node]]
    node_codes = [at for at, node in enumerate(targets) for _ in states[node]]
    return pd.MultiIndex(
        [targets, list(levels)], [node_codes, state_codes], names=["node", "state"], verify_integrity=False
    )
