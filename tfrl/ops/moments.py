"""Running mean and variance."""

import tensorflow as tf

from tfrl.ops.shapes import shapes

# The square of a larger difference would overflow float32.
_MAX_DIFFERENCE = 1e18


@shapes("values: [B, ...]", "weight: [B]", "mean, variance: [...]", "count: [] or [...]")
def merge_moments(
    mean: tf.Tensor, variance: tf.Tensor, count: tf.Tensor, values: tf.Tensor, weight: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Adds `values [B, ...]` with 0/1 `weight [B]` to the moments of `count` earlier samples.

    The pairwise update of Chan, Golub and LeVeque 1979, which never subtracts large squares.
    Sums run over differences from one sample, so equal samples have a variance of exactly 0.
    """
    added = tf.reduce_sum(weight)
    share = tf.reshape(weight, [-1] + [1] * (len(values.shape) - 1)) / tf.maximum(added, 1.0)
    sample = tf.gather(values, tf.argmax(weight))
    batch_mean = sample + tf.reduce_sum((values - sample) * share, 0)
    batch_variance = tf.reduce_sum(_square(values - batch_mean) * share, 0)
    fraction = tf.where(count > 0, added / tf.maximum(count + added, 1.0), tf.minimum(added, 1.0))
    shift = batch_mean - mean
    merged_variance = (1 - fraction) * (variance + fraction * _square(shift))
    return mean + fraction * shift, merged_variance + fraction * batch_variance, count + added


def _square(difference: tf.Tensor) -> tf.Tensor:
    return tf.square(tf.minimum(tf.abs(difference), _MAX_DIFFERENCE))
