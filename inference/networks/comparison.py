"""Comparing networks by how well they predict cases that they have not seen."""

import math
from collections.abc import Hashable, Iterator, Mapping

import numpy as np
import pandas as pd

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.inference.networks.compiled.circuit import build_circuit, case_log_likelihoods, logs
from dxtopics.inference.networks.compiled.compiled import compile_network
from dxtopics.inference.networks.learning import LearnedNetwork
from dxtopics.inference.scores import LeftOut, default_draws, leave_out, left_out_table, ranked, score_table
from dxtopics.models.networks.cases import (
    MISSING,
    Cases,
    CodedCases,
    case_keys,
    code_cases,
    distinct_rows,
    impossible_cases,
    load_cases,
)
from dxtopics.models.networks.draws import drawn_tables, observed_cases
from dxtopics.models.networks.network import Network

MAX_SCORES = 2**28  # draws × distinct cases, which PSIS-LOO holds at once: 2 GB


class _Candidate:
    """A network, or the posterior draws of one."""

    def __init__(self, source: object) -> None:
        self.draws: dict[str, Floats] = {}
        self.training: CodedCases | None = None
        self.training_digest: int | None = None
        if isinstance(source, LearnedNetwork):
            self.network: Network = source
            self.method, self.training_digest = source.method, source._cases_digest
        elif isinstance(source, Network):
            self.network, self.method = source, "given"
        else:
            means, self.draws = drawn_tables(source)
            self.network, self.method = Network(means), "draws"
            if (codes := observed_cases(source)) is not None:
                self.training = CodedCases(*distinct_rows(codes), pd.RangeIndex(len(codes)))
                self.training_digest = int(case_keys(self.network.states, self.training).sum())

    def kept_draws(self, cases: CodedCases) -> list[int]:
        """Evenly spaced draws, as many as are worth scoring `cases` under. A plain network is its one draw."""
        count = max(map(len, self.draws.values()), default=1)
        kept = min(count, default_draws(len(cases.distinct)))
        return list(np.linspace(0, count - 1, kept).round().astype(int))

    def scores(self, cases: CodedCases) -> Iterator[Floats]:
        """The log probability of each distinct case, under each kept draw."""
        compiled = compile_network(self.network)
        circuit = build_circuit(compiled, cases._replace(which=np.arange(len(cases.distinct))))
        entries = compiled.factors.values.copy()
        tables = compiled.split(entries)
        for draw in self.kept_draws(cases):
            for node, values in self.draws.items():
                tables[node][...] = values[draw]
            yield case_log_likelihoods(logs(entries), circuit)


def compare_networks[Name: Hashable](networks: Mapping[Name, object], test: Cases | None) -> pd.DataFrame:
    """See `compare`."""
    candidates = {name: _Candidate(source) for name, source in networks.items()}
    table = _by_leaving_out(candidates) if test is None else _held_out(candidates, test)
    table.insert(0, "method", [each.method for each in candidates.values()])
    table.insert(1, "n_arrows", [each.network.graph().number_of_edges() for each in candidates.values()])
    return ranked(table)


def _held_out[Name: Hashable](candidates: Mapping[Name, _Candidate], test: Cases) -> pd.DataFrame:
    table = load_cases([node for each in candidates.values() for node in each.network], test)
    if not len(table):
        raise DxtopicsError("The table of test cases has no rows.")
    scores: dict[Name, Floats] = {}
    recorded: dict[Name, set[str]] = {}
    for name, each in candidates.items():
        cases = code_cases(each.network.states, table)
        recorded[name] = {
            n for n, cells in zip(each.network, cases.distinct.T, strict=True) if (cells != MISSING).any()
        }
        first = next(iter(recorded))
        if odd := sorted(recorded[name] ^ recorded[first]):
            raise DxtopicsError(
                f"{first!r} and {name!r} would be scored on different columns, such as {odd[0]!r}. "
                "Give both networks that node, or drop its column from the test cases."
            )
        if int(case_keys(each.network.states, cases).sum()) == each.training_digest:
            raise DxtopicsError(
                f"{name!r} was learned from the test cases, which favours the network with the most arrows. "
                "Hold some cases out, or compare posterior draws without test=, by PSIS-LOO."
            )
        total = np.full(len(cases.distinct), -np.inf)
        for score in each.scores(cases):
            np.logaddexp(total, score, out=total)
        if np.isneginf(total).any():
            raise DxtopicsError(
                f"Under {name!r}, {impossible_cases(cases, np.isneginf(total))[0]} "
                "Learn its tables with some smoothing, so that they have no zeros."
            )
        scores[name] = total[cases.which] - math.log(len(each.kept_draws(cases)))
    return score_table(scores, np.ones(len(table)))


def _by_leaving_out[Name: Hashable](candidates: Mapping[Name, _Candidate]) -> pd.DataFrame:
    results: dict[Name, LeftOut] = {}
    first_name, first = next(iter(candidates.items()))
    for name, each in candidates.items():
        if (cases := each.training) is None:
            raise DxtopicsError(
                f"PSIS-LOO needs posterior draws with their observed_data, and {name!r} has none. Pass what pm.sample "
                "returns for network.to_pymc(cases=...), or pass held-out cases as test=."
            )
        if each.training_digest != first.training_digest:
            raise DxtopicsError(f"{first_name!r} and {name!r} were learned from different cases. Give both the same.")
        if len(each.kept_draws(cases)) * len(cases.distinct) > MAX_SCORES:
            raise DxtopicsError(
                f"{len(cases.distinct):,} distinct cases are too many to leave out in turn. Use held-out ones as test=."
            )
        # Equal cases are left out once. Sorting pairs the networks' cases, which may stand in different orders.
        ones, places = np.ones(len(cases.distinct)), np.arange(len(cases.which), dtype=float)
        found = leave_out(ones, np.column_stack(list(each.scores(cases))), ones)
        rows = cases.which[np.argsort(case_keys(each.network.states, cases))]
        results[name] = LeftOut(
            places, ones[rows], found.log_density[rows], found.in_sample[rows], found.pareto_k[rows], found.draws
        )
    return left_out_table(results)
