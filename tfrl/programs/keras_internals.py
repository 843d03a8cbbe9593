"""What tfrl needs from Keras that has no public name. No other module uses a private one."""

import re
from collections.abc import Callable
from typing import Any

import keras

_PLAIN_LAYER_MODULES = ("keras.src.layers.core.", "keras.src.layers.convolutional.")


def child_layers(layer: keras.Layer) -> list[keras.Layer]:
    """The layers that `layer` holds directly. Only a `keras.Model` lists them in public."""
    return list(layer._flatten_layers(include_self=False, recursive=False))


def is_method_of_plain_layer(method: Callable[..., Any]) -> bool:
    """Whether Keras defines it for one of its dense, embedding or convolution layers."""
    return method.__module__.startswith(_PLAIN_LAYER_MODULES)


def rate_and_options(optimizer: keras.Optimizer) -> tuple[Any, dict[str, Any]]:
    """The number, schedule or function given as its learning rate, and the rest of its config."""
    # The public `learning_rate` gives a schedule's value, not the schedule.
    rate = optimizer._learning_rate
    # Keras would serialise a schedule or a function here, which fails for most of a user's own.
    vars(optimizer)["_learning_rate"] = None if callable(rate) else rate
    try:
        options = optimizer.get_config()
    finally:
        vars(optimizer)["_learning_rate"] = rate
    number = options.pop("learning_rate")
    return rate if callable(rate) else number, options


def decay_exclusions(optimizer: keras.Optimizer) -> tuple[set[Any], re.Pattern[str] | None]:
    """What `exclude_from_weight_decay` was given: the weights' keys, and a pattern of names."""
    keys = set(getattr(optimizer, "_exclude_from_weight_decay", ()))
    return keys, getattr(optimizer, "_exclude_from_weight_decay_pattern", None)


def weight_key(optimizer: keras.Optimizer, weight: keras.Variable) -> Any:
    """The key that stands for `weight` in `decay_exclusions`."""
    return optimizer._var_key(weight)
