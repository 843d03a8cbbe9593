"""Gradient steps that cannot corrupt the weights."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.errors import DivergedError
from tfrl.ops.control import dense_gradients
from tfrl.ops.trust_region import flatten
from tfrl.optim.grouping import Weights
from tfrl.optim.layer_effects import LayerLoss
from tfrl.optim.loss_scale import LossScale
from tfrl.optim.row_stepper import RowStepper
from tfrl.optim.stepper import Stepper
from tfrl.state import NamedVariables


class GradientGuard:
    """Remembers the first weight whose gradient was not finite; nothing moves after that."""

    def __init__(self) -> None:
        self.culprit = tf.Variable(-1, dtype=tf.int64, trainable=False)
        self.names: list[str] = []

    def enrol(self, loss: str, variables: Sequence[keras.Variable]) -> np.ndarray:
        """Names the weights of one loss; returns their numbers for `check`."""
        self.names += [f"{loss} with respect to {variable.path}" for variable in variables]
        return np.arange(len(self.names) - len(variables), len(self.names), dtype=np.int64)

    def check(self, squares: tf.Tensor, owners: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
        """The global norm, and whether it is safe to step, from parts of its square `[n]`.

        `owners [n]` says which enrolled weight each part comes from.
        """
        norm = tf.sqrt(tf.reduce_sum(squares))
        earlier = tf.convert_to_tensor(self.culprit)
        culprit = tf.cond(
            (earlier < 0) & ~tf.math.is_finite(norm),
            lambda: tf.reduce_min(tf.where(tf.math.is_finite(squares), owners.max(), owners)),
            lambda: earlier,
        )
        self.culprit.assign(culprit)
        return norm, culprit < 0

    def report(self) -> dict[str, tf.Tensor]:
        """The metric `_culprit`, for the end of an update. It is negative while all is well."""
        return {"_culprit": tf.convert_to_tensor(self.culprit)}

    def error(self, metrics: Mapping[str, float], when: str, remedy: str) -> DivergedError:
        """What to raise for an update whose `metrics` hold a culprit. The guard forgets that."""
        self.culprit.assign(-1)
        broken = ", ".join(name for name, value in metrics.items() if not math.isfinite(value))
        return DivergedError(
            f"The gradient of {self.names[int(metrics['_culprit'])]} is not finite in {when} "
            f"(metrics too: {broken or 'none'}). It was not applied. {remedy}"
        )


class Optimizer(NamedVariables):
    """Descends one loss, with clipping by global norm and the guard.

    Args:
        steppers: They share the `weights`, one for each rate. Its state does not show how.
        loss_name: For messages.
        row_steppers: They take the large embedding tables among the `weights`.
        layer_loss: What the layers add to each step.
    """

    def __init__(
        self,
        weights: Weights,
        steppers: Sequence[Stepper],
        guard: GradientGuard,
        loss_name: str,
        *,
        row_steppers: Sequence[RowStepper] = (),
        max_norm: float | None = None,
        layer_loss: LayerLoss | None = None,
        loss_scale: LossScale | None = None,
    ) -> None:
        self.named_weights, self.steppers = weights, steppers
        self._all: list[Stepper | RowStepper] = [*steppers, *row_steppers]
        self._tables = [table for stepper in row_steppers for table in stepper.weights]
        self.weights = [weight for stepper in self._all for weight in stepper.weights]
        self._guard, self._max_norm, self._is_watched = guard, max_norm, False
        self._layer_loss, self._loss_scale = layer_loss, loss_scale
        self._owners = np.concatenate(
            [s.owners(guard.enrol(loss_name, s.weights)) for s in self._all]
        )
        parts = [stepper.slots for stepper in self._all]
        parts += [NamedVariables.of(loss_scale.variables)] if loss_scale else []
        variables = [variable for part in parts for variable in part.variables]
        super().__init__(variables, [shapes for part in parts for shapes in part.contents])

    @property
    def keras(self) -> Any:
        """The Keras optimiser. Whoever holds it may assign its rate."""
        self.watch_rate()
        return self.steppers[0].optimizer

    @property
    def learning_rate(self) -> Any:
        return self.keras.learning_rate

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.keras.learning_rate = rate

    @property
    def iterations(self) -> Any:
        return self.steppers[0].optimizer.iterations

    def watch_rate(self) -> None:
        """Has assignments to the Keras optimiser's rate count, at the cost of a read an update."""
        if not self._is_watched:
            self._is_watched = True
            self.steppers[0].watch_rate()

    def minimize(
        self,
        tape: tf.GradientTape,
        loss: tf.Tensor,
        knobs: Mapping[str, Any] | None = None,
        skip: Any = False,
    ) -> tf.Tensor:
        """One step down `loss` and the model's own losses. Returns the norm before clipping.

        The rate comes from `knobs`, by default those of the present update. Where the boolean
        `skip` holds, the weights stay.
        """
        knobs = self.steppers[0].rates.current if knobs is None else knobs
        return self.apply(self._gradients(tape, loss), knobs, skip)

    def apply(
        self, gradients: Sequence[tf.Tensor], knobs: Mapping[str, Any], skip: Any = False
    ) -> tf.Tensor:
        """`minimize` for `gradients` that are at hand, one for each of `weights`."""
        if self._layer_loss is not None:
            with tf.GradientTape() as layers_tape:
                added, finish = self._layer_loss()
            pairs = zip(gradients, self._gradients(layers_tape, added), strict=True)
            gradients = [ours + theirs for ours, theirs in pairs]
        parts = iter(gradients)
        grouped = [each.group([next(parts) for _ in each.weights]) for each in self._all]
        squares = flatten([square for _, own in grouped for square in own])
        if self._loss_scale is not None:
            overflowed = self._loss_scale.adapt(tf.math.is_finite(tf.reduce_sum(squares)))
            squares, skip = tf.where(overflowed, 0.0, squares), overflowed | skip
        norm, safe = self._guard.check(squares, self._owners)
        safe &= tf.logical_not(skip)
        if self._layer_loss is not None:
            finish(safe)
        for stepper, (own, _) in zip(self._all, grouped, strict=True):
            if (max_norm := knobs.get("max_grad_norm", self._max_norm)) is not None:
                shrink = max_norm / tf.maximum(norm, max_norm)
                own = [gradient * tf.cast(shrink, gradient.dtype) for gradient in own]
            stepper.step(own, knobs, safe)
        return norm

    def _gradients(self, tape: tf.GradientTape, loss: tf.Tensor) -> list[tf.Tensor]:
        if self._loss_scale:
            return self._loss_scale.gradients(tape, loss, self.weights)
        # A layer's loss adds to the gradients, which takes plain tensors.
        return dense_gradients(tape, loss, self.weights, () if self._layer_loss else self._tables)
