"""The linear layer of the stock models."""

from typing import Any

import keras


def dense(units: int, gain: float | None, **options: Any) -> keras.layers.Dense:
    """A linear layer: orthogonal with `gain`, or uniform within `1 / sqrt(inputs)` without."""
    return keras.layers.Dense(units, kernel_initializer=initializer(gain), **options)


def head(units: int, gain: float | None, name: str) -> keras.layers.Dense:
    """An output layer. It is float32 under any dtype policy, as Keras advises for outputs."""
    return dense(units, gain, name=name, dtype="float32")


def initializer(gain: float | None) -> keras.Initializer:
    if gain is None:
        return keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")
    return keras.initializers.Orthogonal(gain)


def set_bias(layer: keras.Layer, value: float) -> bool:
    """Fills the bias of a dense `layer`. Returns False for another kind of layer."""
    if is_dense := isinstance(layer, keras.layers.Dense):
        layer.bias.assign(keras.ops.full(layer.bias.shape, value, layer.bias.dtype))
    return is_dense
