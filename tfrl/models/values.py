"""How a critic's output stands for a value, and the loss that teaches it."""

import keras
import numpy as np
import tensorflow as tf

ATOMS = 51
_UNIT_ATOMS = np.linspace(-1, 1, ATOMS, dtype=np.float32)
# The largest return that CrossQ's reward scaling lets through.
_FIRST_LIMIT = 250.0
# The range grows by this share in each step that has a target beyond that share of it.
_GROWTH, _EDGE = 5e-4, 0.9
# A target's deviation, as a share of the range's half: three quarters of the atoms' spacing.
_SMOOTHING = 0.75 * 2 / (ATOMS - 1)


class ScalarValues:
    """The output `[...]` is the value, and its loss is the squared error."""

    shape: tuple[int, ...] = ()

    def mean(self, output: tf.Tensor) -> tf.Tensor:
        return output

    def loss(self, output: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        """`[..., B]`, for a `target [B]`."""
        return tf.square(output - target)


class CategoricalValues(keras.layers.Layer):
    """The output `[..., ATOMS]` holds logits of evenly spaced values from `-limit` to `limit`.

    Its loss is the cross-entropy to a normal distribution around the target, so a large error has
    no large gradient. Farebrother et al. 2024, arXiv:2403.03950, HL-Gauss. The limit grows while
    targets come near it, as they do where values reach past an episode's time limit.
    """

    shape = (ATOMS,)

    def __init__(self) -> None:
        super().__init__(name="categorical_values", dtype="float32")
        first = keras.initializers.Constant(_FIRST_LIMIT)
        self.limit = self.add_weight((), first, trainable=False, autocast=False, name="limit")
        self.built = True

    def mean(self, output: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.softmax(output) * _UNIT_ATOMS, -1) * self.limit

    def loss(self, output: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
        """`[..., B]`, for a `target [B]`. It also moves the limit."""
        limit = tf.convert_to_tensor(self.limit)
        share = target / limit
        is_near = tf.reduce_max(tf.abs(share)) > _EDGE
        self.limit.assign(tf.where(is_near, limit * (1 + _GROWTH), limit))
        distance = (tf.clip_by_value(share, -1, 1)[:, None] - _UNIT_ATOMS) / _SMOOTHING
        wanted = tf.nn.softmax(-0.5 * tf.square(distance))
        return -tf.reduce_sum(wanted * tf.nn.log_softmax(output), -1)


Values = ScalarValues | CategoricalValues
