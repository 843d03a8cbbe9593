"""Steps a large embedding table in a time that does not depend on its size."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.optim.grouping import MAX_FLAT_SIZE
from tfrl.optim.rates import Rates
from tfrl.state import NamedVariables

# Options of a Keras optimiser that move or read rows without a gradient.
_DENSE_OPTIONS = (
    *("weight_decay", "use_ema", "amsgrad", "momentum", "centered"),
    *("clipnorm", "clipvalue", "global_clipnorm", "gradient_accumulation_steps"),
)


def steps_by_rows(optimizer: keras.Optimizer, table: keras.Variable) -> bool:
    """Whether the table is large, and the optimiser one whose step a `RowStepper` can take."""
    is_plain = not any(getattr(optimizer, name, None) for name in _DENSE_OPTIONS)
    is_known = type(optimizer) in (keras.optimizers.Adam, keras.optimizers.RMSprop)
    return is_known and is_plain and math.prod(table.shape) > MAX_FLAT_SIZE


class RowStepper:
    """A `Stepper` for one table, which touches only the rows that a minibatch looked up.

    The steps are exactly those of RMSprop, or of Adam with `beta_1=0`. Without momentum a row with
    no gradient does not move, and its second moment only decays, which is made up when it is next
    seen. Momentum would spread the same movement over the following steps.
    """

    def __init__(
        self,
        optimizer: keras.Optimizer,
        name: str,
        table: keras.Variable,
        rates: Rates,
        rate_name: str,
    ) -> None:
        self.weights, self._rates, self._rate_name = [table], rates, rate_name
        self._is_adam = isinstance(optimizer, keras.optimizers.Adam)
        self._decay = optimizer.beta_2 if self._is_adam else optimizer.rho
        self._epsilon = optimizer.epsilon
        self._velocity = tf.Variable(tf.zeros(table.shape), trainable=False)
        self._last_seen = tf.Variable(tf.zeros(table.shape[:1], tf.int64), trainable=False)
        self._steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        slots = {"velocity": self._velocity, "last_seen": self._last_seen, "steps": self._steps}
        self.slots = NamedVariables.of({f"{name}/{key}": slot for key, slot in slots.items()})
        self._rows: tf.Tensor | None = None

    def owners(self, numbers: np.ndarray) -> np.ndarray:
        return numbers

    def group(self, gradients: Sequence[Any]) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """The gradient of the rows that `step` then moves, and its square."""
        (gradient,) = gradients
        if not isinstance(gradient, tf.IndexedSlices):
            self._rows = tf.range(gradient.shape[0])
            return [gradient], [tf.reduce_sum(tf.square(gradient))]
        # Every lookup of a row gets that row's whole gradient, so that all of them write alike.
        order = tf.argsort(gradient.indices)
        self._rows = tf.gather(gradient.indices, order)
        is_new = tf.cast(tf.not_equal(self._rows[1:], self._rows[:-1]), tf.int32)
        distinct = tf.cumsum(tf.pad(is_new, [[1, 0]]))
        values = tf.gather(gradient.values, order)
        sums = tf.math.unsorted_segment_sum(values, distinct, tf.shape(values)[0])
        return [tf.gather(sums, distinct)], [tf.reduce_sum(tf.square(sums))]

    def step(self, gradients: list[tf.Tensor], knobs: Mapping[str, Any], safe: tf.Tensor) -> None:
        """Applies what `group` gave. Unless `safe`, the table stays as it is."""
        table, rows, decay = self.weights[0].value, self._rows, self._decay
        gradient = tf.where(safe, gradients[0], 0.0)
        rate = self._rates.tensor(self._rate_name, knobs, self._steps)
        steps = self._steps + 1
        elapsed = tf.cast(steps - tf.gather(self._last_seen, rows), tf.float32)
        kept = tf.gather(self._velocity, rows) * tf.pow(decay, elapsed)[:, None]
        velocity = kept + (1 - decay) * tf.square(gradient)
        if self._is_adam:
            rate *= tf.sqrt(1 - tf.pow(decay, tf.cast(steps, tf.float32)))
            change = rate * gradient / (tf.sqrt(velocity) + self._epsilon)
        else:
            change = rate * gradient * tf.math.rsqrt(velocity + self._epsilon)
        # Each write depends on the read before it. Otherwise XLA would copy the whole variable.
        seen = steps + tf.cast(tf.minimum(elapsed, 0.0), tf.int64)
        moved = tf.gather(table, rows) - change
        for variable, values in (
            (table, moved),
            (self._velocity, velocity),
            (self._last_seen, seen),
        ):
            variable.scatter_nd_update(tf.expand_dims(rows, 1), values)
        self._steps.assign(steps)
