"""An engine's answers for a table of cases."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from dxtopics.arrays import Flags, Floats
from dxtopics.errors import DxtopicsError
from dxtopics.models.networks.cases import MISSING, Cases, Codes, code_cases, evidence_of, impossible_cases
from dxtopics.models.networks.evidence import Evidence, impossible
from dxtopics.models.networks.table import States


def predict(
    states: States,
    evidence: Evidence,
    cases: Cases,
    targets: list[str],
    on_impossible: str,
    answer: Callable[[Codes, Evidence, list[str]], tuple[Floats, Flags]],
    cannot_occur: Callable[[Evidence], bool],
) -> pd.DataFrame:
    """Answer each distinct case once. See `Engine.predict`, which supplies `answer` and `cannot_occur`."""
    if not targets:
        raise DxtopicsError("Name at least one target.")
    coded = code_cases(states, cases)
    for column, node in zip(coded.distinct.T, states, strict=True):
        if node in evidence.hard:
            column[column == MISSING] = evidence.hard[node]
    soft = evidence.soft

    # A case's own cell replaces soft evidence on that node, so the cases are grouped by which of those they fill.
    filled = coded.distinct[:, [at for at, node in enumerate(states) if node in soft]] != MISSING
    patterns, group = np.unique(filled, axis=0, return_inverse=True) if soft else (filled[:1], np.zeros(len(filled)))
    found = np.empty((len(filled), sum(len(states[node]) for node in targets)))
    is_impossible = np.zeros(len(filled), bool)
    for number, pattern in enumerate(patterns):
        replaced = [node for node, own in zip((n for n in states if n in soft), pattern, strict=True) if own]
        rows = group == number
        found[rows], is_possible = answer(coded.distinct[rows], Evidence({}, soft).without(replaced), targets)
        is_impossible[rows] = ~is_possible
    if is_impossible.any():
        if on_impossible == "raise":
            text, case = impossible_cases(coded, is_impossible)
            cause = impossible(states, Evidence({}, soft).updated(evidence_of(states, case)), cannot_occur)
            raise DxtopicsError(f"{text} {cause} To give such cases NaN instead, set impossible to 'nan'.")
        found[is_impossible] = np.nan
    return pd.DataFrame(found[coded.which], coded.labels, _columns(states, targets), copy=False)


def _columns(states: States, targets: list[str]) -> pd.MultiIndex:
    # Levels in order of appearance keep the index sorted in pandas' eyes, and cost less than `from_tuples`.
    levels: dict[str, int] = {}
    state_codes = [levels.setdefault(state, len(levels)) for node in targets for state in states[node]]
    node_codes = [at for at, node in enumerate(targets) for _ in states[node]]
    return pd.MultiIndex(
        [targets, list(levels)], [node_codes, state_codes], names=["node", "state"], verify_integrity=False
    )
