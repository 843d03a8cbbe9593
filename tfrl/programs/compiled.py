"""Calls into compiled code with few tensors across the boundary."""

import functools
import itertools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.configs.agent import AgentConfig
from tfrl.errors import UsageError, first_line
from tfrl.machine import lacks_bfloat16
from tfrl.ops.control import Metrics
from tfrl.ops.trust_region import flatten
from tfrl.programs.program import Program
from tfrl.spaces.batch import Batch
from tfrl.spaces.description import Spaces
from tfrl.spaces.layout import leaves_of

Knobs = Mapping[str, tf.Tensor]
Seed = tuple[int, int]
Update = Callable[[Batch, Knobs, tf.Tensor], Metrics]
# A seed crosses as digits in this base, which float32 holds exactly.
_DIGIT = 2**20
# XLA joins larger weights more slowly than it returns them apart.
_MAX_PACKED_SIZE = 4096
_UNPACKED = (tf.uint8, tf.float64)


class UpdateCompiler:
    """Runs an agent's update as compiled code, with one program for each shape of batch.

    Args:
        update: A function of a batch of tensors, the knobs and a stateless seed.
        check: Sees the first batch of each shape, before it is compiled for.
        config: The agent's, for `run_eagerly` and `precision`.
        spaces: The agent's, which say what must not be rounded to float32.

    Attributes:
        use_xla: Whether programs that are compiled from now on use XLA.
        returned_weights: After each update, the values of the weights given to `return_weights`.
    """

    def __init__(
        self, update: Update, check: Callable[[Batch], None], config: AgentConfig, spaces: Spaces
    ) -> None:
        self._update, self._check, self._config, self._spaces = update, check, config, spaces
        self.use_xla = True
        self.returned_weights: list[np.ndarray] = []
        self._returned: list[keras.Variable] = []
        self._programs: dict[Any, CompiledUpdate] = {}

    def __call__(self, batch: Batch, knobs: dict[str, float], seed: Seed) -> dict[str, float]:
        arrays = [np.asarray(array) for array in batch.leaves()]
        key = tuple([(array.shape, array.dtype) for array in arrays])
        if key not in self._programs:
            batch = batch.map(np.asarray)
            self._check(batch)
            precise = set(map(id, batch.precise_arrays(self._spaces)))
            specs = batch.map(
                lambda a: tf.TensorSpec(a.shape, np.float64 if id(a) in precise else _canonical(a))
            )
            self._programs[key] = CompiledUpdate(self._update, specs, self._returned, self.compile)
        metrics, self.returned_weights = self._programs[key](batch, arrays, knobs, seed)
        return metrics

    def compile(self, function: Callable[..., Any]) -> "CompiledFunction":
        """Any function of tensors, compiled as the update is."""
        bfloat16 = self._config.precision == "bfloat16"
        if bfloat16 and not self.use_xla:
            raise UsageError(
                "precision=bfloat16 needs XLA, which this model trains without: it convolves on a "
                "CPU, or a layer does not support it. Set precision=float32. For bfloat16 without "
                "XLA, add dtype_policy=mixed_bfloat16."
            )
        if bfloat16 and lacks_bfloat16() and not tf.config.get_visible_devices("GPU"):
            _warn_of_slow_bfloat16()
        eager = self._config.run_eagerly
        return CompiledFunction(function, xla=self.use_xla, eager=eager, bfloat16=bfloat16)

    def return_weights(self, weights: Sequence[keras.Variable]) -> None:
        """Has each update return these weights with its metrics, which is faster than reading."""
        if list(map(id, weights)) != list(map(id, self._returned)):
            self._returned = list(weights)
            self.forget()

    def forget(self) -> None:
        """Has the next update traced anew."""
        self._programs.clear()


class CompiledFunction:
    """A function of fixed shapes, traced once, under XLA if asked and if XLA can compile it."""

    def __init__(
        self, function: Callable[..., Any], *, xla: bool, eager: bool, bfloat16: bool
    ) -> None:
        self._function, self._xla = function, xla and not eager
        self._eager, self._bfloat16 = eager, bfloat16
        self.program: Program | None = None
        self.traces = 0

    def __call__(self, *arrays: np.ndarray) -> Any:
        outputs = self.flat(*arrays)
        return outputs if self.program is None else self.program.nested(outputs)

    def flat(self, *arrays: np.ndarray) -> Any:
        """A faster call, for a function that returns a list of tensors."""
        if self.program is not None:
            return self.program(*arrays)
        if self._eager:
            return self._function(*map(tf.constant, arrays))
        self.traces += 1
        specs = [tf.TensorSpec(array.shape, array.dtype) for array in arrays]
        program = Program(self._function, specs, xla=self._xla, bfloat16=self._bfloat16)
        try:
            result = program(*arrays)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
            if not self._xla:
                raise
            reason = first_line(error.message)
            if self._bfloat16:
                raise UsageError(f"precision=bfloat16 needs XLA, which fails: {reason}") from None
            logging.getLogger("tfrl").warning("Updating without XLA, which is slower: %s", reason)
            self._xla = False
            return self.flat(*arrays)
        self.program = program
        return result


