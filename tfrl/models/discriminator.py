"""The network that tells an expert's steps from a policy's."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.models.encoder import ObservationEncoder
from tfrl.models.preprocessing import Normalizer
from tfrl.models.torsos import action_features, flat_features
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import state_leaves


class StepEncoder:
    """Steps as rows `[B, F]`: the state with the action, or with the change that followed.

    Float64 leaves count from their value in the first step that it gets, which is the expert's.
    """

    def __init__(self, spaces: Spaces, *, state_only: bool) -> None:
        self._spaces, self._state_only = spaces, state_only
        # Its embeddings are never trained. As fixed random vectors they still tell ids apart.
        self._encoder = ObservationEncoder(spaces, seed=0)
        self._uncentred = [x.name for x in state_leaves(spaces) if x.dtype == np.float64]

    def __call__(
        self, observation: Any, action: Any, next_observation: Any, terminated: Any
    ) -> tf.Tensor:
        state = self._state(observation)
        if self._state_only:
            # An episode ends in the absorbing state, whatever it shows. Many files lack it anyway.
            ended = tf.cast(terminated, tf.float32)[:, None]
            change = (self._state(next_observation) - state) * (1 - ended)
            return tf.concat([state, change, ended], -1)
        return tf.concat([state, action_features(self._spaces, action)], -1)

    def _state(self, observation: Any) -> tf.Tensor:
        layout = self._spaces.observation_layout
        parts = dict(zip(layout.names, layout.flatten(observation), strict=True))
        while self._uncentred:
            name = self._uncentred.pop()
            self._encoder.normalizers[name].mean.assign(parts[name][0])
        leaves = state_leaves(self._spaces)
        return flat_features([self._encoder.encode_leaf(leaf, parts[leaf.name]) for leaf in leaves])


class Discriminator(keras.layers.Layer):
    """Inputs `[B, F + 1]` to the logit `[B]` that they are the expert's.

    The last input marks the absorbing state, whose other inputs are zero.
    """

    def __init__(self, size: int, hidden: Sequence[int], seed: int) -> None:
        super().__init__(name="discriminator", dtype="float32")
        self.normalizer = Normalizer((size,))
        seeds = np.random.default_rng([seed, 2]).integers(2**31, size=len(hidden) + 1).tolist()
        # Not `models.dense`: the gradient penalty differentiates these twice.
        self.stack = [
            keras.layers.Dense(
                units, kernel_initializer=keras.initializers.GlorotUniform(own), dtype="float32"
            )
            for units, own in zip((*hidden, 1), seeds, strict=True)
        ]
        self.absorbing = np.eye(1, size + 1, size, np.float32)
        self(self.absorbing)

    def standardize_by(self, rows: np.ndarray) -> None:
        """Fixes the statistics of `inputs` by the expert's rows `[B, F]`."""
        self.normalizer.update(rows, np.ones(len(rows), np.float32))

    def inputs(self, rows: tf.Tensor) -> tf.Tensor:
        """A `StepEncoder`'s rows `[B, F]` as inputs.

        A column that the expert never varies is ignored until it varies within `rows`. Its range
        there then becomes its unit.
        """
        variance = self.normalizer.variance
        span = tf.reduce_max(rows, 0) - tf.reduce_min(rows, 0)
        variance.assign(tf.where(variance > 0, variance, tf.square(span)))
        return tf.pad(self.normalizer(rows), [[0, 0], [0, 1]])

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        for layer in self.stack[:-1]:
            inputs = tf.nn.relu(layer(inputs))
        return self.stack[-1](inputs)[:, 0]
