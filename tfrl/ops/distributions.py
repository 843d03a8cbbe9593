"""Action distributions over a batch `[B]`. Sampling takes its noise as an input.

That keeps one definition of a policy for TensorFlow, XLA, LiteRT and ONNX alike. Uniform noise
lies strictly between 0 and 1.
"""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf

from tfrl.ops.shapes import shapes

# Finite, so that probability 0 times its logarithm is 0 rather than NaN.
MASKED = -1e30
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


class Distribution(Protocol):
    """`log_prob`, `entropy` and `kl` return `[B]`, summed over the elements of an action."""

    def sample(self, noise: tf.Tensor) -> tf.Tensor: ...
    def mode(self) -> tf.Tensor: ...
    def log_prob(self, action: tf.Tensor) -> tf.Tensor: ...
    def entropy(self) -> tf.Tensor: ...
    def kl(self, other: "Distribution") -> tf.Tensor: ...


@shapes("scores: [...]", "mask: [...] broadcast")
def apply_mask(scores: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    """Makes the scores of forbidden actions lose every comparison."""
    return scores if mask is None else tf.where(mask, scores, MASKED)


@shapes("scores: [..., n]")
def argmax(scores: tf.Tensor) -> tf.Tensor:
    return tf.argmax(scores, axis=-1, output_type=tf.int32)


@shapes("values: [..., n]", "index: [...] broadcast")
def select(values: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """`values [..., n]` at `index [...]`. Its gradient is dense, unlike that of a gather."""
    chosen = tf.equal(index[..., None], tf.range(values.shape[-1]))
    return tf.reduce_sum(tf.where(chosen, values, 0.0), -1)


class Categorical:
    """One choice among n from `logits [B, n]`, or D choices from `logits [B, D, n]`."""

    @shapes("logits: [B, ..., n]", "mask: [B, ..., n] broadcast")
    def __init__(self, logits: tf.Tensor, mask: tf.Tensor | None = None) -> None:
        self.logits = apply_mask(logits, mask)
        self.log_probs = tf.nn.log_softmax(self.logits)

    @property
    def probs(self) -> tf.Tensor:
        return tf.exp(self.log_probs)

    @property
    def flat_probs(self) -> tf.Tensor:
        """The probabilities laid out as the mask is."""
        return self.probs

    @shapes("self.logits, noise: [...]")
    def sample(self, noise: tf.Tensor) -> tf.Tensor:
        """The Gumbel-max trick, from uniform noise shaped like the logits."""
        return argmax(self.logits + _gumbel(noise))

    def mode(self) -> tf.Tensor:
        return argmax(self.logits)

    @shapes("self.logits: [..., n]", "action: [...]")
    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        return _per_sample(select(self.log_probs, action))

    def entropy(self) -> tf.Tensor:
        return -_per_sample(self.probs * self.log_probs)

    def largest_entropy(self) -> tf.Tensor:
        """That of the uniform choice among the allowed values."""
        allowed = tf.reduce_sum(tf.cast(self.logits > MASKED, tf.float32), -1)
        return _per_sample(tf.math.log(allowed))

    @shapes("self.logits, other.logits: [...]")
    def kl(self, other: Distribution) -> tf.Tensor:
        """KL(self || other)."""
        assert isinstance(other, Categorical)
        return _per_sample(self.probs * (self.log_probs - other.log_probs))


@shapes("scores, mask: [B, n]", "counts: [D]")
def by_choice(scores: tf.Tensor, counts: Sequence[int], mask: tf.Tensor | None) -> tf.Tensor:
    """Flat `scores [B, sum(counts)]` as `[B, D, max(counts)]`. Padding counts as forbidden."""
    scores = apply_mask(scores, mask)
    if len(set(counts)) == 1:
        return tf.reshape(scores, [-1, len(counts), counts[0]])
    sizes, offsets = np.asarray(counts)[:, None], np.arange(max(counts))
    columns = (np.cumsum(counts)[:, None] - sizes + offsets % sizes).astype(np.int32)
    return apply_mask(tf.gather(scores, columns, axis=1), tf.constant((offsets < sizes)[None]))


class MultiCategorical(Categorical):
    """D independent choices with `counts[d]` values each, from flat `logits [B, sum(counts)]`."""

    @shapes("logits, mask: [B, n]", "counts: [D]")
    def __init__(
        self, logits: tf.Tensor, counts: Sequence[int], mask: tf.Tensor | None = None
    ) -> None:
        self._counts = list(counts)
        super().__init__(by_choice(logits, counts, mask))

    @property
    def flat_probs(self) -> tf.Tensor:
        in_use = np.arange(max(self._counts)) < np.asarray(self._counts)[:, None]
        return tf.gather(tf.reshape(self.probs, [-1, in_use.size]), np.flatnonzero(in_use), axis=1)

    @shapes("noise: [B, n]")
    def sample(self, noise: tf.Tensor) -> tf.Tensor:
        return argmax(self.logits + by_choice(_gumbel(noise), self._counts, None))


class Bernoulli(MultiCategorical):
    """D switches, each on with probability `sigmoid(logits [B, D])`.

    The mask `[B, 2 D]` and the noise have an entry for off and one for on, switch by switch.
    """

    @shapes("logits: [B, D]")
    def __init__(self, logits: tf.Tensor, mask: tf.Tensor | None = None) -> None:
        size = logits.shape[-1]
        pairs = tf.reshape(tf.stack([tf.zeros_like(logits), logits], -1), [-1, 2 * size])
        super().__init__(pairs, [2] * size, mask)


class Gaussian:
    """Independent normals with `mean [B, D]` and `log_std` `[D]` or `[B, D]`."""

    @shapes("mean: [B, D]", "log_std: [B, D] or [D] or [] broadcast")
    def __init__(self, mean: tf.Tensor, log_std: tf.Tensor) -> None:
        self.mean = mean
        self.log_std = log_std

    @shapes("self.mean, noise: [B, D]")
    def sample(self, noise: tf.Tensor) -> tf.Tensor:
        return self.mean + tf.exp(self.log_std) * noise

    def mode(self) -> tf.Tensor:
        return self.mean

    @shapes("self.mean, action: [B, D]")
    def log_prob(self, action: tf.Tensor) -> tf.Tensor:
        z = (action - self.mean) * tf.exp(-self.log_std)
        return _per_sample(-0.5 * z * z - self.log_std - _LOG_SQRT_2PI)

    def entropy(self) -> tf.Tensor:
        return _per_sample(tf.zeros_like(self.mean) + self.log_std + 0.5 + _LOG_SQRT_2PI)

    @shapes("self.mean, other.mean: [B, D]")
    def kl(self, other: Distribution) -> tf.Tensor:
        """KL(self || other)."""
        assert isinstance(other, Gaussian)
        log_ratio = self.log_std - other.log_std
        shift = (self.mean - other.mean) * tf.exp(-other.log_std)
        return _per_sample(0.5 * (tf.exp(2 * log_ratio) + shift * shift - 1) - log_ratio)


class StateDependentGaussian(Gaussian):
    """`a = mean + f(s) (sigma * E)`: while the noise matrix E is held, exploration is smooth.

    `features [B, F]`, `log_sigma [F, D]`, noise `[B, F * D]`. Each action is marginally normal
    with variance `f^2 sigma^2`. Raffin, Kober and Stulp 2021, arXiv:2005.05719.
    """

    @shapes("mean: [B, D]", "features: [B, F]", "log_sigma: [F, D]")
    def __init__(self, mean: tf.Tensor, features: tf.Tensor, log_sigma: tf.Tensor) -> None:
        self._features = features
        self._sigma = tf.exp(log_sigma)
        variance = tf.matmul(features * features, self._sigma * self._sigma)
        super().__init__(mean, 0.5 * tf.math.log(variance + 1e-6))

    @shapes("self.mean: [B, D]", "noise: [B, n]")
    def sample(self, noise: tf.Tensor) -> tf.Tensor:
        weights = tf.reshape(noise, [-1, *self._sigma.shape]) * self._sigma
        return self.mean + tf.reduce_sum(self._features[:, :, None] * weights, 1)


@shapes("mean, noise: [B, D]", "log_std: [B, D] or [D] or [] broadcast")
def squashed_sample(
    mean: tf.Tensor, log_std: tf.Tensor, noise: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """`a = tanh(u)` for normal `u [B, D]`, and `log N(u) - sum log(1 - tanh(u)^2)` as `[B]`.

    The correction is written `2 (log 2 - |u| - log(1 + exp(-2 |u|)))`, which stays finite where
    tanh saturates. Haarnoja et al. 2018, arXiv:1801.01290, appendix C.
    """
    unsquashed = mean + tf.exp(log_std) * noise
    size = tf.abs(unsquashed)
    log_slope = 2 * (math.log(2) - size - tf.math.log(1 + tf.exp(-2 * size)))
    log_normal = -0.5 * noise * noise - log_std - _LOG_SQRT_2PI
    return tf.tanh(unsquashed), _per_sample(log_normal - log_slope)


def _gumbel(uniform: tf.Tensor) -> tf.Tensor:
    return -tf.math.log(-tf.math.log(uniform))


def _per_sample(values: tf.Tensor) -> tf.Tensor:
    axes = list(range(1, len(values.shape)))
    return tf.reduce_sum(values, axes) if axes else values