class CompiledUpdate:
    """`update(batch, knobs, seed)` for batches that fit `specs`, a batch of `TensorSpec`s.

    Images, float64 leaves and large weights cross as arrays of their own. All else crosses as one
    float32 vector each way.
    """

    def __init__(
        self,
        update: Update,
        specs: Batch,
        returned: Sequence[keras.Variable],
        compile: Callable[[Callable[..., Any]], CompiledFunction],
    ) -> None:
        self._update, self._returned = update, returned
        self._specs = specs
        types = [spec.dtype for spec in leaves_of(specs.fields())]
        self._is_small = [dtype not in _UNPACKED for dtype in types]
        self._unpacked = [(i, t.as_numpy_dtype) for i, t in enumerate(types) if t in _UNPACKED]
        self._is_packed = [
            weight.dtype == "float32" and math.prod(weight.shape) <= _MAX_PACKED_SIZE
            for weight in returned
        ]
        shapes = [tuple(weight.shape) for weight in itertools.compress(returned, self._is_packed)]
        ends = itertools.pairwise(itertools.accumulate(map(math.prod, shapes), initial=0))
        self._spans = list(zip(itertools.starmap(slice, ends), shapes, strict=True))
        self._knob_names: list[str] = []
        self._metric_names: list[str] = []
        self.function = compile(self._unpack_and_update)

    def __call__(
        self, batch: Batch, arrays: list[np.ndarray], knobs: dict[str, float], seed: Seed
    ) -> tuple[dict[str, float], list[np.ndarray]]:
        """The metrics, and the `returned` weights; `arrays` are `batch.leaves()`."""
        self._knob_names = list(knobs)
        small = itertools.compress(arrays, self._is_small)
        numbers = [*knobs.values(), *divmod(seed[0], _DIGIT), *divmod(seed[1], _DIGIT)]
        packed = np.concatenate([*small, numbers], axis=None, dtype=np.float32, casting="unsafe")
        own = [arrays[index].astype(dtype, copy=False) for index, dtype in self._unpacked]
        is_finite: Any = np.isfinite(packed).all()
        for array in own:
            is_finite = is_finite and (array.dtype.kind != "f" or np.isfinite(array).all())
        if not is_finite:
            fields = batch.fields().items()
            bad = [k for k, v in fields if not all(np.isfinite(a).all() for a in leaves_of(v))]
            where = ", ".join(bad) or "a number beyond float32"
            raise UsageError(f"The batch holds NaN or infinity in: {where}.")
        outputs = self.function.flat(packed, *own)
        values, *large = map(np.asarray, outputs)  # Views, where `numpy()` would copy.
        count = len(self._metric_names)
        metrics = dict(zip(self._metric_names, values[:count].tolist(), strict=True))
        vector = values[count:]
        weights = [vector[span].reshape(shape) for span, shape in self._spans]
        if large:
            sources = iter(large), iter(weights)
            weights = [next(sources[is_packed]) for is_packed in self._is_packed]
        return metrics, weights

    def _unpack_and_update(self, packed: tf.Tensor, *own: tf.Tensor) -> Any:
        specs = leaves_of(self._specs.fields())
        sizes = [spec.shape.num_elements() for spec in specs if spec.dtype not in _UNPACKED]
        *small, knobs, digits = tf.split(packed, [*sizes, len(self._knob_names), 4])
        digits = tf.cast(digits, tf.int64)
        seed = digits[::2] * _DIGIT + digits[1::2]
        sources = {False: iter(small), True: iter(own)}
        batch = self._specs.map(
            lambda spec: tf.cast(
                tf.reshape(next(sources[spec.dtype in _UNPACKED]), spec.shape), spec.dtype
            )
        )
        metrics = self._update(
            batch, dict(zip(self._knob_names, tf.unstack(knobs), strict=True)), seed
        )
        self._metric_names = list(metrics)
        numbers, large = [tf.cast(value, tf.float32) for value in metrics.values()], list[Any]()
        for weight, is_packed in zip(self._returned, self._is_packed, strict=True):
            (numbers if is_packed else large).append(tf.convert_to_tensor(weight))
        return [flatten(numbers), *large]


@functools.cache
def _warn_of_slow_bfloat16() -> None:
    logging.getLogger("tfrl").warning(
        "This processor has no bfloat16 instructions, so precision=bfloat16 is slower than float32."
    )


def _canonical(array: np.ndarray) -> Any:
    if array.dtype in (np.uint8, np.bool_):
        return array.dtype
    return np.float32 if array.dtype.kind == "f" else np.int32
