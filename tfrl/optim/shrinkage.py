"""Keeps a Q-network from fitting the noise in a log, which it sees hundreds of times."""

import math
from collections.abc import Sequence

import keras
import tensorflow as tf

_RIDGE, _LASSO = 0.05, 0.4
# Beyond these limits a stronger penalty would only erase what the log does show.
_MIN_ROWS, _MAX_INPUTS = 1000, 64
# A rare category is absent from most minibatches, and would go unpenalised.
_MIN_DEVIATION = 0.05


def shrinkage_loss(
    weights: Sequence[keras.Variable], inputs: tf.Tensor, error: tf.Tensor, rows: int
) -> tf.Tensor:
    """`s (0.05 sum |W|^2 + 0.4 sqrt(d) sum_j sd(x_j) |w_j|)` over the dense kernels W of `weights`.

    `w_j` is the first kernel's row for input `x_j`, of `inputs [n, d]`: a group lasso, which drops
    the inputs that explain nothing. It is left out if other layers, such as convolutions, come
    first. `s = rms(error) / sqrt(rows)` is the standard error of a mean over the log, so the
    penalty vanishes where the TD errors `[B]` do, and as the log grows.
    """
    kernels = [tf.cast(w, tf.float32) for w in weights if w.name == "kernel" and len(w.shape) == 2]
    loss = _RIDGE * sum(tf.reduce_sum(tf.square(kernel)) for kernel in kernels)
    if kernels and kernels[0].shape[0] == (width := inputs.shape[1]):
        deviations = tf.stop_gradient(tf.maximum(tf.math.reduce_std(inputs, 0), _MIN_DEVIATION))
        # The constant keeps the gradient finite at a row of zeros.
        lengths = tf.sqrt(tf.reduce_sum(tf.square(kernels[0]), 1) + 1e-12)
        loss += _LASSO * math.sqrt(min(width, _MAX_INPUTS)) * tf.reduce_sum(deviations * lengths)
    return loss * tf.stop_gradient(tf.sqrt(tf.reduce_mean(tf.square(error)) / max(rows, _MIN_ROWS)))
