"""Return and advantage estimators over time-major rollouts `[T, ...]`.

All take the same two descriptions of a step's end, which keep termination and truncation apart:

* `discount_t`: gamma, or 0 where the step terminated. It weighs the next state's value.
* `continues_t`: 1 where step t+1 belongs to the same episode, else 0. It cuts the trace.

`value_tp1` is the value of the step's own next observation, never of the reset that follows it.
The last step of a rollout always bootstraps.
"""

import tensorflow as tf

from tfrl.ops.shapes import shapes


@shapes("term_t, decay_t: [T, ...]")
def discounted_backward(term_t: tf.Tensor, decay_t: tf.Tensor) -> tf.Tensor:
    """Solves `x_t = term_t + decay_t * x_{t+1}` with `x_T = 0`; all `[T, ...]`.

    Doubling the reach of every step at once needs log2(T) vector operations and no loop.
    """
    length = term_t.shape[0]
    if length is None:
        return tf.scan(
            lambda later, step: step[0] + step[1] * later,
            (term_t, decay_t),
            tf.zeros_like(term_t[0]),
            reverse=True,
        )
    reach = 1
    while reach < length:
        term_t = term_t + decay_t * _ahead(term_t, reach)
        decay_t = decay_t * _ahead(decay_t, reach)
        reach *= 2
    return term_t


@shapes(
    "reward_t, value_t, value_tp1, continues_t: [T, ...]", "discount_t, lambda_: [T, ...] or []"
)
def generalized_advantages(
    reward_t: tf.Tensor,
    value_t: tf.Tensor,
    value_tp1: tf.Tensor,
    discount_t: tf.Tensor,
    continues_t: tf.Tensor,
    lambda_: float,
) -> tf.Tensor:
    """GAE: `A_t = delta_t + gamma lambda A_{t+1}`, `delta_t = r_t + gamma V_{t+1} - V_t`.

    Schulman et al. 2016, arXiv:1506.02438, equation 16.

    Args:
        reward_t: `[T, ...]`, as are the next four.
        value_t: V of each step's observation.
        value_tp1: V of its own next observation.
        discount_t: Gamma, or 0 where the step terminated.
        continues_t: 1 where the next step belongs to the same episode, else 0.
        lambda_: 0 gives one-step errors, and 1 whole returns less V.

    Returns:
        The advantages `[T, ...]`.

    Examples:
        >>> one, zero = tf.ones(3), tf.zeros(3)
        >>> generalized_advantages(one, zero, zero, one, one, 0.5).numpy().tolist()
        [1.75, 1.5, 1.0]
    """
    delta_t = reward_t + discount_t * value_tp1 - value_t
    return discounted_backward(delta_t, lambda_ * discount_t * continues_t)


@shapes("reward_t, value_tp1, continues_t: [T, ...]", "discount_t: [T, ...] or []")
def n_step_returns(
    reward_t: tf.Tensor, value_tp1: tf.Tensor, discount_t: tf.Tensor, continues_t: tf.Tensor
) -> tf.Tensor:
    """`G_t = r_t + gamma G_{t+1}`, bootstrapped where the episode or the rollout is cut off.

    Mnih et al. 2016, arXiv:1602.01783, algorithms S2 and S3.

    Args:
        reward_t: `[T, ...]`, as are the others.
        value_tp1: As for `generalized_advantages`.
        discount_t: The same.
        continues_t: The same.

    Returns:
        The returns `[T, ...]`.

    Examples:
        >>> one = tf.ones(3)
        >>> n_step_returns(one, 10 * one, one, one).numpy().tolist()
        [13.0, 12.0, 11.0]
    """
    continues_t = tf.concat([continues_t[:-1], tf.zeros_like(continues_t[-1:])], 0)
    bootstrap_t = discount_t * (1 - continues_t) * value_tp1
    return discounted_backward(reward_t + bootstrap_t, discount_t * continues_t)


@shapes("reward_t, value_tp1, continues_t: [T, ...]", "discount_t, lambda_: [T, ...] or []")
def lambda_returns(
    reward_t: tf.Tensor,
    value_tp1: tf.Tensor,
    discount_t: tf.Tensor,
    continues_t: tf.Tensor,
    lambda_: float,
) -> tf.Tensor:
    """`G_t = r_t + gamma ((1 - lambda) V_{t+1} + lambda G_{t+1})`.

    With `V = max_a Q` this is the Q(lambda) of Peng and Williams 1996, Machine Learning 22.
    """
    return n_step_returns(reward_t, value_tp1, discount_t, lambda_ * continues_t)


