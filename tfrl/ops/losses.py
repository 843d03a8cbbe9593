"""Losses, one value for each sample unless stated, and the weighted statistics that reduce them."""

import tensorflow as tf

from tfrl.ops.distributions import select
from tfrl.ops.shapes import shapes


@shapes("weight: [...]", "values: [...] or []")
def weighted_mean(values: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """The mean over the samples that count.

    Args:
        values: Of any shape.
        weight: Of the same shape: 1 for a sample that counts, else 0.

    Returns:
        A scalar; zero if none counts.

    Examples:
        >>> float(weighted_mean(tf.constant([1.0, 3.0, 99.0]), tf.constant([1.0, 1.0, 0.0])))
        2.0
    """
    return tf.reduce_sum(values * weight) / tf.maximum(tf.reduce_sum(weight), 1.0)


@shapes("values, weight: [...]")
def weighted_variance(values: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """The variance over the samples whose `weight` is 1."""
    return weighted_mean(tf.square(values - weighted_mean(values, weight)), weight)


@shapes("values, weight: [...]")
def standardize(values: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """Zero mean and unit variance. A lone sample is kept, since centring would erase it.

    Args:
        values: Of any shape.
        weight: Of the same shape: 1 for a sample that counts, else 0.

    Returns:
        The values, less their mean and over their deviation.

    Examples:
        >>> np.round(standardize(tf.constant([1.0, 3.0]), tf.ones(2)), 3).tolist()
        [-1.0, 1.0]
    """
    deviation = tf.sqrt(weighted_variance(values, weight)) + 1e-8
    standardized = (values - weighted_mean(values, weight)) / deviation
    return tf.where(tf.reduce_sum(weight) > 1, standardized, values)


@shapes("prediction, target, weight: [...]")
def explained_variance(prediction: tf.Tensor, target: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """`1 - Var[target - prediction] / Var[target]`, and 0 for a constant target."""
    variance = weighted_variance(target, weight)
    unexplained = weighted_variance(target - prediction, weight)
    return tf.math.divide_no_nan(variance - unexplained, variance)


@shapes("log_prob: [...]", "advantage: [...] broadcast")
def policy_gradient_loss(log_prob: tf.Tensor, advantage: tf.Tensor) -> tf.Tensor:
    """`-A log pi(a|s)`, with A held constant. Williams 1992."""
    return -log_prob * tf.stop_gradient(advantage)


@shapes("ratio, advantage: [...]", "clip: [] or [...]")
def clipped_surrogate_loss(ratio: tf.Tensor, advantage: tf.Tensor, clip: tf.Tensor) -> tf.Tensor:
    """`-min(r A, clip(r, 1 - eps, 1 + eps) A)`. Schulman et al. 2017, arXiv:1707.06347, eq. 7.

    Args:
        ratio: r, the new policy's probability of each action over the old one's.
        advantage: A, of the same shape.
        clip: eps.

    Returns:
        Each sample's loss.

    Examples:
        >>> float(clipped_surrogate_loss(tf.constant(2.0), tf.constant(1.0), tf.constant(0.25)))
        -1.25
    """
    return -tf.minimum(ratio * advantage, tf.clip_by_value(ratio, 1 - clip, 1 + clip) * advantage)


@shapes("value, old_value, target: [...]", "clip: []")
def clipped_value_loss(
    value: tf.Tensor, old_value: tf.Tensor, target: tf.Tensor, clip: float
) -> tf.Tensor:
    """The larger squared error of the value, and of the value kept within `clip` of the old one."""
    clipped = old_value + tf.clip_by_value(value - old_value, -clip, clip)
    return tf.maximum(tf.square(value - target), tf.square(clipped - target))


def approximate_kl(log_ratio: tf.Tensor) -> tf.Tensor:
    """`r - 1 - log r`: an unbiased, non-negative estimate of KL(old || new) from old samples."""
    return tf.math.expm1(log_ratio) - log_ratio


@shapes("delta: []")
def huber(error: tf.Tensor, delta: float = 1.0) -> tf.Tensor:
    """`e^2 / 2` within `delta` and linear beyond: the gradient is the error clipped to `delta`."""
    inner = tf.minimum(tf.abs(error), delta)
    return inner * (tf.abs(error) - 0.5 * inner)


@shapes("clip: []")
def td_loss(error: tf.Tensor, kind: str, clip: float | None = None) -> tf.Tensor:
    """The loss of temporal-difference errors.

    Args:
        error: Of any shape.
        kind: "mse", which is `e^2`, or "huber".
        clip: The gradient sees the error clipped to this.

    Returns:
        Each error's loss.

    Examples:
        >>> float(td_loss(tf.constant(3.0), "huber"))
        2.5
    """
    if kind == "huber":
        return huber(error, min(1.0, clip or 1.0))
    return tf.square(error) if clip is None else 2 * huber(error, clip)


@shapes("quantiles: [B, K]", "targets: [B, M]", "delta: []")
def quantile_loss(quantiles: tf.Tensor, targets: tf.Tensor, delta: float = 1.0) -> tf.Tensor:
    """`sum_i mean_j |tau_i - 1[u_ij < 0]| huber(u_ij) / delta` with `u_ij = target_j - theta_i`.

    `quantiles [B, K]` sit at `tau_i = (i + 1/2) / K`; `targets [B, M]`; returns `[B]`.
    Dabney et al. 2018, arXiv:1710.10044, equation 10.
    """
    count = quantiles.shape[-1]
    tau = (tf.range(count, dtype=tf.float32)[:, None] + 0.5) / count
    error = targets[:, None, :] - quantiles[:, :, None]
    asymmetry = tf.abs(tau - tf.cast(error < 0, tf.float32))
    return tf.reduce_sum(tf.reduce_mean(asymmetry * huber(error, delta) / delta, -1), -1)


@shapes("probs, behaviour, q: [B, n]", "action, q_target: [B]", "clip: []")
def acer_coefficients(
    probs: tf.Tensor,
    behaviour: tf.Tensor,
    action: tf.Tensor,
    q: tf.Tensor,
    q_target: tf.Tensor,
    clip: float,
) -> tuple[tf.Tensor, tf.Tensor]:
    """What multiplies each `grad log pi(a)` in ACER's truncated term and in its bias correction.

    With `rho = pi / mu`, they are `min(c, rho_t) (Q'_t - V)` on the action taken and
    `pi(a) [1 - c / rho(a)]_+ (Q(a) - V)` on every action. Both are `[B, n]`; `q_target` is `[B]`.
    Wang et al. 2017, arXiv:1611.01224, equation 9.
    """
    value = tf.reduce_sum(probs * q, -1)
    ratio = select(probs, action) / tf.maximum(select(behaviour, action), 1e-8)
    taken = tf.one_hot(action, probs.shape[-1])
    truncated = taken * (tf.minimum(ratio, clip) * (q_target - value))[:, None]
    return truncated, tf.maximum(probs - clip * behaviour, 0.0) * (q - value[:, None])
