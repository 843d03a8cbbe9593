"""Differences of float64 values, such as Unix times, in programs that compute in float32."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

# The mantissa of a float64 is this number plus its lowest 52 bits.
_LEADING_BIT = 2**52
_SUBTRACTS_FLOAT64 = contextvars.ContextVar("subtracts_float64", default=False)
_ROUNDS_FIRST = contextvars.ContextVar("rounds_first", default=False)


def difference(values: tf.Tensor, centre: Any) -> tf.Tensor:
    """`values - centre` as float32, which is rounded only after the subtraction.

    LiteRT can cast float64 but not subtract it, so each side becomes a sum of two float32s.
    """
    centre = tf.convert_to_tensor(centre, values.dtype)
    if values.dtype == tf.float32 or _SUBTRACTS_FLOAT64.get():
        return tf.cast(values - centre, tf.float32)
    if _ROUNDS_FIRST.get():
        return tf.cast(values, tf.float32) - tf.cast(centre, tf.float32)
    (rounded, rest), (rounded_centre, rest_of_centre) = _split(values), _split(centre)
    return (rounded - rounded_centre) + (rest - rest_of_centre)


@contextlib.contextmanager
def float64_subtraction() -> Iterator[None]:
    """Has `difference` subtract in float64, for ONNX, which cannot read a number's bits."""
    token = _SUBTRACTS_FLOAT64.set(True)
    try:
        yield
    finally:
        _SUBTRACTS_FLOAT64.reset(token)


@contextlib.contextmanager
def float32_subtraction() -> Iterator[None]:
    """Has `difference` round both sides first, for an int8 export, which may hold no int64."""
    token = _ROUNDS_FIRST.set(True)
    try:
        yield
    finally:
        _ROUNDS_FIRST.reset(token)


def _split(values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The nearest float32s, and what that rounding lost.

    Neighbouring float64s differ by 1 in their bits, and by 1 / mantissa of their size.
    """
    rounded, bits = tf.cast(values, tf.float32), tf.bitcast(values, tf.int64)
    steps = bits - tf.bitcast(tf.cast(rounded, tf.float64), tf.int64)
    mantissa = tf.cast(bits % _LEADING_BIT, tf.float32) + float(_LEADING_BIT)
    return rounded, rounded * (tf.cast(steps, tf.float32) / mantissa)
