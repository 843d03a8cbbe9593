"""Sampling in proportion to priorities, in logarithmic time."""

import numpy as np
import tensorflow as tf

from tfrl.replay.ring import zeros_variable

_FAN_OUT = 16


class SumTree:
    """Each node holds the sum of its 16 children. Sums are recomputed, so they never drift."""

    BYTES_PER_LEAF = 5

    def __init__(self, size: int) -> None:
        self._levels: list[tf.Variable] = []
        while not self._levels or size > 1:
            size = -(-size // _FAN_OUT)
            self._levels.append(zeros_variable([size, _FAN_OUT], tf.float32))
        self.variables = {f"priorities/{i}": level for i, level in enumerate(self._levels)}

    def filled_rows(self, leaves: int) -> dict[str, np.ndarray]:
        """The rows of each level that lie above the first so many leaves."""
        levels = enumerate(self.variables, 1)
        return {name: np.ones(-(-leaves // _FAN_OUT**i), bool) for i, name in levels}

    def clear(self) -> None:
        for level in self._levels:
            level.assign(tf.zeros_like(level))

    def set(self, index: tf.Tensor, priority: tf.Tensor) -> None:
        """Sets leaves `index [B]`. Of two values for one leaf, the last is kept."""
        for level in self._levels:
            level.scatter_nd_update(tf.stack([index // _FAN_OUT, index % _FAN_OUT], -1), priority)
            index //= _FAN_OUT
            priority = tf.reduce_sum(tf.gather(level, index), -1)

    def find(self, uniform: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The leaves and their priorities for `uniform [B]` in [0, 1]; never one of priority 0."""
        index = tf.zeros_like(uniform, tf.int32)
        remaining = uniform * tf.reduce_sum(self._levels[-1])
        options = tf.range(_FAN_OUT)
        for level in reversed(self._levels):
            children = tf.gather(level, index)
            before = tf.cumsum(children, -1, exclusive=True)
            # The last non-empty child that starts at or before the point is safe from rounding.
            reachable = (children > 0) & (before <= tf.maximum(remaining, 0.0)[:, None])
            child = tf.reduce_max(tf.where(reachable, options, 0), -1)
            remaining -= tf.gather(before, child, batch_dims=1)
            index = index * _FAN_OUT + child
        priority = tf.gather(children, child, batch_dims=1)
        # The index waits for this read, or XLA would copy the leaves before the next `set`.
        return index + tf.cast(priority < 0, tf.int32), priority
