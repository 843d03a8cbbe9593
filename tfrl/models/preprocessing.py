"""Frees features of their units inside a model, so that it and its exports take raw values."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.ops.moments import merge_moments
from tfrl.ops.precision import difference
from tfrl.spaces.features import MISSING

_CLIP = 10.0
# Stands for infinity, as LiteRT's converter loses the batch axis of a product with zeros.
_HUGE = 1e38


class Normalizer(keras.layers.Layer):
    """`clip((x - mean) / std, -10, 10)` by running statistics; the identity until first updated.

    A feature that has never varied has no scale, so it gives 0 whatever its value. The mean is
    subtracted in `mean_dtype`, so that with float64 large values keep their differences.

    `count` is minus the number of samples. A positive one marks the weights of releases up to
    0.2, which added 1e-8 to the variance, and so tells them apart in whatever file they come.

    Attributes:
        pools_rows: For candidates `[K, G]`: all rows share their statistics, K may be any number,
            and a row of zeros is an empty slot. Releases up to 0.2 left candidates as they were.
    """

    def __init__(self, shape: tuple[int, ...], mean_dtype: str = "float32", **kwargs: Any) -> None:
        super().__init__(dtype="float32", autocast=False, **kwargs)
        self.mean = self.add_weight(
            shape, "zeros", mean_dtype, trainable=False, autocast=False, name="mean"
        )
        self.variance = self.add_weight(shape, "ones", trainable=False, name="variance")
        self.count = self.add_weight((), "zeros", trainable=False, name="count")
        self.pools_rows, self.built = False, True

    @property
    def samples_seen(self) -> int:
        return abs(int(self.count.numpy()))

    def call(self, values: tf.Tensor) -> tf.Tensor:
        mean, variance = tf.convert_to_tensor(self.mean), self.applied_variance()
        if self.pools_rows:
            mean, variance = mean[0], variance[0]
        gain = tf.math.rsqrt(tf.where(variance > 0, variance, _HUGE))
        limit = tf.where(tf.equal(self.count, 0.0), _HUGE, _CLIP)
        scaled = difference(tf.cast(values, mean.dtype), mean) * gain
        scaled = tf.maximum(tf.minimum(scaled, limit), -limit)
        if self.pools_rows:
            return tf.where(self.count > 0, tf.cast(values, tf.float32), scaled)
        return scaled

    def applied_variance(self) -> tf.Tensor:
        return self.variance + tf.where(self.count > 0, 1e-8, 0.0)

    def update(self, values: tf.Tensor, weight: tf.Tensor) -> None:
        """Adds `values [B, ...]` with 0/1 `weight [B]` to the statistics."""
        arguments = self.mean, self.applied_variance(), tf.abs(self.count), values, weight
        mean, variance, count, values, weight = (tf.cast(x, self.mean.dtype) for x in arguments)
        sign: Any = -1.0
        if self.pools_rows:
            is_used = tf.cast(tf.reduce_any(values != 0, -1), weight.dtype)
            weight = tf.reshape(weight[:, None] * is_used, [-1])
            values = tf.reshape(values, [-1, values.shape[-1]])
            mean, variance, sign = mean[0], variance[0], tf.where(self.count > 0, 1.0, -1.0)
        mean, variance, count = merge_moments(mean, variance, count, values, weight)
        self.mean.assign(tf.broadcast_to(mean, self.mean.shape))
        self.variance.assign(tf.broadcast_to(tf.cast(variance, tf.float32), self.mean.shape))
        self.count.assign(sign * tf.cast(count, tf.float32))


def preprocess(statistics: Mapping[str, Any], raw: tf.Tensor) -> tf.Tensor:
    """A log's fitted preprocessing of `[n, F]`, as `tfrl.logs.preprocessing` defines it."""

    def columns(values: tf.Tensor, key: str) -> tf.Tensor:
        return tf.gather(values, np.array(statistics[key], np.int32), axis=1)

    def floats(key: str) -> np.ndarray:
        return np.array(statistics[key], np.float32)

    raw = tf.convert_to_tensor(raw)
    center = np.zeros(statistics["size"], raw.dtype.as_numpy_dtype)
    center[statistics["numeric"]] = statistics["center"]
    centred, raw = difference(raw, center), tf.cast(raw, tf.float32)
    # False for NaN too. A comparison survives every converter; a test for NaN does not.
    present = raw > MISSING / 2
    known, raw = tf.cast(present, tf.float32), tf.where(present, raw, -1.0)
    parts = []
    if statistics["numeric"] and not any(statistics["gain"]):
        # LiteRT's converter loses the batch axis of a product with nothing but zeros.
        parts.append(tf.zeros_like(columns(raw, "numeric")))
    elif statistics["numeric"]:
        scaled = columns(tf.where(present, centred, 0.0), "numeric") * floats("gain")
        scaled = tf.clip_by_value(scaled, -1e30, 1e30)
        size = tf.math.log(1 + tf.abs(scaled))
        scaled = tf.where(floats("compress") > 0, tf.where(scaled < 0, -size, size), scaled)
        parts.append(tf.clip_by_value(scaled, -statistics["clip"], statistics["clip"]))
    if statistics["missing"]:
        parts.append(1 - columns(known, "missing"))
    if statistics["category_feature"]:
        matches = tf.equal(columns(raw, "category_feature"), floats("category_code"))
        parts.append(tf.cast(matches, tf.float32))
    return tf.concat(parts, -1) if parts else tf.zeros_like(known)
