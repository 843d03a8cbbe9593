"""Traced functions that are called with little Python, and that equal graphs share.

A trace takes its variables as further arguments. So two agents whose graphs are equal can run one
compiled program, each on its own variables.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfrl.errors import TfrlError, first_line
from tfrl.machine import free_memory_maps
from tfrl.programs import cache
from tfrl.programs.convolutions import rewrite_convolutions
from tfrl.programs.definitions import Definition, compiling_caller, definitions_of
from tfrl.programs.products import rewrite_products

# A large update takes about a thousand. Without one, XLA ends the process.
_MIN_FREE_MAPS = 3000
# Operations with these attributes hold a generator, a Python function or a resource of their own.
_OWN_STATE = {"seed2", "token", "shared_name"}
_LOCK = threading.Lock()
_DEFINED: set[str] = set()
_COMPILED: set[str] = set()


class Program:
    """`function`, traced for `specs`. A call takes arrays and returns a flat list of tensors.

    If its graph cannot be rewritten, or the rewritten one does not run, the trace runs as it is.

    Args:
        xla: Compile it. With `bfloat16`, its large matrix products are then made in that.
        is_small: It only acts, and its operations take less time than handing them to threads.

    Attributes:
        name: A hash of the graph, the same in every process. Empty if the graph was not understood.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        specs: Sequence[tf.TensorSpec],
        *,
        xla: bool = False,
        bfloat16: bool = False,
        is_small: bool = False,
    ) -> None:
        traced = tf.function(function, jit_compile=xla or None, autograph=False)
        self._traced = traced.get_concrete_function(*specs)
        self._captured = self._traced.captured_inputs
        self._types = [tensor.dtype.as_datatype_enum for tensor in self._traced.outputs]
        self._xla, self._options = xla, _in_calling_thread() if xla or is_small else {}
        # A failed call has changed no variable under XLA, and a small program only acts.
        self._is_repeatable = xla or is_small
        self.name, self._call = "", self._call_trace
        try:
            functions = _rewritten(self._traced, xla=xla, bfloat16=bfloat16)
            self.name = functions[-1].signature.name
            nodes = (node for function in functions for node in function.node_def)
            if xla or not any(_OWN_STATE & set(node.attr) for node in nodes):
                _define(self.name, functions)
                self._call = self._first_call
        except Exception as error:  # Whatever was not understood, the trace itself is still right.
            _report_fallback(error)

    def __call__(self, *arrays: Any) -> list[tf.Tensor]:
        return self._call(arrays)

    def nested(self, outputs: Sequence[Any]) -> Any:
        """A call's result in the structure that the function returned."""
        parts, structure = iter(outputs), self._traced.structured_outputs
        return tf.nest.map_structure(lambda part: part if part is None else next(parts), structure)

    def _first_call(self, arrays: Sequence[Any]) -> list[tf.Tensor]:
        try:
            outputs = self._call_compiling(arrays) if self._xla else self._call_shared(arrays)
        except tf.errors.OpError as error:
            if not self._is_repeatable:
                raise
            # If the function or its input is at fault, and not the rewriting, this raises too.
            outputs = self._call_trace(arrays)
            _report_fallback(error)
            self._call = self._call_trace
        else:
            self._call = self._call_shared
        return outputs

    def _call_compiling(self, arrays: Sequence[Any]) -> list[tf.Tensor]:
        """The first call under XLA, which compiles the program or loads it from the cache."""
        key = f"{self.name} {_hardware(self._captured)}"
        if key in _COMPILED:
            return self._call_shared(arrays)
        _require_memory_maps()
        with cache.compiling(key):
            outputs = self._call_shared(arrays)
        _COMPILED.add(key)
        return outputs

    def _call_shared(self, arrays: Sequence[Any]) -> list[tf.Tensor]:
        # Calling the trace itself spends more on checking its arguments than on a small update.
        return tf.raw_ops.StatefulPartitionedCall(  # type: ignore[no-any-return]
            args=[*arrays, *self._captured], Tout=self._types, f=self.name, **self._options
        )

    def _call_trace(self, arrays: Sequence[Any]) -> list[tf.Tensor]:
        outputs = tf.nest.flatten(self._traced(*map(tf.convert_to_tensor, arrays)))
        return [output for output in outputs if output is not None]


def _rewritten(traced: Any, *, xla: bool, bfloat16: bool) -> list[Definition]:
    """The definitions of a program. The last is the one to call."""
    if not xla:
        return definitions_of(traced)

    def rewrite(definition: Definition) -> None:
        if not tf.config.get_visible_devices("GPU"):
            rewrite_convolutions(definition)
        rewrite_products(definition, bfloat16=bfloat16)

    functions = definitions_of(traced, rewrite)
    return [*functions, compiling_caller(functions[-1])]


def _define(name: str, functions: list[Definition]) -> None:
    """Imported definitions hold no variable, so they keep no agent alive."""
    with _LOCK:
        if name not in _DEFINED:
            graph = tf.compat.v1.GraphDef()
            graph.library.function.extend(functions)
            tf.graph_util.import_graph_def(graph)
            _DEFINED.add(name)


def _hardware(captured: Sequence[tf.Tensor]) -> str:
    """What XLA compiles for, besides the processor: threads, GPUs and where the variables are."""
    threads = tf.config.threading.get_intra_op_parallelism_threads()
    gpus = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    places = {tensor.device for tensor in captured}
    return repr([threads, [sorted(details.items()) for details in gpus], sorted(places)])


def _in_calling_thread() -> dict[str, Any]:
    """Options of a call. That executor cannot pass tensors between devices."""
    if tf.config.get_visible_devices("GPU"):
        return {}
    config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    config.experimental.executor_type = "SINGLE_THREADED_EXECUTOR"
    executor = config.experimental.executor_type
    return {"executor_type": executor, "config_proto": config.SerializeToString()}


def _require_memory_maps() -> None:
    if free_memory_maps() < _MIN_FREE_MAPS:
        raise TfrlError(
            f"This process has compiled {len(_COMPILED)} different updates, and has too few memory "
            "maps left for another. Go on in a new process, as tfrl.tune does, or raise the "
            "system's vm.max_map_count."
        )


def _report_fallback(error: Exception) -> None:
    logging.getLogger("tfrl").warning(
        "tfrl cannot rewrite one of this model's graphs, so it runs as traced: more slowly, and "
        "without precision=bfloat16 if that is set (%s: %s).",
        type(error).__name__,
        first_line(error),
    )
