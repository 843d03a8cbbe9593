"""Image storage for replay, in which stacked and successive observations share their frames."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfrl.replay.ring import Ring, scatter
from tfrl.spaces.layout import Leaf

# Room for the frames that begin episodes. If they need more, the oldest transitions go earlier.
_HEADROOM = 1.03


def _capacity(rows: int, stack: int) -> int:
    return int(rows * _HEADROOM) + 2 * stack


class FrameStore:
    """Each step adds the newest frame of its result; an episode's first adds its whole stack too.

    An observation is then the `stack` frames that end at some position.
    """

    def __init__(self, leaves: Sequence[Leaf], stack: int, rows: int, num_envs: int) -> None:
        self.stack = stack
        self._leaves = leaves
        self._ring = Ring(_capacity(rows, stack), num_envs)
        self._frames = [self._ring.allocate([leaf.size // stack], tf.uint8) for leaf in leaves]
        self._stores = {f"frames/{x.name}": v for x, v in zip(leaves, self._frames, strict=True)}
        self.variables = {**self._stores, "frames_written": self._ring.counter}

    def filled_rows(self) -> dict[str, np.ndarray]:
        return dict.fromkeys(self._stores, self._ring.filled_slots())

    @staticmethod
    def size_for(leaves: Sequence[Leaf], stack: int, rows: int) -> int:
        """Bytes for one environment."""
        return _capacity(rows, stack) * sum(leaf.size // stack for leaf in leaves)

    def push(
        self,
        now: Mapping[str, tf.Tensor],
        after: Mapping[str, tf.Tensor],
        starts: tf.Tensor,
        valid: tf.Tensor,
    ) -> tf.Tensor:
        """Stores `[T, N]` steps; returns the position at which each next observation ends."""
        length, width = valid.shape
        kept = tf.reshape(tf.stack([*[starts & valid] * self.stack, valid], 1), [-1, width])
        ends = self._ring.positions(kept)[self.stack :: self.stack + 1]
        slots = tf.reshape(self._ring.advance(kept), [-1])
        for leaf, store in zip(self._leaves, self._frames, strict=True):
            first, second = (
                tf.reshape(side[leaf.name], [length, width, self.stack, -1])
                for side in (now, after)
            )
            frames = tf.transpose(tf.concat([first, second[:, :, -1:]], 2), [0, 2, 1, 3])
            scatter(store, slots, tf.reshape(frames, [-1, store.shape[1]]))
        return ends

    def read(self, env: tf.Tensor, end: tf.Tensor) -> dict[str, tf.Tensor]:
        """The observations `[B, ...]` that end at the positions `end [B]`."""
        slots = self._ring.slot(env[:, None], end[:, None] + tf.range(1 - self.stack, 1))
        return {
            leaf.name: tf.reshape(tf.gather(store, slots), [-1, *leaf.shape])
            for leaf, store in zip(self._leaves, self._frames, strict=True)
        }

    def overwritten(self, end: tf.Tensor) -> tf.Tensor:
        """Whether the observations that end at `end [..., N]` have lost a frame."""
        return end - self.stack + 1 < self._ring.written - self._ring.rows
