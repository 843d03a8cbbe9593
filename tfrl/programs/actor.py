"""Runs a network on one batch size in LiteRT, or in TensorFlow where that does not fit."""

import contextlib
import functools
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError, first_line
from tfrl.programs.conversion import to_litert, to_litert_cached
from tfrl.programs.lite_runtime import LiteProgram, LiteRuntime
from tfrl.programs.tracing import dependencies, with_values

# Beyond these, LiteRT's repacking of the weights and its single thread cost more than it saves.
_MAX_WEIGHTS = 500_000
_MAX_PRODUCTS = 20_000_000
# LiteRT repacks a plain kernel at every call, and uses a transposed one as it is. Transposing pays
# for kernels above this size that serve at least so many calls.
_MAX_PLAIN, _MIN_CALLS = 16_384, 32
_NOT_IN_LITERT = {"bfloat16", "float16"}
# Copying so many numbers takes about as long as a call through TensorFlow.
_MAX_COPIED_PER_CALL = 100_000


class FastActor:
    """Calls `function` on arrays shaped like `example`, with as little overhead as it allows.

    Args:
        function: From tensors `[B, ...]` to a list of tensors.
        example: Its inputs. A conversion must give TensorFlow's results on them.
        eager: Run the function in Python, for debugging.
        calls: How many calls follow each `sync`.

    Attributes:
        act: The call, from a list of arrays to a list of arrays. `build` sets it and the next two.
        backend: "litert", "tf.function" or "eager". It is chosen by size, never by timing.
        program: What LiteRT runs, if it does.
        outside: The variables that acting reads and that the network does not own.
    """

    def __init__(
        self,
        function: Callable[..., list[tf.Tensor]],
        example: Sequence[np.ndarray],
        *,
        eager: bool = False,
        calls: int = 1,
    ) -> None:
        self._function, self._example = function, example
        self._eager, self._calls = eager, calls

    def build(self, layers: Sequence[keras.Layer], tables: Sequence[keras.Variable] = ()) -> None:
        """Traces the function as it is now, and chooses a backend.

        Args:
            layers: The network that the function runs, and then every layer inside it.
            tables: Its embedding tables, which are copied at each sync but never multiplied.
        """
        self._network, batch = layers[0], len(self._example[0])
        self._variables, self.outside, convolves = dependencies(
            lambda: self._function(*map(tf.constant, self._example)), self._network.variables
        )
        # Such a network draws numbers while it acts, which weights passed as inputs would repeat.
        self._draws = not {*map(id, self._variables)} <= {*map(id, self._network.weights)}
        # With oneDNN, TensorFlow's convolutions on a single image can take fifty times as long.
        self._prefers_xla = convolves and batch == 1 and all(x.supports_jit for x in layers)
        self._handles = [(v.value.handle, v.value.dtype) for v in self._variables]
        self._handles += [(variable.handle, variable.dtype) for variable in self.outside]
        vars(self).pop("_traced", None)
        self.program: LiteProgram | None = None
        self._runtime: LiteRuntime | None = None
        self.backend = "eager" if self._eager else "tf.function"
        self.act: Callable[[Sequence[np.ndarray]], list[np.ndarray]] = self._in_tensorflow

        table_ids = set(map(id, tables))
        shapes = [() if id(v) in table_ids else v.shape for v in self._variables]
        multiplied = sum(map(math.prod, shapes))
        looked_up = sum(math.prod(v.shape) for v in self._variables if id(v) in table_ids)
        is_small = multiplied <= _MAX_WEIGHTS and multiplied * batch <= _MAX_PRODUCTS
        is_small = is_small and looked_up <= _MAX_COPIED_PER_CALL * self._calls
        if self._eager or self._draws or not is_small:
            return
        if other := {layer.compute_dtype for layer in layers} & _NOT_IN_LITERT:
            _report_fallback(f"it computes in {min(other)}")
            return
        large = [i for i, s in enumerate(shapes) if len(s) == 2 and math.prod(s) > _MAX_PLAIN]
        try:
            self._use_litert(frozenset(large if self._calls >= _MIN_CALLS else ()))
        except Exception as error:  # The converter and the interpreter raise many kinds.
            _report_fallback(first_line(error))

    @property
    def copied(self) -> list[keras.Variable]:
        """The weights that `sync` copies. TensorFlow's own backends use the live ones."""
        return self._variables if self._runtime else []

    def sync(self, values: Sequence[np.ndarray] | None = None) -> None:
        """Takes the `values` of the `copied` weights, or else reads them."""
        if self._runtime is not None:
            self._runtime.set_weights(self.weights() if values is None else values)

    def weights(self) -> list[np.ndarray]:
        """The live values of the weights that acting needs, and then of the `outside` variables."""
        # The bare operation costs a third of `numpy()`, and less than any traced function.
        read = tf.raw_ops.ReadVariableOp
        return [read(resource=handle, dtype=dtype).numpy() for handle, dtype in self._handles]

    def stateless(self, transposed: frozenset[int] = frozenset()) -> Any:
        """A `tf.function` of the inputs and then the network's weights, some `transposed`."""
        if self._draws:
            raise UsageError(
                "A layer of the model draws random numbers while it acts, and workers would repeat "
                "the same ones. Let it draw only when training is true, or set num_workers=0."
            )
        count = len(self._example)

        def stateless(*arguments: tf.Tensor) -> list[tf.Tensor]:
            given = enumerate(arguments[count:])
            values = [tf.transpose(value) if i in transposed else value for i, value in given]
            with with_values(self._variables, values):
                return self._function(*arguments[:count])

        specs = [tf.TensorSpec(array.shape, array.dtype) for array in self._example]
        for index, variable in enumerate(self._variables):
            shape = variable.shape[::-1] if index in transposed else variable.shape
            specs.append(tf.TensorSpec(shape, variable.dtype))
        return tf.function(stateless, input_signature=specs, autograph=False)

    def _on_live_weights(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        # Some layers draw numbers that only training uses. Acting must not move their state.
        with contextlib.nullcontext() if self._draws else with_values([], []):
            return self._function(*inputs)

    @functools.cached_property
    def _traced(self) -> Callable[..., list[tf.Tensor]]:
        if self._eager:
            return self._on_live_weights
        specs = [tf.TensorSpec(array.shape, array.dtype) for array in self._example]
        traced = functools.partial(tf.function, self._on_live_weights, autograph=False)
        if self._prefers_xla:
            with contextlib.suppress(tf.errors.OpError):
                compiled = traced(jit_compile=True).get_concrete_function(*specs)
                compiled(*map(tf.constant, self._example))
                return compiled  # type: ignore[no-any-return]
        return traced().get_concrete_function(*specs)  # type: ignore[no-any-return]

    def _in_tensorflow(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        typed = map(tf.constant, inputs, [array.dtype for array in self._example])
        return [output.numpy() for output in self._traced(*typed)]

    def _use_litert(self, transposed: frozenset[int]) -> None:
        """Converts and checks the function. If this raises, the backend stays as it was."""
        program = LiteProgram(self._flatbuffer(transposed), len(self._example), transposed)
        runtime = LiteRuntime(program)
        runtime.set_weights(self.weights())
        # LiteRT runs on the CPU. A GPU multiplies in TF32, which is off by 1 in 1,000.
        with tf.device("CPU:0"):
            expected = self._on_live_weights(*map(tf.constant, self._example))
        for ours, theirs in zip(runtime(self._example), expected, strict=True):
            if ours.shape != theirs.shape or not np.allclose(ours, theirs, 1e-3, 1e-4):
                raise ValueError("its actions differ from TensorFlow's")
        self.program, self._runtime, self.act, self.backend = program, runtime, runtime, "litert"

    def _flatbuffer(self, transposed: frozenset[int]) -> bytes:
        traced = self.stateless(transposed).get_concrete_function()
        handles = {id(variable.value.handle) for variable in self._network.variables}
        # The converter would freeze it, and acting would miss every later assignment.
        if other := [v.name for v in traced.variables if id(v.handle) not in handles]:
            raise ValueError(f"it reads the variable {other[0]}, which is not among its weights")
        # The results depend on no captured weight, but the flatbuffer holds any other capture.
        is_shareable = all(id(captured) in handles for captured in traced.captured_inputs)
        return to_litert_cached(traced) if is_shareable else to_litert(traced)


@functools.cache
def _report_fallback(reason: str) -> None:
    logging.getLogger("tfrl").warning(
        "Acting through tf.function, which is slower: LiteRT cannot run this model (%s).", reason
    )