@shapes(
    "reward_t, q_t, value_tp1, ratio_t, continues_t: [T, ...]",
    "discount_t, lambda_: [T, ...] or []",
)
def retrace_targets(
    reward_t: tf.Tensor,
    q_t: tf.Tensor,
    value_tp1: tf.Tensor,
    ratio_t: tf.Tensor,
    discount_t: tf.Tensor,
    continues_t: tf.Tensor,
    lambda_: float,
) -> tf.Tensor:
    """Retrace: `Q'_t = r_t + gamma (V_{t+1} + c_{t+1} (Q'_{t+1} - Q_{t+1}))`.

    Here `c = lambda min(1, ratio)`. Munos et al. 2016, arXiv:1606.02647.

    Args:
        reward_t: `[T, ...]`, as are the next five.
        q_t: Q of the action taken.
        value_tp1: The expectation of Q under pi, at the step's own next observation.
        ratio_t: `pi(a|s) / mu(a|s)`, where mu chose the action.
        discount_t: As for `generalized_advantages`.
        continues_t: The same.
        lambda_: The decay of the trace.

    Returns:
        The targets `[T, ...]`.

    Examples:
        >>> one, zero = tf.ones(2), tf.zeros(2)
        >>> retrace_targets(one, zero, zero, one / 2, one, one, 1.0).numpy().tolist()
        [1.5, 1.0]
    """
    trace_tp1 = _ahead(lambda_ * tf.minimum(ratio_t, 1.0), 1)
    delta_t = reward_t + discount_t * value_tp1 - q_t
    return q_t + discounted_backward(delta_t, discount_t * continues_t * trace_tp1)


@shapes(
    "reward_t, value_t, value_tp1, ratio_t, continues_t: [T, ...]",
    "discount_t, lambda_: [T, ...] or []",
    "rho_clip, trace_clip: []",
)
def vtrace(
    reward_t: tf.Tensor,
    value_t: tf.Tensor,
    value_tp1: tf.Tensor,
    ratio_t: tf.Tensor,
    discount_t: tf.Tensor,
    continues_t: tf.Tensor,
    lambda_: float,
    rho_clip: float,
    trace_clip: float,
) -> tuple[tf.Tensor, tf.Tensor]:
    """V-trace value targets and policy-gradient advantages.

    `v_t = V_t + rho_t delta_t + gamma c_t (v_{t+1} - V_{t+1})` with `rho = min(rho_clip, ratio)`
    and `c = lambda min(trace_clip, ratio)`; the advantage is `rho_t (r_t + gamma v_{t+1} - V_t)`.
    Espeholt et al. 2018, arXiv:1802.01561, section 4.

    Args:
        reward_t: `[T, ...]`, as are the next five.
        value_t: As for `generalized_advantages`.
        value_tp1: The same.
        ratio_t: `pi(a|s) / mu(a|s)`, where mu chose the action.
        discount_t: As for `generalized_advantages`.
        continues_t: The same.
        lambda_: The decay of the trace.
        rho_clip: Where the ratios of the errors are truncated.
        trace_clip: Where those of the trace are.

    Returns:
        The targets and the advantages, each `[T, ...]`.

    Examples:
        >>> one, zero = tf.ones(2), tf.zeros(2)
        >>> vtrace(one, zero, zero, one / 2, one, one, 1.0, 1.0, 1.0)[0].numpy().tolist()
        [0.75, 0.5]
    """
    rho_t = tf.minimum(ratio_t, rho_clip)
    trace_t = lambda_ * tf.minimum(ratio_t, trace_clip)
    delta_t = reward_t + discount_t * value_tp1 - value_t
    correction_t = discounted_backward(rho_t * delta_t, discount_t * continues_t * trace_t)
    advantage_t = rho_t * (delta_t + discount_t * continues_t * _ahead(correction_t, 1))
    return value_t + correction_t, advantage_t


def _ahead(x_t: tf.Tensor, steps: int) -> tf.Tensor:
    """`x_{t+steps}`, and zero beyond the end."""
    return tf.concat([x_t[steps:], tf.zeros_like(x_t[:steps])], 0)
