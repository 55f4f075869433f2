"""Finding what a user has changed in a PyMC model."""

import numpy as np
import pymc as pm
from pymc.printing import str_for_dist, str_for_potential_or_deterministic
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors

from dxtopics.errors import DxtopicsError
from dxtopics.models.topics.pymc.expressions import show_as_deterministic
from dxtopics.models.topics.pymc.likelihood import histories_of
from dxtopics.models.topics.pymc.ops import Tensor


def terms_of(declared: pm.Model) -> dict[str, Tensor]:
    """The variables that the likelihood takes as its terms."""
    node = histories_of(declared).owner
    terms: dict[str, Tensor] = node.op.terms(node.inputs)
    return terms


def plain_terms(declared: pm.Model) -> list[str]:
    """The terms that still have their own priors, even after `pm.do` or `pm.observe`."""
    terms, free = terms_of(declared), {each.name: each for each in declared.free_RVs}
    names = histories_of(declared).owner.op.origin.plain
    return [name for name in names if [free.get(f"{name}_z")] == random_parents(declared, terms[name])]


def random_parents(declared: pm.Model, *variables: Tensor) -> list[Tensor]:
    """The free variables that these are made of, without looking behind any."""
    found = set(ancestors(variables, blockers=declared.basic_RVs))
    return [each for each in declared.free_RVs if each in found]


def changes(declared: pm.Model) -> dict[str, str]:
    """By name, how each term and variable that is not the topic model's own is declared."""
    terms, plain, named = terms_of(declared), plain_terms(declared), set(declared.named_vars.values())
    own = {histories_of(declared).name, *(f"{name}_z" for name in plain)}
    described = {}
    for variable in (each for each in declared.basic_RVs if each.name not in own):
        described[variable.name] = str_for_dist(variable, named_vars=named).partition(" ~ ")[2]
    for name, variable in [*terms.items(), *((each.name, each) for each in declared.potentials)]:
        if name not in plain and name not in described:
            text = str_for_potential_or_deterministic(variable, named_vars=named) if variable.owner else ""
            described[name] = text.replace(" = ", " ~ ", 1).partition(" ~ ")[2] or "fixed"
    return dict(sorted(described.items()))


def additions(declared: pm.Model) -> list[str]:
    """The changes that were not asked of `to_pymc`, which it therefore cannot make again."""
    origin, made = histories_of(declared).owner.op.origin, changes(declared)
    return [name for name, text in made.items() if origin.changes.get(name) != text]


def copy_of(declared: pm.Model) -> pm.Model:
    """A copy that later edits do not reach. PyMC will not copy initial values, so they are set aside meanwhile."""
    initial = dict(declared.rvs_to_initial_values)
    declared.rvs_to_initial_values.update(dict.fromkeys(initial))
    try:
        copied = declared.copy()
    finally:
        declared.rvs_to_initial_values.update(initial)
    copied.rvs_to_initial_values.update({copied[variable.name]: value for variable, value in initial.items()})
    show_as_deterministic(copied)
    return copied


def check_observed(declared: pm.Model) -> None:
    """Refuse a model that is not of a cohort's own histories."""
    histories = histories_of(declared)
    op, observed = histories.owner.op, declared.rvs_to_values[histories]
    if not isinstance(observed, Constant) or not np.array_equal(observed.data, op.histories.observed):
        raise DxtopicsError(
            "This PyMC model observes other histories than its cohort's. To fit replicated histories, declare it with "
            "to_pymc(cohort=simulate(fit, people))."
        )
