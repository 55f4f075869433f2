"""One case of a network as a PyMC model, and the step that keeps its chains from getting stuck."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import extract_obs_data
from pymc.step_methods import STEP_METHODS
from pymc.step_methods.compound import Competence

from dxtopics.arrays import Ints
from dxtopics.errors import DxtopicsWarning
from dxtopics.inference.networks.compiled.compiled import (
    DEFAULT_MEMORY_GB,
    ENTRIES_PER_GB,
    Posterior,
    TooLargeError,
    compile_network,
)
from dxtopics.inference.networks.pymc.ops import Symbolic
from dxtopics.inference.networks.pymc.state_type import state_type
from dxtopics.models.networks.draws import variable_name
from dxtopics.models.networks.evidence import Evidence, impossible, parse_evidence
from dxtopics.models.networks.network import Network, is_deterministic

_PROPOSALS_AT_ONCE = 256


@dataclass(frozen=True, eq=False)
class _Twin:
    """What a PyMC model was built from. Each of its free variables carries this, through any model surgery."""

    network: Network
    evidence: Evidence

    def as_in(self, model: pm.Model) -> tuple[Network, Evidence]:
        """The network and evidence after any `pm.do`, `pm.observe` and pruning."""
        network, set_to, seen = self.network, {}, {}
        variables = {node: model[name] for node in network if (name := variable_name(node)) in model.named_vars}
        for node, variable in variables.items():
            if variable in model.data_vars:
                set_to[node] = network._states[node][int(extract_obs_data(variable))]
            elif variable in model.observed_RVs:
                seen[node] = int(extract_obs_data(model.rvs_to_values[variable]))
        if set_to or len(variables) < len(network):
            tables = network.do(set_to).tables
            network = Network(tables[node] for node in variables)
        unchanged = self.evidence.without([node for node in self.network if node in set_to or node not in variables])
        return network, unchanged.updated(Evidence(seen, {}))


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

    def __init__(self, vars: list[Symbolic], *, model: pm.Model | None = None, **kwargs: object) -> None:
        super().__init__(vars, model=model, **kwargs)
        model, names = pm.modelcontext(model), {variable.name for variable in self.vars}
        twins = dict.fromkeys(getattr(model.values_to_rvs[value].tag, "twin", None) for value in self.vars)
        self._waiting: dict[_Proposal, list[dict[str, Ints]]] = {}
        for twin in filter(None, twins):
            proposal = _proposal(*twin.as_in(model))
            # A joint move must change all of the network's free nodes, so none may belong to another step.
            if proposal and names.issuperset(proposal.free):
                self._waiting[proposal] = []
            elif not all(table.values.all() for table in twin.network.tables.values()):
                warnings.warn(
                    "The network's nodes are sampled one at a time, and the zeros in its tables can trap such chains. "
                    "Check them against each other. Joint moves need a network that is small enough for exact "
                    "queries, and whose nodes are set only to constants.",
                    DxtopicsWarning,
                    stacklevel=2,
                )

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self._waiting = {proposal: [] for proposal in self._waiting}

    def step(self, point: dict[str, Ints]) -> object:
        (model_density,) = self.fs
        for proposal, waiting in self._waiting.items():
            if not waiting:
                waiting += proposal.draw(_PROPOSALS_AT_ONCE, self.rng)
            moved = point | waiting.pop()
            here = model_density(point)
            # After model surgery, PyMC's default start can be impossible, and any move is then better.
            if here == -np.inf or -self.rng.exponential() < (
                model_density(moved) - here - (proposal.log_density(moved) - proposal.log_density(point))
            ):
                point = moved
        return super().step(point)

    @staticmethod
    def competence(var: Symbolic) -> Competence:
        return Competence.IDEAL if hasattr(var.tag, "twin") else Competence.INCOMPATIBLE


# `pm.sample` gives each variable the first of the most competent steps. This one claims only a twin's variables.
STEP_METHODS.insert(0, NetworkGibbs)


def _proposal(network: Network, evidence: Evidence) -> _Proposal | None:
    """None where the network is too large for exact inference, and plain Gibbs sampling is all that is left."""

    def attempt(findings: Evidence) -> _Proposal | None:
        with suppress(TooLargeError):
            return _Proposal(network, findings)
        return None

    proposal = attempt(evidence)
    if proposal and proposal.is_impossible:
        raise impossible(network.states, evidence, lambda fewer: bool((p := attempt(fewer)) and p.is_impossible))
    return proposal


def twin_model(network: Network, findings: Mapping[str, object]) -> pm.Model:
    """See `Network.to_pymc`."""
    evidence = parse_evidence(network.states, findings)
    proposal = _proposal(network, evidence)
    start: dict[str, Ints] = {}
    # Starting values rule out `pm.do` and other model surgery, so they are set only where the default is impossible.
    if proposal and proposal.log_density({}) == -np.inf:
        (start,) = proposal.draw(1, None)

    twin = _Twin(network, evidence)
    with pm.Model() as model:
        variables: dict[str, Symbolic] = {}
        for node in network._parents_first:
            table, name = network[node], variable_name(node)
            parents = tuple(variables[parent] for parent in table.given)
            if node in evidence.hard:
                variable = pm.Categorical(name, pt.constant(table.values)[parents], observed=evidence.hard[node])
            elif is_deterministic(table):
                # Not a random variable, which could never change without its parents and so would trap Gibbs sampling.
                variable = pm.Deterministic(name, pt.constant(table.values.argmax(axis=-1))[parents])
            else:
                variable = pm.Categorical(name, pt.constant(table.values)[parents], initval=start.get(name))
                variable.tag.twin = twin
            variable.type = state_type(node, network._states[node])
            if node in evidence.soft:
                pm.Potential(f"{name}_evidence", pt.log(pt.constant(evidence.soft[node])[variable]))
            variables[node] = variable
    return model
