"""The names of a network's parts in PyMC's results, and reading its tables and cases back from them."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dxtopics.arrays import Floats, Ints
from dxtopics.errors import DxtopicsError
from dxtopics.models.networks.table import Table

if TYPE_CHECKING:
    import xarray as xr

SAMPLE_DIMS = ("chain", "draw")
# The observed variable, and the constant whose labels are the nodes' real names, in the network's order.
CASES, N_STATES = "cases", "n_states"
_ADVICE = "Pass all that pm.sample returns for network.to_pymc(cases=...)."


class DrawnTables(NamedTuple):
    """A network as its draws describe it."""

    means: list[Table]  # of every node; a table that was not learned has its fixed numbers
    draws: dict[str, Floats]  # of the learned nodes: (draw, *the table's axes)


def variable_name(node: str) -> str:
    """A node's name in PyMC, whose results have no room for a slash, and keep `chain` and `draw` for themselves."""
    return f"{node}_" if node in SAMPLE_DIMS else node.replace("/", "_")


def table_name(node: str) -> str:
    """The name in PyMC of a node's table."""
    return f"p_{variable_name(node)}"


def free_name(name: str, nodes: Container[str]) -> str:
    """`name`, with underscores added while a node has it."""
    while name in nodes:
        name += "_"
    return name


def _variables(draws: object, group: str) -> dict[str, xr.DataArray]:
    import xarray as xr

    if isinstance(draws, xr.DataTree) and group in draws.children:
        return {str(name): array for name, array in draws.children[group].data_vars.items()}
    is_bare_posterior = group == "posterior" and isinstance(draws, xr.DataTree | xr.Dataset)
    return dict(getattr(draws, "data_vars", {})) if is_bare_posterior else {}


def _named(draws: object, group: str, name: str) -> xr.DataArray | None:
    return next((array for key, array in _variables(draws, group).items() if key.rstrip("_") == name), None)


def is_of_network(draws: object) -> bool:
    """Whether `draws` come from a network's learning model."""
    return _named(draws, "constant_data", N_STATES) is not None


def learned_tables(tables: Iterable[Table], draws: object) -> dict[str, Floats]:
    """The draws (draw, *axes) of those of `tables` that were learned, by node."""
    found, learned = _variables(draws, "posterior"), {}
    for table in tables:
        node = table.axes[-1]
        if (array := found.get(table_name(node))) is None:
            continue
        dims = [variable_name(axis) for axis in table.axes]
        if set(array.dims) != {*SAMPLE_DIMS, *dims} or any(
            tuple(array[dim].values) != states for dim, states in zip(dims, table.states.values(), strict=True)
        ):
            raise DxtopicsError(
                f"The draws of {table_name(node)} do not have this network's parents and states for {node!r}."
            )
        learned[node] = array.transpose(*SAMPLE_DIMS, *dims).values.reshape(-1, *table.values.shape)
    if not any(name.startswith("p_") for name in found):
        raise DxtopicsError(f"`draws` holds no learned table. {_ADVICE}")
    return learned


def drawn_tables(draws: object) -> DrawnTables:
    """Every node's table, from the draws alone."""
    if (sizes := _named(draws, "constant_data", N_STATES)) is None:
        raise DxtopicsError(f"These draws do not describe a network. {_ADVICE}")
    nodes = {variable_name(str(node)): str(node) for node in sizes[sizes.dims[0]].values}
    found, means = _variables(draws, "constant_data") | _variables(draws, "posterior"), []
    for node in nodes.values():
        if (array := found.get(table_name(node))) is None:
            raise DxtopicsError(f"The draws lack {table_name(node)}, the table of {node!r}. {_ADVICE}")
        mean = array.mean([dim for dim in SAMPLE_DIMS if dim in array.dims])
        axes = {nodes[str(dim)]: mean[dim].values.tolist() for dim in mean.dims}
        means.append(Table({node: axes.pop(node)}, mean.values, axes))
    return DrawnTables(means, learned_tables(means, draws))


def observed_cases(draws: object) -> Ints | None:
    """The (case, node) positions of the states that the draws were learned from, unless they have been removed."""
    array = _named(draws, "observed_data", CASES)
    return None if array is None else np.asarray(array.values)
