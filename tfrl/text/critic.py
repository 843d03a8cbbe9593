"""The dueling Q network over decoder states, and the replay that it learns from."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.replay.memory import require_memory
from tfrl.replay.ring import Ring, filled_state, load_filled, narrowed, scatter
from tfrl.state import State


class DuelingCritic(keras.Model):
    """Q(s, a) = V(s) + A(s, a) - mean_a A(s, a), from states `[..., size]` to `[..., vocabulary]`.

    Wang et al. 2016, "Dueling Network Architectures for Deep Reinforcement Learning". The heads
    start at zero, so an untrained critic prefers no token.
    """

    def __init__(
        self, state_size: int, vocabulary_size: int, hidden: Sequence[int], seed: int
    ) -> None:
        super().__init__(dtype="float32")
        dense = functools.partial(keras.layers.Dense, dtype="float32")
        self.torso = [
            dense(units, "relu", kernel_initializer=keras.initializers.HeUniform(seed + i))
            for i, units in enumerate(hidden)
        ]
        self.value = dense(1, kernel_initializer="zeros")
        self.advantage = dense(vocabulary_size, kernel_initializer="zeros")
        self(tf.zeros([1, state_size]))

    def call(self, states: tf.Tensor) -> tf.Tensor:
        for layer in self.torso:
            states = layer(states)
        advantage = self.advantage(states)
        return self.value(states) + advantage - tf.reduce_mean(advantage, -1, keepdims=True)


class DecoderReplay:
    """Holds the last `capacity` rows of the named tensors that `specs` describes, one row each.

    `tfrl.replay.buffer.Replay` takes rollouts of one size; here every update adds another number.
    """

    def __init__(self, capacity: int, specs: dict[str, tf.TensorSpec]) -> None:
        row_size = sum(spec.shape.num_elements() * spec.dtype.size for spec in specs.values())
        require_memory(capacity * row_size, capacity)
        self._ring = Ring(capacity, 1)
        self._columns = {name: self._ring.allocate(x.shape, x.dtype) for name, x in specs.items()}
        self.named_variables = {**self._columns, "written": self._ring.counter}

    def state_dict(self) -> State:
        filled = dict.fromkeys(self._columns, self._ring.filled_slots())
        return filled_state(self.named_variables, filled)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        load_filled(self.named_variables, self._columns, state)

    def add(self, rows: dict[str, Any]) -> None:
        latest = {name: rows[name][-self._ring.rows :] for name in self._columns}
        slots = self._ring.advance(tf.ones([tf.shape(latest["state"])[0], 1], tf.bool))[:, 0]
        for name, column in self._columns.items():
            scatter(column, slots, latest[name])

    def sample(self, size: int, seed: tf.Tensor) -> dict[str, tf.Tensor]:
        filled = tf.minimum(self._ring.written[0], self._ring.rows)
        slots = tf.random.stateless_uniform([size], seed, 0, filled, tf.int32)
        return {name: narrowed(tf.gather(column, slots)) for name, column in self._columns.items()}
