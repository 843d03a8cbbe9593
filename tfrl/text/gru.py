"""A GRU whose input projection is one product for all steps."""

import keras
import tensorflow as tf


class Gru(keras.layers.Layer):
    """The equations and weight layout of `keras.layers.GRU`, in fewer operations per step."""

    def __init__(self, input_size: int, units: int, *, seed: int) -> None:
        super().__init__(dtype="float32")
        self.units = units
        glorot = keras.initializers.GlorotUniform(seed)
        orthogonal = keras.initializers.Orthogonal(seed=seed)
        self.kernel = self.add_weight((input_size, 3 * units), glorot, name="kernel")
        self.recurrent_kernel = self.add_weight((units, 3 * units), orthogonal, name="recurrent")
        self.bias = self.add_weight((2, 3 * units), "zeros", name="bias")
        self.built = True

    def step(self, inputs: tf.Tensor, hidden: tf.Tensor) -> tf.Tensor:
        """The next state `[batch, units]`, for `inputs` `[batch, input_size]`."""
        return _cell(
            hidden, inputs @ self.kernel + self.bias[0], self.recurrent_kernel, self.bias[1]
        )

    def call(self, inputs: tf.Tensor, hidden: tf.Tensor | None = None) -> tf.Tensor:
        """The states `[batch, time, units]`, for `inputs` `[batch, time, input_size]`."""
        if hidden is None:
            hidden = tf.zeros([tf.shape(inputs)[0], self.units], inputs.dtype)
        projected = tf.tensordot(tf.transpose(inputs, [1, 0, 2]), self.kernel, 1)
        projected = tf.nn.bias_add(projected, self.bias[0])
        kernel, bias = tf.convert_to_tensor(self.recurrent_kernel), self.bias[1]
        states = tf.scan(lambda state, x: _cell(state, x, kernel, bias), projected, hidden)
        return tf.transpose(states, [1, 0, 2])


def _cell(hidden: tf.Tensor, projected: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    keep_x, reset_x, new_x = tf.split(projected, 3, -1)
    keep_h, reset_h, new_h = tf.split(tf.nn.bias_add(tf.matmul(hidden, kernel), bias), 3, -1)
    new = tf.tanh(new_x + tf.sigmoid(reset_x + reset_h) * new_h)
    return new + tf.sigmoid(keep_x + keep_h) * (hidden - new)
