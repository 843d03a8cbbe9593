"""Refuses a replay that its device could not hold once it is full."""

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
        raise UsageError(
            f"{needs}, but {free / 1e9:.1f} GB of memory are free. Set buffer_size below "
            f"{int(capacity * free / size):,}."
        )


def _empty(megabytes: int) -> tf.Tensor:
    return tf.raw_ops.Empty(shape=[megabytes, _MEGABYTE // 4], dtype=tf.float32)
