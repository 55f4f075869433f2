"""Tables of non-negative numbers with named axes and states, and their algebra."""

from __future__ import annotations

import builtins
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from dxtopics.arrays import Floats
from dxtopics.errors import DxtopicsError
from dxtopics.models.networks.names import listing, repeated, resolve, resolve_all

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

type States = Mapping[str, tuple[str, ...]]  # of each node or axis

MAX_ENTRIES = 2**27  # 1 GB
MAX_AXES = 60  # NumPy stops at 64
_PRINTED_ROWS = 64


class Layout(NamedTuple):
    """The labels of a table. All answers about one node share them, which makes a `Table` cheap to create."""

    states: dict[str, tuple[str, ...]]
    given: tuple[str, ...] = ()


def checked_shape(states: Mapping[str, Sequence[str]], advice: str = "Use fewer axes or states.") -> tuple[int, ...]:
    """Return the shape of a table over `states`, refusing one that is too large before it is allocated."""
    shape = tuple(map(len, states.values()))
    if len(shape) > MAX_AXES or math.prod(shape) > MAX_ENTRIES:
        raise DxtopicsError(
            f"A table over {listing(states)} is too large for memory: it has {len(shape):,} axes and about "
            f"10^{sum(map(math.log10, shape)):.1f} entries, and the limits are {MAX_AXES} and {MAX_ENTRIES:,}. {advice}"
        )
    return shape


def checked_states(axis: object, states: Iterable[object]) -> tuple[str, ...]:
    """Return an axis's states as distinct texts."""
    if not isinstance(axis, str) or not axis:
        raise DxtopicsError(f"The name of a node or axis must be text and not empty, unlike {axis!r}.")
    if isinstance(states, str | set | frozenset) or not isinstance(states, Iterable):
        raise DxtopicsError(f"Give the states of {axis!r} as a list, such as ['yes', 'no'].")
    names = tuple(map(str, states))
    if not names or "" in names:
        raise DxtopicsError(f"{axis!r} needs at least one state, and every state needs a name.")
    if (name := repeated(names)) is not None:
        raise DxtopicsError(f"{axis!r} has the state {name!r} twice. Give each state its own name.")
    return names


def describe_cell(states: Mapping[str, Sequence[str]], cell: Iterable[int | np.integer]) -> str:
    """Spell positions along the leading axes as `asia=yes, tub=no`."""
    return ", ".join(f"{axis}={names[int(at)]}" for (axis, names), at in zip(states.items(), cell, strict=False))


