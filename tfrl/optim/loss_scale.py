"""Dynamic loss scaling, which keeps small float16 gradients from vanishing."""

from collections.abc import Sequence

import keras
import tensorflow as tf


class LossScale:
    """Halves after a step that overflows, and doubles after `growth_steps` that do not.

    The defaults are those of Keras's `LossScaleOptimizer`. That class cannot be used as it is,
    because gradients are clipped and checked between their unscaling and the step.
    Micikevicius et al. 2018, arXiv:1710.03740.
    """

    def __init__(self, initial: float = 2.0**15, growth_steps: int = 2000) -> None:
        self._growth_steps = growth_steps
        self.scale = tf.Variable(float(initial), trainable=False)
        self._good_steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.variables = {"loss_scale": self.scale, "loss_scale_steps": self._good_steps}

    def gradients(
        self, tape: tf.GradientTape, loss: tf.Tensor, weights: Sequence[keras.Variable]
    ) -> list[tf.Tensor]:
        """Dense gradients of `loss`, computed at the scale and then divided by it."""
        scale = tf.convert_to_tensor(self.scale)
        scaled = tape.gradient(loss, list(weights), tf.ones_like(loss) * scale)
        return [
            tf.zeros(weight.shape, weight.dtype)
            if part is None
            else tf.convert_to_tensor(part) / tf.cast(scale, part.dtype)
            for weight, part in zip(weights, scaled, strict=True)
        ]

    def adapt(self, is_finite: tf.Tensor) -> tf.Tensor:
        """Takes note of a step; returns whether the scale may be why its gradient overflowed."""
        scale, steps = tf.convert_to_tensor(self.scale), self._good_steps + 1
        overflowed, grows = ~is_finite & (scale > 1), is_finite & (steps >= self._growth_steps)
        self.scale.assign(tf.where(overflowed, scale / 2, tf.where(grows, scale * 2, scale)))
        self._good_steps.assign(tf.where(is_finite & ~grows, steps, 0))
        return overflowed
