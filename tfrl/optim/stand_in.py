"""A second network without a second model: weights that stand in for some of a model's."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from tfrl.models.base import Model
from tfrl.models.weight_names import named_weights
from tfrl.optim.target import Target
from tfrl.programs.tracing import added_losses, dependencies, with_values


class StandIn:
    """Copies of the weights and statistics behind `outputs(training)`, which learn on their own.

    So any torso, memory or model instance serves twice. Frozen weights and the observation's
    statistics stay shared.

    Attributes:
        weights: The copies, by the names of their originals.
    """

    def __init__(self, model: Model, outputs: Callable[[bool], Any]) -> None:
        _, assigned = added_losses(lambda: outputs(True))
        moving = [w for w in model.weights if w.trainable or assigned(w) is not None]
        used = set(map(id, dependencies(lambda: (outputs(True), outputs(False)), moving)[0]))
        named = {name: w for name, w in named_weights(model).items() if id(w) in used}
        self._model, self._originals = model, list(named.values())
        self.weights = {name: _copy_of(weight, name) for name, weight in named.items()}

    @property
    def trainable(self) -> list[keras.Variable]:
        return [weight for weight in self.weights.values() if weight.trainable]

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """A block in which the model computes with the copies. Open a gradient tape around it."""
        copies = list(self.weights.values())
        scope = with_values(self._originals, copies)
        before = list(map(scope.get_current_value, self._originals))
        with self._model.passes.paused(), scope:
            yield
        for original, copy, value in zip(self._originals, copies, before, strict=True):
            if (moved := scope.get_current_value(original)) is not value:
                copy.assign(moved)

    @contextlib.contextmanager
    def trailing(self, target: Target) -> Iterator[None]:
        """A block in which the model computes with a `target` of the copies."""
        with target.active():
            values = list(map(tf.convert_to_tensor, self.weights.values()))
        with self._model.passes.paused(), with_values(self._originals, values):
            yield


def _copy_of(weight: keras.Variable, name: str) -> keras.Variable:
    copy = keras.Variable(
        weight.numpy(), dtype=weight.dtype, trainable=weight.trainable, name=name.replace("/", ".")
    )
    copy.regularizer, copy.constraint = weight.regularizer, weight.constraint
    return copy
