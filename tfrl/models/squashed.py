"""The policy of SAC and CrossQ: normals that tanh squashes for Boxes, and independent choices."""

import math
from typing import Any, NamedTuple

import tensorflow as tf

from tfrl.models.action_parts import action_leaves, box_size
from tfrl.ops.distributions import Gaussian, MultiCategorical, squashed_sample
from tfrl.spaces.description import Spaces


class Draw(NamedTuple):
    """Sampled actions. The parts that the action space lacks are `None`.

    Attributes:
        boxes: `[B, A]`, the numbers of all Boxes, in [-1, 1].
        box_log_prob: `[B]`, their log-density.
        chosen: `[B, D]`, the value of each choice.
    """

    boxes: tf.Tensor | None
    box_log_prob: tf.Tensor | None
    chosen: tf.Tensor | None


class SquashedPolicy:
    """From `outputs [B, A + n]`: the Boxes' means before the tanh, then the choices' logits.

    The logits are laid out as the `mask [B, n]` is. Of `log_std`, the first A columns count.
    Without one, the Boxes are `tanh(mean)` with a normal jitter of the deviation `noise_std`.
    """

    def __init__(
        self,
        spaces: Spaces,
        outputs: tf.Tensor,
        log_std: tf.Tensor | None,
        mask: tf.Tensor | None = None,
        noise_std: Any = 0.0,
    ) -> None:
        self.spaces, self.box_size = spaces, box_size(spaces)
        self._mean, self._log_std, self._mask, self._noise_std = outputs, log_std, mask, noise_std
        self.choices: MultiCategorical | None = None
        if spaces.mask_size:
            self._mean, self._logits = outputs[:, : self.box_size], outputs[:, self.box_size :]
            self._log_std = None if log_std is None else log_std[..., : self.box_size]
            self.choices = MultiCategorical(self._logits, spaces.mask_counts, mask)

    def mode(self) -> list[tf.Tensor]:
        """The leaves of the action that is shipped."""
        boxes = tf.tanh(self._mean) if self.box_size else None
        return action_leaves(self.spaces, boxes, self.choices and self.choices.mode())

    def draw(self, normal: tf.Tensor | None, uniform: tf.Tensor | None) -> Draw:
        """From `normal [B, A]` and `uniform [B, n]` noise. Where one is `None`, the mode."""
        boxes = log_prob = chosen = None
        if self.choices:
            chosen = self.choices.mode() if uniform is None else self.choices.sample(uniform)
        if self.box_size:
            best, noise = (
                tf.tanh(self._mean),
                tf.zeros_like(self._mean) if normal is None else normal,
            )
            if self._log_std is not None:
                boxes, log_prob = squashed_sample(self._mean, self._log_std, noise)
            else:
                jitter = Gaussian(best, tf.math.log(self._noise_std + 1e-12))
                boxes = tf.clip_by_value(jitter.sample(noise), -1.0, 1.0)
                log_prob = jitter.log_prob(boxes)
            # The same number without noise, but an export then needs no deviation.
            boxes = best if normal is None else boxes
        return Draw(boxes, log_prob, chosen)

    def act(
        self, normal: tf.Tensor | None, uniform: tf.Tensor | None, epsilon: tf.Tensor | None
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        """An action's leaves and its log-probability `[B]`. With chance `epsilon [B]` it is random.

        `uniform [B, 1 + A + n]` holds the coin, and then the noise of the Boxes and the choices.
        """
        end, choices = 1 + self.box_size, self.choices
        for_choices = None if uniform is None or not choices else uniform[:, end:]
        boxes, log_prob, chosen = self.draw(normal, for_choices)
        if epsilon is not None and uniform is not None:
            is_random = uniform[:, :1] < epsilon[:, None]
            if self.box_size:
                boxes = tf.where(is_random, 2 * uniform[:, 1:end] - 1, boxes)
                log_prob = tf.where(is_random[:, 0], -self.box_size * math.log(2), log_prob)
            if choices:
                logits = tf.where(is_random, 0.0, self._logits)
                choices = MultiCategorical(logits, self.spaces.mask_counts, self._mask)
                chosen = choices.sample(for_choices)
        if choices:
            log_prob = choices.log_prob(chosen) + (0.0 if log_prob is None else log_prob)
        return action_leaves(self.spaces, boxes, chosen), log_prob
