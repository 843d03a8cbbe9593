"""The layers inside a layer."""

from typing import Any

import keras
import tensorflow as tf

from tfrl.programs.keras_internals import child_layers


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    """`layer` and all that it holds, each once and parents first, without input placeholders."""
    found: dict[int, keras.Layer] = {}

    def visit(parent: keras.Layer) -> None:
        if id(parent) not in found and not isinstance(parent, keras.layers.InputLayer):
            found[id(parent)] = parent
            for child in child_layers(parent):
                visit(child)

    visit(layer)
    return list(found.values())


def lookup_tables(model: keras.Layer) -> list[Any]:
    """The resources other than variables that its layers hold, which a SavedModel must track."""
    held = (value for layer in sublayers(model) for value in vars(layer).values())
    return [x for x in held if isinstance(x, tf.saved_model.experimental.TrackableResource)]


def supports_xla(model: keras.Layer) -> bool:
    """Whether every layer says that XLA can compile it. Lookup tables, for one, do not."""
    return all(layer.supports_jit for layer in sublayers(model))


def computes_in_float16(model: keras.Layer) -> bool:
    """Whether small gradients would vanish unless the loss is scaled up."""
    return any(layer.compute_dtype == "float16" for layer in sublayers(model))
