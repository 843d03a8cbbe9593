"""The fast actor: a model's own policy, run outside TensorFlow's dispatcher."""

import contextlib
import functools
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.console import silenced
from tfrl.errors import UsageError
from tfrl.models.base import Model
from tfrl.models.inputs import POLICY_SCALE
from tfrl.models.sublayers import sublayers, supports_xla
from tfrl.programs import cache
from tfrl.programs.definitions import fingerprint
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
_FLATBUFFERS: dict[str, bytes] = {}


class Actor:
    """Calls `model.serve` on a fixed batch size, with arrays in the order of `input_names`.

    It returns arrays in the order of `output_names`: the action's leaves for the environment;
    when sampling, those in the policy's scale, `log_prob` and the `extras`; then `state`.
    With `explore`, sampling takes the agent's `epsilon` as the last input.
    `backend` is chosen by size, never by timing. `calls` is how many follow each `sync`.
    """

    def __init__(
        self,
        model: Model,
        batch: int,
        *,
        masked: bool,
        sample: bool,
        explore: bool = True,
        extras: Sequence[str] = (),
        eager: bool = False,
        calls: int = 1,
    ) -> None:
        self.model = model
        self._sample = sample
        example = model.example_inputs(batch, masked=masked, sample=sample)
        if sample and explore:
            example["epsilon"] = np.full(batch, 0.5, np.float32)
        self._example = list(example.values())
        self.input_names = list(example)
        actions = model.spaces.action_layout.names
        recorded = [*(POLICY_SCALE + name for name in actions), "log_prob", *extras]
        self.output_names = [*actions, *(recorded if sample else [])]
        self.output_names += ["state"] if model.state_size else []
        self._batch, self._eager, self._calls = batch, eager, calls
        self._build()

    def _build(self) -> None:
        """Traces the model as it is now, and chooses a backend."""
        model, batch, eager, calls = self.model, self._batch, self._eager, self._calls
        self._revision = model.revision
        vars(self).pop("_function", None)
        self._variables, convolves = dependencies(self._serve_example, model.variables)
        # Such a model draws numbers while it acts, which weights passed as inputs would repeat.
        self._draws = not {*map(id, self._variables)} <= {*map(id, model.weights)}
        # With oneDNN, TensorFlow's convolutions on a single image can take fifty times as long.
        self._prefers_xla = convolves and batch == 1 and supports_xla(model)
        self._handles = [(v.value.handle, v.value.dtype) for v in self._variables]
        self.program: LiteProgram | None = None
        self._runtime: LiteRuntime | None = None
        self.backend = "eager" if eager else "tf.function"
        self.act: Callable[[Sequence[np.ndarray]], list[np.ndarray]] = self._in_tensorflow
        # An embedding table is copied at each sync, but never repacked or multiplied.
        tables = {id(embedding.table) for embedding in model.embeddings}
        shapes = [() if id(variable) in tables else variable.shape for variable in self._variables]
        size = sum(map(math.prod, shapes))
        looked_up = sum(math.prod(v.shape) for v in self._variables if id(v) in tables)
        is_small = size <= _MAX_WEIGHTS and size * batch <= _MAX_PRODUCTS
        is_small = is_small and looked_up <= _MAX_COPIED_PER_CALL * calls
        if is_small and not eager and not self._draws:
            large = [i for i, s in enumerate(shapes) if len(s) == 2 and math.prod(s) > _MAX_PLAIN]
            self._try_litert(frozenset(large if calls >= _MIN_CALLS else ()))

    @property
    def copied(self) -> list[keras.Variable]:
        """The weights that `sync` copies. TensorFlow's own backends use the live ones."""
        return self._variables if self._runtime else []

    def sync(self, values: Sequence[np.ndarray] | None = None) -> None:
        """Takes the `values` of the `copied` weights, or else reads them."""
        if self._revision != self.model.revision:
            self._build()
        elif self._runtime is not None:
            self._runtime.set_weights(self.weights() if values is None else values)

    def weights(self) -> list[np.ndarray]:
        """The live values of the weights that acting needs."""
        # The bare operation costs a third of `numpy()`, and less than any traced function.
        read = tf.raw_ops.ReadVariableOp
        return [read(resource=handle, dtype=dtype).numpy() for handle, dtype in self._handles]

    def stateless(self, transposed: frozenset[int] = frozenset()) -> Any:
        """A `tf.function` of the inputs and then the `weights`, of which some are `transposed`."""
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
                return self._serve(*arguments[:count])

        specs = [tf.TensorSpec(a.shape, a.dtype) for a in (*self._example, *self._variables)]
        for index in transposed:
            specs[count + index] = tf.TensorSpec(
                self._variables[index].shape[::-1], specs[count + index].dtype
            )
        return tf.function(stateless, input_signature=specs, autograph=False)

    @functools.cached_property
    def _function(self) -> Callable[..., list[tf.Tensor]]:
        if self.backend == "eager":
            return self._serve_live
        specs = [tf.TensorSpec(array.shape, array.dtype) for array in self._example]
        traced = functools.partial(tf.function, self._serve_live, autograph=False)
        if self._prefers_xla:
            with contextlib.suppress(tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
                compiled = traced(jit_compile=True).get_concrete_function(*specs)
                compiled(*map(tf.constant, self._example))
                return compiled  # type: ignore[no-any-return]
        return traced().get_concrete_function(*specs)  # type: ignore[no-any-return]

    def _serve(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        named = dict(zip(self.input_names, inputs, strict=True))
        outputs = self.model.serve(named, deterministic=not self._sample)
        return [outputs[name] for name in self.output_names]

    def _serve_live(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        """Some layers draw numbers that only training uses. Acting must not move their state."""
        with contextlib.nullcontext() if self._draws else with_values([], []):
            return self._serve(*inputs)

    def _serve_example(self) -> list[tf.Tensor]:
        return self._serve(*map(tf.constant, self._example))

    def _in_tensorflow(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [output.numpy() for output in self._function(*map(tf.constant, inputs))]

    def _try_litert(self, transposed: frozenset[int]) -> None:
        if other := {part.compute_dtype for part in sublayers(self.model)} & _NOT_IN_LITERT:
            _report_fallback(f"it computes in {min(other)}")
            return
        try:
            program = self._convert(transposed)
            runtime = LiteRuntime(program)
            runtime.set_weights(self.weights())
            # LiteRT runs on the CPU. A GPU multiplies in TF32, which is off by 1 in 1,000.
            with tf.device("CPU:0"):
                expected = self._serve_live(*map(tf.constant, self._example))
            for ours, theirs in zip(runtime(self._example), expected, strict=True):
                if ours.shape != theirs.shape or not np.allclose(ours, theirs, 1e-3, 1e-4):
                    raise ValueError("its actions differ from TensorFlow's")
        except Exception as error:
            _report_fallback(str(error).strip().partition("\n")[0][:120])
            return
        self.program, self._runtime, self.act, self.backend = program, runtime, runtime, "litert"

    def _convert(self, transposed: frozenset[int]) -> LiteProgram:
        traced = self.stateless(transposed).get_concrete_function()
        # The outputs depend on no captured variable, but the flatbuffer holds any other capture.
        handles = {id(variable.value.handle) for variable in self.model.variables}
        is_pure = all(id(captured) in handles for captured in traced.captured_inputs)
        flatbuffer = _shared_flatbuffer(traced) if is_pure else _flatbuffer(traced)
        return LiteProgram(flatbuffer, len(self._example), transposed)


def _flatbuffer(traced: Any) -> bytes:
    with silenced():
        converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], tf.Module())
        # A SavedModel on the way would double the time, and shuffle the inputs.
        converter.experimental_lower_to_saved_model = False
        return converter.convert()  # type: ignore[no-any-return]


def _shared_flatbuffer(traced: Any) -> bytes:
    """Converts each graph once. The weights are inputs, so it serves every model of that form."""
    name = f"{fingerprint(traced)}.tflite"
    if name not in _FLATBUFFERS:
        if not (stored := cache.read(name)):
            cache.write(name, stored := {name: _flatbuffer(traced)})
        _FLATBUFFERS.update(stored)
    return _FLATBUFFERS[name]


@functools.cache
def _report_fallback(reason: str) -> None:
    logging.getLogger("tfrl").warning(
        "Acting through tf.function, which is slower: LiteRT cannot run this model (%s).", reason
    )