class Table:
    """Non-negative numbers over named axes: a probability table, raw weights or a potential.

    Tables never change; every operation returns a new one and aligns axes by name. `*` multiplies and `/` divides,
    with 0/0 = 0. Index by state name or position (`table["yes"]`, `table[0]`), or by axis (`table[{"tub": "yes"}]`).

    Args:
        states: The states of each axis. For a node's table, only the node: `{"tub": ["yes", "no"]}`.
        values: Nested lists or an array, with the axes of `given` first. Each innermost list of a node's table is
            therefore the node's distribution under one combination of its parents.
        given: The states of each parent.
    """

    __slots__ = ("_layout", "_values")
    _layout: Layout
    _values: Floats
    __array_priority__ = 1  # `np.float64(2) * table` is a Table too

    def __init__(
        self,
        states: Mapping[str, Iterable[object]],
        values: ArrayLike,
        given: Mapping[str, Iterable[object]] | None = None,
    ) -> None:
        given = {} if given is None else given
        if not isinstance(states, Mapping) or not isinstance(given, Mapping):
            raise DxtopicsError("`states` and `given` map names to states, as in {'tub': ['yes', 'no']}.")
        if (axis := repeated([*given, *states])) is not None:
            raise DxtopicsError(f"{axis!r} is given itself, which is a cycle. Remove it from `given`.")
        labels = {axis: checked_states(axis, names) for axis, names in {**given, **states}.items()}
        shape = checked_shape(labels)
        expected = f"The table of {listing(states)} needs numbers of shape {shape}, for the axes {listing(labels)}"
        try:
            array = np.array(values, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise DxtopicsError(f"{expected}. A row is too short, too long or not numeric.") from error
        if array.shape != shape:
            raise DxtopicsError(f"{expected}, but has shape {array.shape}. Give one list for each row, and every row.")
        invalid = ~(np.isfinite(array) & (array >= 0))
        if invalid.any():
            cell = np.argwhere(invalid)[0]
            raise DxtopicsError(
                f"The entry at {describe_cell(labels, cell)} is {array[tuple(cell)]}. "
                "Entries must not be negative, missing or infinite."
            )
        array.flags.writeable = False
        self._layout, self._values = Layout(labels, tuple(given)), array

    @property
    def values(self) -> Floats:
        """The numbers, read-only, with one dimension for each of `axes`."""
        return self._values

    @property
    def axes(self) -> tuple[str, ...]:
        """The names of the axes, in order."""
        return tuple(self._layout.states)

    @property
    def states(self) -> dict[str, tuple[str, ...]]:
        """The states of each axis."""
        return dict(self._layout.states)

    @property
    def given(self) -> tuple[str, ...]:
        """The axes that a conditional table is conditioned on."""
        return self._layout.given

    def total(self) -> float:
        """The sum of all entries."""
        return float(self._values.sum())

    def aligned(self, axes: Sequence[str]) -> Floats:
        """The numbers arranged to broadcast over `axes`, which must include this table's own."""
        own = self.axes
        moved = self._values.transpose([own.index(axis) for axis in axes if axis in own])
        return moved.reshape([len(self._layout.states[axis]) if axis in own else 1 for axis in axes])

    def marginal(self, axes: str | Iterable[str]) -> Table:
        """Keep `axes`, in the order asked for, and sum the others out."""
        kept = resolve_all(axes, self.axes, "axis")
        summed = self._values.sum(axis=tuple(at for at, axis in enumerate(self.axes) if axis not in kept))
        remaining = [axis for axis in self.axes if axis in kept]
        moved = np.transpose(summed, [remaining.index(axis) for axis in kept])
        return table_of({axis: self._layout.states[axis] for axis in kept}, moved)

    def slice(self, evidence: Mapping[str, object]) -> Table:
        """Keep one state of each axis in `evidence`, and drop those axes."""
        cell = self._positions(evidence)
        return self._without(cell)

    def restrict(self, evidence: Mapping[str, object]) -> Table:
        """Set every entry that contradicts `evidence` to zero, keeping all axes."""
        index = self._index(self._positions(evidence))
        values = np.zeros_like(self._values)
        values[index] = self._values[index]
        return table_of(self._layout.states, values)

    def normalise(self, given: str | Iterable[str] | None = None) -> Table:
        """Scale the entries to sum to 1 under each combination of `given` (by default the table's own).

        A combination whose entries are all zero has no distribution, and gets NaN.
        """
        leading = list(self.given) if given is None else resolve_all(given, self.axes, "axis")
        axes = leading + [axis for axis in self.axes if axis not in leading]
        values, summed = self.aligned(axes), tuple(range(len(leading), len(axes)))
        if not values.any():
            raise DxtopicsError(f"The table over {listing(axes)} holds only zeros, so it cannot be normalised.")
        with np.errstate(invalid="ignore"):
            # A power of two scales exactly, and keeps the sum of huge weights finite.
            values = np.ldexp(values, -np.frexp(values.max(axis=summed, keepdims=True))[1])
            values = values / values.sum(axis=summed, keepdims=True)
        return table_of({axis: self._layout.states[axis] for axis in axes}, values, leading)

    def __mul__(self, other: Table | float) -> Table:
        states, left, right = self._broadcast(other)
        return table_of(states, left * right)

    __rmul__ = __mul__

    def __truediv__(self, other: Table | float) -> Table:
        states, left, right = self._broadcast(other)
        undefined = (right == 0) & (left > 0)
        if undefined.any():
            cell = describe_cell(states, np.argwhere(undefined)[0])
            raise DxtopicsError(f"A positive entry is divided by zero at {cell}. Only 0/0 is defined, as 0.")
        return table_of(states, left / np.where(right == 0, 1, right))

    def __getitem__(self, key: object) -> Any:
        if isinstance(key, Mapping):
            cell = self._positions(key)
        else:
            keys = key if isinstance(key, tuple) else (key,)
            if len(keys) > len(self.axes):
                raise DxtopicsError(f"{len(keys)} indices are too many for the axes {listing(self.axes)}.")
            cell = {axis: self._position(axis, part) for axis, part in zip(self.axes, keys, strict=False)}
        return float(self._values[self._index(cell)]) if len(cell) == len(self.axes) else self._without(cell)

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[float | Table]:
        return (self[at] for at in range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[np.generic]:
        return np.array(self._values, dtype=dtype, copy=copy)

    def __eq__(self, other: object) -> bool:
        """Whether the states and numbers are the same, whatever the order of the axes."""
        if not isinstance(other, Table):
            return NotImplemented
        return self.states == other.states and np.array_equal(self._values, other.aligned(self.axes), equal_nan=True)

    def to_xarray(self) -> xr.DataArray:
        """The table as a labelled DataArray."""
        import xarray as xr

        coords = {axis: list(names) for axis, names in self._layout.states.items()}
        return xr.DataArray(self._values.copy(), coords=coords, dims=self.axes)

    def to_pandas(self) -> pd.Series:
        """The table as a Series with one row an entry and one index level an axis."""
        import pandas as pd

        if not self.axes:
            return pd.Series([self.total()], name="value")
        index = pd.MultiIndex.from_product(list(self._layout.states.values()), names=self.axes)
        return pd.Series(
            self._values.flatten(), index if len(self.axes) > 1 else index.get_level_values(0), name="value"
        )

    def flat(self, rows: str | Iterable[str] | None = None, digits: int = 7, max_rows: int | None = None) -> str:
        """Print the table in two dimensions, with the axes of `rows` (by default all but the last) down the side."""
        states = self._layout.states
        down = list(self.axes[:-1]) if rows is None else resolve_all(rows, self.axes, "axis")
        across = [axis for axis in self.axes if axis not in down]
        columns = list(itertools.product(*(states[axis] for axis in across)))
        grid = self.aligned(down + across).reshape(-1, len(columns))
        lines = [[""] * len(down) + [axis] + [column[at] for column in columns] for at, axis in enumerate(across)]
        if down:
            lines.append(down + [""] * (1 + len(columns)))
        for labels, row in zip(itertools.product(*(states[axis] for axis in down)), grid[:max_rows], strict=False):
            lines.append([*labels, "", *(f"{value:.{digits}g}" for value in row)])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        text = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
        if max_rows is not None and len(grid) > max_rows:
            text.append(f"... and {len(grid) - max_rows:,} more rows")
        return "\n".join(text)

    def __repr__(self) -> str:
        if self._values.ndim == 1:
            (axis, names), *_ = self._layout.states.items()
            return f"{axis}: " + listing(
                (f"{n} {v:.7g}" for n, v in zip(names, self._values, strict=True)), _PRINTED_ROWS
            )
        return self.flat(max_rows=_PRINTED_ROWS)

    def _position(self, axis: str, key: object) -> int:
        names = self._layout.states[axis]
        if isinstance(key, int | np.integer) and not isinstance(key, bool):
            if not -len(names) <= key < len(names):
                raise DxtopicsError(f"{axis!r} has no position {key}: its {len(names)} states are {listing(names)}.")
            return int(key)
        return names.index(resolve(key, names, "state", axis))

    def _positions(self, evidence: Mapping[str, object]) -> dict[str, int]:
        states = self._layout.states
        return {
            axis: states[axis].index(resolve(state, states[axis], "state", axis))
            for axis, state in zip(resolve_all(evidence, states, "axis"), evidence.values(), strict=True)
        }

    def _index(self, cell: Mapping[str, int]) -> tuple[int | builtins.slice, ...]:
        return tuple(cell.get(axis, np.s_[:]) for axis in self.axes)

    def _without(self, cell: Mapping[str, int]) -> Table:
        states = {axis: names for axis, names in self._layout.states.items() if axis not in cell}
        return table_of(states, self._values[self._index(cell)], [axis for axis in self.given if axis not in cell])

    def _broadcast(self, other: Table | float) -> tuple[dict[str, tuple[str, ...]], Floats, Floats]:
        if not isinstance(other, Table):
            other = Table({}, other)
        states = shared_states([self, other])
        checked_shape(states)
        return states, self.aligned(list(states)), other.aligned(list(states))


def shared_states(tables: Iterable[Table]) -> dict[str, tuple[str, ...]]:
    """Return the states of every axis of `tables`, which must agree on them."""
    states: dict[str, tuple[str, ...]] = {}
    for table in tables:
        for axis, names in table._layout.states.items():
            if states.setdefault(axis, names) != names:
                raise DxtopicsError(
                    f"{axis!r} has the states {listing(states[axis])} in one table and {listing(names)} in another. "
                    "List the same states in the same order."
                )
    return states


def table_of(states: dict[str, tuple[str, ...]], values: ArrayLike, given: Iterable[str] = ()) -> Table:
    """Label numbers that are already known to fit, without checking or copying them."""
    table = Table.__new__(Table)
    table._layout, table._values = Layout(states, tuple(given)), np.asarray(values)
    table._values.flags.writeable = False
    return table


def views_of(buffer: Floats, parts: Iterable[tuple[str, Layout, slice]]) -> dict[str, Table]:
    """Label slices of one read-only buffer. On a small network this loop is most of a query's time."""
    tables, new = {}, Table.__new__
    for name, layout, span in parts:
        tables[name] = table = new(Table)
        table._layout = layout
        table._values = buffer[span]
    return tables
