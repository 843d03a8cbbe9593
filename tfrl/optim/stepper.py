"""One Keras optimiser at work on some weights."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.ops.trust_region import flatten, unflatten
from tfrl.optim.grouping import Grouping, Weights, group_smallest
from tfrl.optim.rates import Rates
from tfrl.optim.slots import named_slots


class Stepper:
    """Applies gradients at the one of the `rates` that is called `rate_name`.

    With `may_group`, an optimiser that treats every element alike steps the small weights as one
    flat vector.
    """

    def __init__(
        self,
        optimizer: keras.Optimizer,
        weights: Weights,
        rates: Rates,
        rate_name: str,
        *,
        may_group: bool = True,
    ) -> None:
        self.optimizer, self.weights = optimizer, list(weights.values())
        self.rates, self.rate_name = rates, rate_name
        rates.enrol(optimizer, rate_name)
        self._groups = Grouping(weights, [False] * len(weights))
        if may_group and self._is_elementwise():
            self._groups = group_smallest(weights)
        self._stepped = self._groups.group_variables()
        if not optimizer.built:
            optimizer.build(self._stepped)
        self.slots = named_slots(optimizer, self._stepped, self._groups.contents)

    def watch_rate(self) -> None:
        self.rates.watch(self.optimizer, self.rate_name)

    def group(self, gradients: Sequence[tf.Tensor]) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        """From a gradient for each weight: one for each group, and the parts of their square."""
        flat, grouped = self._groups.divide(gradients)
        squares = [tf.reduce_sum(tf.square(tf.cast(part, tf.float32))) for part in grouped]
        if flat:
            grouped.append(flatten(flat))
            squares.append(tf.square(grouped[-1]))
        return grouped, squares

    def owners(self, numbers: np.ndarray) -> np.ndarray:
        """From a number for each weight: that of the weight behind each of `group`'s squares."""
        flat, apart = self._groups.divide(numbers.tolist())
        sizes = [math.prod(weight.shape) for weight in self._groups.flat]
        return np.concatenate([apart, np.repeat(flat, sizes)]).astype(np.int64)

    def step(self, gradients: list[tf.Tensor], knobs: Mapping[str, Any], safe: tf.Tensor) -> None:
        """Applies grouped `gradients`. Unless `safe`, the weights stay as they are."""
        optimizer = self.optimizer
        rate = self.rates.tensor(self.rate_name, knobs, optimizer.iterations)
        # Between updates the variable is the user's to assign, so it gets its value back.
        held = tf.convert_to_tensor(optimizer.learning_rate)
        optimizer.learning_rate.assign(tf.cast(tf.where(safe, rate, 0.0), held.dtype))
        if optimizer.loss_scale_factor:  # Keras divides by it.
            gradients = [gradient * optimizer.loss_scale_factor for gradient in gradients]
        if self._rests_at_zero_rate():
            # A zero gradient at a zero rate is a skipped step, without the copies of a conditional.
            constrained = [(w, tf.convert_to_tensor(w)) for w in self.weights if w.constraint]
            self._apply([tf.where(safe, part, tf.zeros([], part.dtype)) for part in gradients])
            for weight, before in constrained:
                weight.assign(tf.where(safe, weight, before))
        else:
            tf.cond(safe, lambda: self._apply(gradients), lambda: None)
        optimizer.learning_rate.assign(held)

    def _rests_at_zero_rate(self) -> bool:
        """Momentum and averaging move weights even then, and Ftrl divides by the rate."""
        stock, kind = keras.optimizers, type(self.optimizer)
        coasts = getattr(self.optimizer, "momentum", 0) or self.optimizer.use_ema
        return kind in (stock.Adam, stock.AdamW, stock.RMSprop, stock.SGD) and not coasts

    def _apply(self, gradients: list[tf.Tensor]) -> None:
        if not self._groups.flat:
            self.optimizer.apply(gradients, self._stepped)
            return
        step = self._stepped[-1]
        step.assign(tf.zeros(step.shape))
        self.optimizer.apply(gradients, self._stepped)
        for weight, own in zip(self._groups.flat, unflatten(step, self._groups.flat), strict=True):
            weight.assign_add(own)

    def _is_elementwise(self) -> bool:
        """Whether a step depends on each element's own gradients alone."""
        stock, optimizer = keras.optimizers, self.optimizer
        options = (optimizer.weight_decay, optimizer.clipnorm, optimizer.use_ema)
        is_plain = all(w.dtype == "float32" and not w.overwrite_with_gradient for w in self.weights)
        kinds = (stock.Adam, stock.RMSprop, stock.SGD)
        return type(optimizer) in kinds and is_plain and not any(options)
