"""One case of a network as a PyMC model, and the step that keeps its chains from getting stuck."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import Competence

from dxtopics.arrays import Ints
from dxtopics.inference.networks.compiled.compiled import (
    DEFAULT_MEMORY_GB,
    ENTRIES_PER_GB,
    Posterior,
    TooLargeError,
    compile_network,
)
from dxtopics.models.networks.evidence import Evidence, impossible, parse_evidence
from dxtopics.models.networks.network import Network, is_deterministic, variable_name

_PROPOSALS_AT_ONCE = 256


class _Proposal:
    """Exact draws of a twin's free variables, and the log density of any value of them, up to a constant."""

    def __init__(self, network: Network, evidence: Evidence) -> None:
        self._compiled = compiled = compile_network(network)
        self._evidence = evidence
        self._observed = compiled.observed(evidence)
        self._posterior = Posterior(compiled, evidence, DEFAULT_MEMORY_GB * ENTRIES_PER_GB)
        self.is_impossible = self._posterior.log_probability == -np.inf
        self.free = {
            variable_name(node): compiled.index[node]
            for node, table in network.tables.items()
            if node not in evidence.hard and not is_deterministic(table)
        }

    def draw(self, count: int, rng: np.random.Generator | None) -> list[dict[str, Ints]]:
        cases = self._posterior.draw(count, rng)
        return [{name: np.array(case[number]) for name, number in self.free.items()} for case in cases]

    def log_density(self, point: Mapping[str, Ints]) -> float:
        """A variable that `point` lacks takes its likeliest state given its parents, as in PyMC's default start."""
        states = self._observed.tolist()
        for name in self.free.keys() & point.keys():
            states[self.free[name]] = int(point[name])
        terms = []
        for node, (scope, table) in enumerate(zip(self._compiled.scopes, self._compiled.tables, strict=True)):
            row = table[tuple(states[parent] for parent in scope[:-1])]
            if states[node] < 0:
                states[node] = int(row.argmax())
            terms.append(row[states[node]])
        terms += [weights[states[self._compiled.index[node]]] for node, weights in self._evidence.soft.items()]
        with np.errstate(divide="ignore"):
            return float(np.log(terms).sum())


class NetworkGibbs(pm.CategoricalGibbsMetropolis):  # type: ignore[misc]
    """A joint move proposed by the junction tree, then PyMC's own Gibbs sweep.

    Gibbs changes one node at a time, so zeros in the tables can wall it off from likely states. The joint move crosses
    such walls. It is accepted by the Metropolis-Hastings rule under the PyMC model's own density, so the draws follow
    that model, with whatever has been added to it.
    """

    name = "network_gibbs"

    def __init__(self, vars: list[Any], *, model: pm.Model | None = None, **kwargs: Any) -> None:
        super().__init__(vars, model=model, **kwargs)
        names = {variable.name for variable in self.vars}
        variables = (pm.modelcontext(model).values_to_rvs[variable] for variable in self.vars)
        proposals = {getattr(variable.tag, "network_proposal", None) for variable in variables} - {None}
        # A proposal is of no use once some of its variables have been fixed, or given to another step.
        self._waiting: dict[Any, list[dict[str, Ints]]] = {p: [] for p in proposals if p and names.issuperset(p.free)}

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self._waiting = {proposal: [] for proposal in self._waiting}

    def step(self, point: dict[str, Any]) -> Any:
        (model_density,) = self.fs
        for proposal, waiting in self._waiting.items():
            if not waiting:
                waiting += proposal.draw(_PROPOSALS_AT_ONCE, self.rng)
            moved = point | waiting.pop()
            gain = model_density(moved) - model_density(point)
            if -self.rng.exponential() < gain - (proposal.log_density(moved) - proposal.log_density(point)):
                point = moved
        return super().step(point)

    @staticmethod
    def competence(var: Any) -> Competence:
        return Competence.IDEAL if hasattr(var.tag, "network_proposal") else Competence.INCOMPATIBLE


# `pm.sample` gives each variable the first of the most competent steps. This one claims only a twin's variables.
STEP_METHODS.insert(0, NetworkGibbs)


def _proposal(network: Network, evidence: Evidence) -> _Proposal | None:
    """None where the network is too large for exact inference, and plain Gibbs sampling is all that is left."""
    with suppress(TooLargeError):
        return _Proposal(network, evidence)
    return None


def twin_model(network: Network, findings: Mapping[str, object]) -> pm.Model:
    """See `Network.to_pymc`."""
    evidence = parse_evidence(network.states, findings)
    proposal = _proposal(network, evidence)
    start: dict[str, Ints] = {}
    if proposal and proposal.is_impossible:
        raise impossible(
            network.states, evidence, lambda fewer: bool((p := _proposal(network, fewer)) and p.is_impossible)
        )
    # Starting values rule out `pm.do` and other model surgery, so they are set only where the default is impossible.
    if proposal and proposal.log_density({}) == -np.inf:
        (start,) = proposal.draw(1, None)

    with pm.Model() as model:
        variables: dict[str, Any] = {}
        for node in network._parents_first:
            table, name = network[node], variable_name(node)
            parents = tuple(variables[parent] for parent in table.given)
            if node in evidence.hard:
                variable = pm.Categorical(name, pt.constant(table.values)[parents], observed=evidence.hard[node])
            elif is_deterministic(table):
                # As a random variable, it could change only together with its parents.
                variable = pm.Deterministic(name, pt.constant(table.values.argmax(axis=-1))[parents])
            else:
                variable = pm.Categorical(name, pt.constant(table.values)[parents], initval=start.get(name))
                if proposal:
                    variable.tag.network_proposal = proposal
            if node in evidence.soft:
                pm.Potential(f"{name}_evidence", pt.log(pt.constant(evidence.soft[node])[variable]))
            variables[node] = variable
    return model
