"""Traces a function of a batch once, or twice, rather than once for each length."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf


class Compiled:
    """Calls `function(inputs, *arguments)` as a graph.

    The batch axis of `inputs` is left open from the start, and so is the time axis of token ids.
    Other axes are fixed until they are seen to vary, as a user's layers may need them. NumPy arrays
    among `arguments` are `[rows, time, ...]`, with both of those open. Tensors keep their shape,
    and Python values are part of the trace.

    XLA is not used: it would compile anew for each length, and exports must not hold it.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._inputs: Any = None
        self._traces: dict[str, Any] = {}

    def __call__(self, inputs: Any, *arguments: Any) -> Any:
        specs = tf.nest.map_structure(_input_spec, inputs)
        if self._inputs is not None and _outline(self._inputs) == _outline(specs):
            specs = tf.nest.map_structure(_covering, specs, self._inputs)
        self._inputs = specs
        signature = (specs, *tf.nest.map_structure(_argument_spec, arguments))
        key = repr(signature)
        if key not in self._traces:
            self._traces[key] = tf.function(self._function).get_concrete_function(*signature)
        return self._traces[key](inputs, *arguments)


def _input_spec(leaf: tf.Tensor) -> tf.TensorSpec:
    return _open(leaf, 2 if leaf.dtype.is_integer and leaf.shape.rank == 2 else 1)


def _argument_spec(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray):
        return _open(leaf, 2)
    return _open(leaf, 0) if tf.is_tensor(leaf) else leaf


def _open(leaf: Any, axes: int) -> tf.TensorSpec:
    return tf.TensorSpec([None if i < axes else n for i, n in enumerate(leaf.shape)], leaf.dtype)


def _outline(specs: Any) -> str:
    return repr(tf.nest.map_structure(lambda spec: (spec.dtype.name, spec.shape.rank), specs))


def _covering(new: tf.TensorSpec, old: tf.TensorSpec) -> tf.TensorSpec:
    return tf.TensorSpec(new.shape.most_specific_compatible_shape(old.shape), new.dtype)
