"""What a traced function's graph tells about it."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.programs.convolutions import CONVOLUTIONS, has_large_convolution
from tfrl.programs.definitions import definitions_of

_PYTHON_CALLS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


def with_values(variables: Sequence[keras.Variable], values: Sequence[Any]) -> keras.StatelessScope:
    """A scope in which `variables` read as `values`: a target network without a second model."""
    pairs = zip(variables, values, strict=True)
    return keras.StatelessScope(
        [(old, tf.cast(tf.convert_to_tensor(new), old.dtype)) for old, new in pairs]
    )


def added_losses(
    function: Callable[[], Any], values: Iterable[tuple[keras.Variable, Any]] = ()
) -> tuple[list[tf.Tensor], Callable[[keras.Variable], tf.Tensor | None]]:
    """Runs `function` with some variables read as `values`, and lets it change none.

    Returns what its layers gave to `add_loss`, activity regularisers included, each summed to a
    float32 scalar. The second result tells the value that it assigned to a variable, if any.
    """
    pairs = [(variable, tf.convert_to_tensor(value)) for variable, value in values]
    with keras.StatelessScope(pairs, collect_losses=True) as scope:
        before = {id(variable): scope.get_current_value(variable) for variable, _ in pairs}
        function()

    def assigned(variable: keras.Variable) -> tf.Tensor | None:
        value = scope.get_current_value(variable)
        return None if value is before.get(id(variable)) else value

    return [tf.reduce_sum(tf.cast(loss, tf.float32)) for loss in scope.losses], assigned


def dependencies(
    function: Callable[[], Any], variables: Sequence[keras.Variable]
) -> tuple[list[keras.Variable], list[tf.Variable], bool]:
    """Which of `variables` and which others the outputs depend on, and whether it convolves."""
    traced = tf.function(function, autograph=False).get_concrete_function()
    reached, pending = set(), [tensor.op for tensor in traced.outputs]
    while pending:
        operation = pending.pop()
        if operation not in reached:
            reached.add(operation)
            pending.extend(tensor.op for tensor in operation.inputs)
    handles = {id(outer) for outer, inner in traced.graph.captures if inner.op in reached}
    own = [variable for variable in variables if id(variable.value.handle) in handles]
    handles -= {id(variable.value.handle) for variable in own}
    others = [other for other in traced.variables if id(other.handle) in handles]
    return own, others, _convolves(traced)


def convolves_slowly(function: Callable[[], Any]) -> bool:
    """Whether it holds a convolution that XLA would be slow at on a CPU."""
    traced = tf.function(function, autograph=False).get_concrete_function()
    try:
        return any(map(has_large_convolution, definitions_of(traced)))
    except Exception:  # A graph that is not understood runs as it was traced.
        return _convolves(traced)


def is_used(tensor: tf.Tensor) -> bool:
    """Whether anything traced so far reads `tensor`. An eager tensor always counts as used."""
    if not tf.is_symbolic_tensor(tensor) or tensor.consumers():
        return True
    # A loop or a conditional becomes a consumer only when it is complete. Until then it captures.
    graph = tf.compat.v1.get_default_graph()
    while graph is not tensor.graph and graph.building_function:
        if any(captured is tensor for captured in graph.external_captures):
            return True
        graph = graph.outer_graph
    return False


def calls_python(traced: Any) -> bool:
    """Whether a concrete function uses `tf.py_function` or `tf.numpy_function`, at any depth."""
    return any(node.op in _PYTHON_CALLS for node in _nodes(traced))


def requires_xla(traced: Any) -> bool:
    """Whether a concrete function calls one with `jit_compile=True`, at any depth."""
    functions = traced.graph.as_graph_def().library.function
    flags = (part.attr.get("_XlaMustCompile") for part in (*_nodes(traced), *functions))
    return any(flag is not None and flag.b for flag in flags)


def _convolves(traced: Any) -> bool:
    return any(node.op.startswith(CONVOLUTIONS) for node in _nodes(traced))


def _nodes(traced: Any) -> list[Any]:
    """The nodes of a concrete function's graph, and of every function that it calls."""
    graph = traced.graph.as_graph_def()
    return [*graph.node, *(node for inner in graph.library.function for node in inner.node_def)]
