"""Slot arithmetic for one circular buffer per environment, side by side in flat variables."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.state import State, require_fit

_MAX_ZEROED_BYTES = 2**22


def stored_type(dtype: Any) -> tf.DType:
    """int32 becomes int64: TensorFlow keeps int32 variables off a GPU, out of XLA's reach there."""
    return tf.int64 if tf.as_dtype(dtype) == tf.int32 else tf.as_dtype(dtype)


def zeros_variable(shape: Sequence[int], dtype: Any) -> tf.Variable:
    return tf.Variable(lambda: tf.zeros(shape, stored_type(dtype)), trainable=False)


def narrowed(stored: Any) -> tf.Tensor:
    """A value from a `zeros_variable`, in the type that was asked for."""
    return tf.cast(stored, tf.int32) if stored.dtype == tf.int64 else tf.convert_to_tensor(stored)


def store(variable: tf.Variable, value: tf.Tensor) -> None:
    variable.assign(tf.cast(value, variable.dtype))


def scatter(variable: tf.Variable, slots: tf.Tensor, values: tf.Tensor) -> None:
    """`variable[slots] = values`, in place."""
    variable.scatter_nd_update(slots[:, None], tf.cast(values, variable.dtype))


def filled_state(variables: Mapping[str, tf.Variable], filled: Mapping[str, np.ndarray]) -> State:
    """The variables' values by name. Of those in `filled`, only the leading rows that it covers.

    It marks which of these rows were ever written; the others are given as zeros.
    """
    state = {name: np.asarray(v.numpy()) for name, v in variables.items() if name not in filled}
    for name, is_written in filled.items():
        # A slice would first read, and so copy, the whole variable.
        state[name] = variables[name].sparse_read(tf.range(len(is_written))).numpy()
        state[name][~is_written] = 0
    return {name: state[name] for name in variables}


def load_filled(
    variables: Mapping[str, tf.Variable], partial: Collection[str], state: Mapping[str, Any]
) -> None:
    """Takes back a `filled_state`. The further rows of the `partial` variables are not touched."""
    shapes = {name: tuple(variable.shape) for name, variable in variables.items()}
    for name in set(partial) & set(state):
        shapes[name] = (min(len(state[name]), shapes[name][0]), *shapes[name][1:])
    require_fit(shapes, state)
    for name, variable in variables.items():
        if name in partial:
            scatter(variable, tf.range(len(state[name])), state[name])
        else:
            variable.assign(state[name])


class Ring:
    """`width` rings of `rows` items. An item's position counts all that its ring was ever given.

    Compiled code needs fixed shapes, so items to be skipped are written to one spare slot.
    """

    def __init__(self, rows: int, width: int) -> None:
        self.rows, self.width = rows, width
        self.spare = rows * width
        self.slots = self.spare + 1
        self.counter = zeros_variable([width], tf.int32)

    @property
    def written(self) -> tf.Tensor:
        return narrowed(self.counter)

    def filled_slots(self) -> np.ndarray:
        """Whether each slot has ever held an item, up to the last row in which one has."""
        written = self.counter.numpy()
        return (np.arange(min(written.max(), self.rows))[:, None] < written).ravel()

    def allocate(self, shape: Sequence[int], dtype: Any) -> tf.Variable:
        """A variable with a row for each slot. A row holds nothing of use until it is written."""
        shape, dtype = [self.slots, *shape], stored_type(dtype)
        # The system backs memory only once it is written, so a large ring costs what it holds.
        is_small = math.prod(shape) * dtype.size <= _MAX_ZEROED_BYTES
        empty = tf.raw_ops.Empty
        return tf.Variable(lambda: empty(shape=shape, dtype=dtype, init=is_small), trainable=False)

    def slot(self, env: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        return position % self.rows * self.width + env

    def locate(self, slot: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The environment and position of the item that `slot` holds now."""
        env = slot % self.width
        newest = tf.gather(self.written, env) - 1
        return env, newest - (newest - slot // self.width) % self.rows

    def positions(self, kept: tf.Tensor) -> tf.Tensor:
        """Where `advance` will put each item."""
        return self.written + tf.cumsum(tf.cast(kept, tf.int32), exclusive=True)

    def advance(self, kept: tf.Tensor) -> tf.Tensor:
        """Reserves slots `[T, width]` for the items marked in `kept [T, width]`."""
        position = self.positions(kept)
        written = self.written + tf.reduce_sum(tf.cast(kept, tf.int32), 0)
        store(self.counter, written)
        survives = kept & (position >= written - self.rows)
        return tf.where(survives, self.slot(tf.range(self.width), position), self.spare)
