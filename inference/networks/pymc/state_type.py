"""The PyTensor type of a node's variable, through which `pm.do` and `pm.observe` read a state as `observe` does."""

from functools import partial

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.tensor.sharedvar import TensorSharedVariable
from pytensor.tensor.type import TensorType, lscalar

from dxtopics.errors import DxtopicsError
from dxtopics.models.networks.names import listing, match, resolve


def state_type(node: str, states: tuple[str, ...]) -> TensorType:
    """An integer type whose `filter_variable`, which PyMC calls on what users type, knows the node's states.

    It is no subclass, because PyTensor's rewrites refuse to swap variables whose types are of different classes.
    """
    kind = lscalar.clone()
    vars(kind)["filter_variable"] = partial(_as_variable, node, states)
    return kind


def _as_variable(node: str, states: tuple[str, ...], value: object, allow_convert: bool = True) -> object:
    if isinstance(value, Variable):
        return lscalar.filter_variable(value, allow_convert)
    # Shared, as `pm.do` would make it, but of this type, so that a second `pm.do` reads states too.
    return TensorSharedVariable(state_type(node, states), np.array(_position(node, states, value)), strict=False)


def _position(node: str, states: tuple[str, ...], value: object) -> int:
    """A name, `True` or `False` is the state that it spells. A number is a position, as in the draws."""
    if np.asarray(value).ndim:
        raise DxtopicsError(f"{node!r} takes one state, from: {listing(states)}.")
    value = np.asarray(value).item()
    if isinstance(value, bool) or not isinstance(value, int | float):
        return states.index(resolve(value, states, "state", node))
    if value not in range(len(states)):
        raise DxtopicsError(f"{node!r} has no position {value}. Name a state, in quotes: {listing(states)}.")
    position = int(value)
    if (named := match(value, states)) not in (None, states[position]):
        raise DxtopicsError(
            f"{value} could be the state {named!r} of {node!r}, or the position of {states[position]!r}. "
            "Write the state's name in quotes."
        )
    return position
