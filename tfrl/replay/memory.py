"""Refuses a replay that its device could not hold once it is full."""

import math

import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.machine import available_memory

_MEGABYTE = 2**20


def require_memory(size: float, capacity: int) -> None:
    """`size` is in bytes, and `capacity` in steps."""
    needs = f"A replay of {capacity:,} steps needs {size / 1e9:,.1f} GB"
    if "GPU" in _empty(0).device:
        try:  # TensorFlow does not say how much of a GPU is free.
            _empty(int(size) // _MEGABYTE)
        except tf.errors.ResourceExhaustedError:
            raise UsageError(
                f"{needs}, more than the GPU has free. Lower buffer_size, or set device=cpu."
            ) from None
    elif size > (free := available_memory()):
        # A factor, because with hindsight the capacity is a multiple of buffer_size.
        factor = math.ceil(10 * size / max(free, 1)) / 10
        raise UsageError(
            f"{needs}, but {free / 1e9:.1f} GB of memory are free. Make buffer_size at least "
            f"{factor:,} times smaller."
        )


def _empty(megabytes: int) -> tf.Tensor:
    return tf.raw_ops.Empty(shape=[megabytes, _MEGABYTE // 4], dtype=tf.float32)
