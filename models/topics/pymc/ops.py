"""Python functions as PyTensor Ops.

The kernel is compiled already, and releases the GIL. Linking it into each PyTensor function would compile it again.
"""

from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.compile.sharedvalue import shared
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch import basic as dispatch

from dxtopics.arrays import Floats
from dxtopics.compiling import source_digest

# A PyTensor variable. Its own annotations are too partial to check.
type Tensor = Any
type Shape = tuple[int, ...]
# From an Op's inputs, its outputs and the gradient for the first of those, to the gradients for its leading inputs.
type PullBack = Callable[[Sequence[Tensor], Sequence[Tensor], Tensor], Sequence[Tensor]]

_callbacks: WeakValueDictionary[int, "Callback"] = WeakValueDictionary()


class Callback(Op):
    """An Op that calls `function`, which takes arrays and returns a list of new arrays with these `shapes`.

    Compiled code finds the function by a number that it is given as data. So the code holds nothing about any person,
    and PyTensor's cache on disk serves every cohort.

    Args:
        pull_back: Makes the first output differentiable, once.
        data: How many of the last inputs have no gradient.
    """

    def __init__(
        self,
        function: Callable[..., Sequence[Floats | float]],
        shapes: Sequence[Shape],
        pull_back: PullBack | None = None,
        data: int = 0,
    ) -> None:
        self.function, self.shapes, self.pull_back, self.data = function, shapes, pull_back, data
        self.number = shared(np.int64(uuid4().int >> 65))
        _callbacks[int(self.number.get_value())] = self

    def __setstate__(self, state: dict[str, object]) -> None:
        """A sampler's other processes get the Op by pickle."""
        vars(self).update(state)
        _callbacks.setdefault(int(self.number.get_value()), self)

    def make_node(self, *inputs: Tensor) -> Tensor:
        outputs = [pt.tensor(dtype="float64", shape=shape) for shape in self.shapes]
        return Apply(self, [pt.as_tensor_variable(each) for each in inputs], outputs)

    def of(self, *inputs: Tensor) -> Sequence[Tensor]:
        """The outputs for these inputs."""
        return list(self.make_node(self.number, *inputs).outputs)

    def perform(self, node: Tensor, inputs: Sequence[Floats], output_storage: Tensor) -> None:
        for cell, value in zip(output_storage, self.function(*inputs[1:]), strict=True):
            cell[0] = np.asarray(value)

    def infer_shape(self, *_: Tensor) -> Sequence[Shape]:
        return self.shapes

    def connection_pattern(self, node: Tensor) -> list[list[bool]]:
        return [[0 < row < len(node.inputs) - self.data] * len(node.outputs) for row in range(len(node.inputs))]

    def pullback(self, inputs: Tensor, outputs: Tensor, cotangents: Tensor) -> list[Tensor]:
        if self.pull_back is None or not all(isinstance(each.type, DisconnectedType) for each in cotangents[1:]):
            raise NotImplementedError("The topic model has no second derivatives in PyTensor.")
        gradients = self.pull_back(inputs[1:], outputs, cotangents[0])
        return [DisconnectedType()(), *gradients, *(DisconnectedType()() for _ in range(self.data))]


def _call(inputs: tuple[Floats, ...]) -> Floats | tuple[Floats, ...]:
    results = tuple(np.asarray(each, order="C") for each in _callbacks[int(inputs[0])].function(*inputs[1:]))
    return results if len(results) > 1 else results[0]


@dispatch.register_funcify_and_cache_key(Callback)
def _compile_callback(op: Callback, **_: object) -> tuple[Callable[..., object], str]:
    arrays = [numba.types.Array(numba.float64, len(shape), "C") for shape in op.shapes]
    returned = numba.types.Tuple(arrays) if len(arrays) > 1 else arrays[0]

    def callback(*inputs: Floats) -> object:
        with numba.objmode(results=returned):
            results = _call(inputs)
        return results  # noqa: RET504 (numba needs the name)

    return dispatch.numba_njit(callback), sha256(f"{returned} {source_digest(__name__)}".encode()).hexdigest()
