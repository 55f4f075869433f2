"""Arrow columns in the few types that the readers work with."""

import json
from contextlib import suppress

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dxtopics.arrays import Flags, Floats

type Indices = NDArray[np.int32]

TEXT = pa.large_string()


def plain_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Turn categories into their values, a database's decimals into numbers, and lists into text as JSON has them."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return plain_column(column.cast(kind.value_type))
    if pa.types.is_decimal(kind):
        with suppress(pa.ArrowInvalid):
            whole = column.cast(pa.decimal256(76, 0))
            with suppress(pa.ArrowInvalid):
                return whole.cast(pa.int64())
            return whole.cast(TEXT)
        return column.cast(TEXT).cast(pa.float64())
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        cells = (
            cell and json.dumps([str(item) for item in cell if item is not None], ensure_ascii=False)
            for cell in column.to_pylist()
        )
        return pa.chunked_array([pa.array([cell or None for cell in cells], TEXT)])
    return column


def as_mask(values: pa.Array | pa.ChunkedArray) -> Flags:
    """Convert to NumPy, with null as false."""
    return np.asarray(values.fill_null(False), dtype=bool)


def as_floats(values: pa.Array | pa.ChunkedArray) -> Floats:
    """Convert to NumPy, with null as NaN."""
    return np.asarray(values.cast(pa.float64(), safe=False), dtype=np.float64)


def as_indices(values: pa.Array | pa.ChunkedArray) -> Indices:
    """Convert to a writable NumPy array, with null as -1."""
    return np.asarray(values.fill_null(-1)).astype(np.int32)


def as_dates(days: Floats) -> pa.Array:
    """Convert days since 1970 to dates, with NaN as null."""
    return pa.array(days, from_pandas=True).cast(pa.int32()).cast(pa.date32())
