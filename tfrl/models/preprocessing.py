"""A log's fitted preprocessing as tensor operations, so that models and exports take raw values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.ops.precision import difference
from tfrl.spaces.features import MISSING


def preprocess(statistics: Mapping[str, Any], raw: tf.Tensor) -> tf.Tensor:
    """`[n, F]` to network inputs, exactly as `tfrl.logs.preprocessing.preprocess` defines it."""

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
