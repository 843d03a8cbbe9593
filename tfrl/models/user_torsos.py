"""Makes, builds and checks the layers that a user gives as `torso`."""

import logging
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.errors import UsageError, first_line
from tfrl.models.copying import copy_architecture, copy_state
from tfrl.models.torsos import UserTorso, item_rows
from tfrl.spaces.layout import leaves_of
from tfrl.spaces.sets import ItemSet


def user_torsos(torso: UserTorso | None, count: int) -> list[keras.layers.Layer | None]:
    """`count` layers from a factory, or a layer followed by copies for `build_user_torsos`."""
    if torso is None:
        return [None] * count
    if isinstance(torso, keras.layers.Layer):
        return [torso, *(copy_architecture(torso) for _ in range(count - 1))]
    layers = [torso() for _ in range(count)] if callable(torso) else [torso]
    if not isinstance(layers[0], keras.layers.Layer):
        raise UsageError(
            f"torso must be a Keras layer or a function that makes one, got {torso!r}."
        )
    return list(layers)


def build_user_torsos(
    torso: UserTorso, layers: Sequence[keras.layers.Layer], inputs: Any
) -> dict[int, keras.Variable]:
    """Builds what `user_torsos` gave on encoded `inputs`, and fills the copies among them.

    Returns the original of each copied weight, by the copy's id.
    """
    is_instance = isinstance(torso, keras.layers.Layer)
    for layer in layers[:1] if is_instance else layers:
        _check_torso(layer, inputs)
    originals: dict[int, keras.Variable] = {}
    for copy in layers[1:] if is_instance else ():
        copy_state(layers[0], copy, inputs)
        originals |= dict(zip(map(id, copy.weights), layers[0].weights, strict=True))
    has_images = any(len(part.shape) == 4 for part in leaves_of(inputs))
    if has_images and keras.config.image_data_format() == "channels_first":
        logging.getLogger("tfrl").warning(
            "A torso gets images as (batch, height, width, channels), but Keras's "
            "image_data_format is channels_first. Start it with keras.layers.Permute((3, 1, 2))."
        )
    return originals


def check_pointer_torso(layer: keras.layers.Layer, inputs: Any, pointer: ItemSet) -> None:
    """Refuses a user's torso that does not describe each item that the action can point at."""
    outputs = keras.tree.flatten(layer(inputs, training=False))
    if len(item_rows(outputs, pointer)) != 1:
        raise UsageError(
            f"The action points at an item, so the torso must give one tensor of shape (batch, "
            f"{pointer.limit}, features), and perhaps flat ones beside it. "
            f"{type(layer).__name__} gave {', '.join(map(_described, outputs))}."
        )


def _check_torso(layer: keras.layers.Layer, inputs: Any) -> None:
    shapes = keras.tree.map_structure(lambda part: str((None, *part.shape[1:])), inputs)
    try:
        outputs = keras.tree.flatten(layer(inputs, training=False))
    except Exception as error:
        raise UsageError(
            f"The torso ({type(layer).__name__}) fails on float32 observations of shape {shapes}. "
            f"Make it take those. {type(error).__name__}: {first_line(error)}"
        ) from error
    rows = leaves_of(inputs)[0].shape[0]
    for part in outputs:
        if not isinstance(part, tf.Tensor) or part.dtype == tf.string or part.shape[:1] != [rows]:
            raise UsageError(
                "A torso must give dense numbers with a row for each observation. For "
                f"{rows} observations, {type(layer).__name__} gave {_described(part)}."
            )


def _described(value: Any) -> str:
    if isinstance(value, tf.Tensor):
        return f"{value.dtype.name} of shape {value.shape}"
    return f"a {type(value).__name__}"
