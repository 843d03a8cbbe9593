"""The dueling Q network over decoder states."""

import functools
from collections.abc import Sequence

import keras
import tensorflow as tf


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
