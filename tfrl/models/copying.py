"""Copies a user's torso for a critic, and checks that the copy computes the same."""

import inspect
import numbers
import pickle
import warnings
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError, first_line
from tfrl.models.layer_state import read_layer_state, write_adapted_state, write_layer_state
from tfrl.models.sublayers import sublayers
from tfrl.programs.tracing import added_losses

_PLAIN_VALUES = (numbers.Number, str, np.ndarray)
# Attributes that Keras sets by itself on the copy.
_BOOKKEEPING = ("name", "built", "build", "lora_enabled")


def copy_architecture(layer: keras.Layer) -> keras.Layer:
    """An unbuilt copy of `layer`, for `copy_state` to fill. Its classes need not be registered."""
    try:
        with keras.saving.custom_object_scope(_custom_objects(layer)), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Keras warns of lambdas, which no file will hold here.
            copy = _rebuild(layer, {})
        for source, target in zip(sublayers(layer), sublayers(copy), strict=False):
            _set_attributes(target, _plain_attributes(source))
    except Exception as error:
        raise _refusal(layer, f"{type(error).__name__}: {first_line(error)}") from error
    return copy


def copy_state(layer: keras.Layer, copy: keras.Layer, inputs: Any) -> None:
    """Copies the weights and other state of `layer`; refuses unless both then agree on `inputs`."""
    try:
        write_adapted_state(copy, read_layer_state(layer))
        copy(inputs, training=False)
        for source, target in zip(sublayers(layer), sublayers(copy), strict=True):
            target.trainable = source.trainable
        for source, target in zip(layer.weights, copy.weights, strict=True):
            target.assign(source)
            target.trainable = source.trainable
            target.regularizer, target.constraint = source.regularizer, source.constraint
        write_layer_state(copy, read_layer_state(layer))
        is_faithful = all(_agree(layer, copy, inputs, training) for training in (False, True))
    except Exception as error:
        raise _refusal(layer, f"{type(error).__name__}: {first_line(error)}") from error
    if not is_faithful:
        raise _refusal(layer, "a copy made from its get_config computes something else")


class Parcel:
    """Unpickles as a copy of `layer`, whose classes need not be registered or importable."""

    def __init__(self, layer: keras.Layer) -> None:
        self._layer = layer

    def __reduce__(self) -> tuple[Any, ...]:
        layer = self._layer
        attributes = [_plain_attributes(part) for part in sublayers(layer)]
        contents = pickle.dumps(layer), _custom_objects(layer), attributes
        _unpack(*contents)  # What Keras cannot rebuild should fail here, not in the receiver.
        return _unpack, contents


def _unpack(pickled: bytes, objects: dict[str, Any], attributes: list[dict[str, Any]]) -> Any:
    with keras.saving.custom_object_scope(objects):
        layer = pickle.loads(pickled)
    for part, own in zip(sublayers(layer), attributes, strict=True):
        _set_attributes(part, own)
    layer.has_learned = attributes[0].get("has_learned", False)
    return layer


def _refusal(layer: keras.Layer, reason: str) -> UsageError:
    return UsageError(
        f"The critic needs a torso of its own, and this {type(layer).__name__} cannot be copied "
        f"({reason}). Give torso= a function that makes a new one at each call."
    )


def _rebuild(operation: Any, copies: dict[int, Any]) -> Any:
    if not isinstance(operation, keras.Layer) or type(operation) is keras.layers.Lambda:
        return operation  # It has no weights, and a copied function would lose its globals.
    if id(operation) not in copies:
        copies[id(operation)] = _rebuild_layer(operation, copies)
    return copies[id(operation)]


def _rebuild_layer(layer: keras.Layer, copies: dict[int, Any]) -> keras.Layer:
    kind = type(layer)
    if isinstance(layer, keras.Model) and kind.__module__.startswith("keras."):
        return keras.models.clone_model(layer, clone_function=lambda part: _rebuild(part, copies))
    try:
        copy = kind.from_config(layer.get_config())
    except (NotImplementedError, TypeError, ValueError):
        return kind(**_live_arguments(layer, copies))
    # A config may hold the very layers that it was given.
    own = {id(part) for part in sublayers(layer) if type(part) is not keras.layers.Lambda}
    if any(id(part) in own for part in sublayers(copy)):
        return kind(**_live_arguments(layer, copies))
    return copy


def _live_arguments(layer: keras.Layer, copies: dict[int, Any]) -> dict[str, Any]:
    """The constructor's arguments, from the attributes of the same names."""
    names = inspect.signature(type(layer).__init__).parameters
    arguments = {name: getattr(layer, name) for name in names if hasattr(layer, name)}
    return keras.tree.map_structure(lambda value: _rebuild(value, copies), arguments)


def _custom_objects(layer: keras.Layer) -> dict[str, Any]:
    """The user's classes and functions in `layer`, by the names that configs give them."""
    objects = {}
    for part in sublayers(layer):
        for value in (part, *filter(callable, vars(part).values())):
            named = value if inspect.isfunction(value) else type(value)
            if not named.__module__.startswith(("keras.", "builtins")):
                objects[keras.saving.get_registered_name(named)] = named
    return objects


def _plain_attributes(layer: keras.Layer) -> dict[str, Any]:
    """Public numbers, strings, arrays and functions, which `get_config` may omit or give stale."""
    return {
        name: value
        for name, value in vars(layer).items()
        if isinstance(value, _PLAIN_VALUES) or inspect.isfunction(value)
        if name[0] != "_" and name not in _BOOKKEEPING
    }


def _set_attributes(layer: keras.Layer, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        if getattr(layer, name, None) is not None:
            setattr(layer, name, value)


def _agree(layer: keras.Layer, copy: keras.Layer, inputs: Any, training: bool) -> bool:
    """Compares outputs and losses. The copy runs on the layer's variables, random states too."""

    def results(model: keras.Layer) -> list[np.ndarray]:
        outputs = []
        values = zip(model.variables, layer.variables, strict=True)
        losses, _ = added_losses(lambda: outputs.append(model(inputs, training=training)), values)
        return [tf.cast(x, tf.float64).numpy() for x in keras.tree.flatten([outputs, losses])]

    def same(ours: list[np.ndarray], theirs: list[np.ndarray]) -> bool:
        return [x.shape for x in ours] == [x.shape for x in theirs] and all(
            np.allclose(a, b, 1e-4, 1e-6, equal_nan=True) for a, b in zip(ours, theirs, strict=True)
        )

    expected = results(layer)
    # A layer that draws from TensorFlow's own generator does not even agree with itself.
    return same(results(copy), expected) or not same(results(layer), expected)
