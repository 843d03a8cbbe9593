"""Turns decoder states into the transitions that a Q critic learns from."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.ops.distributions import apply_mask, argmax
from tfrl.text.teacher_forcing import before_end, pick
from tfrl.text.tokens import SpecialTokens

# states [n, size] -> Q values [n, vocabulary]
Critic = Callable[[tf.Tensor], tf.Tensor]


class TokenTransitions(NamedTuple):
    """One row for each decoded token, ordered by input, then sample, then time.

    Where `done`, `next_state` is zero, `next_action` is the pad token and `next_mask` is all false.
    """

    state: Any
    action: Any
    next_state: Any
    next_action: Any
    reward: Any
    q_target: Any
    done: Any
    next_mask: Any


def make_transitions(
    features: Any,
    tokens: Any,
    rewards: Any,
    *,
    special: SpecialTokens | None = None,
    max_length: int | None = None,
    position_feature: bool = False,
    mask: Any = None,
    critic: Critic | None = None,
    target_critic: Critic | None = None,
    gamma: float = 1.0,
    true_q: Any = None,
) -> TokenTransitions:
    """Builds all transitions in one compiled call.

    The stop token or the length limit ends a sequence, and what follows is dropped. The limit is
    a true end, with no bootstrap: the output is scored as it stands.

    Args:
        features: `[batch, k, time, hidden]`; `features[..., t, :]` chose `tokens[..., t]`.
        tokens: `[batch, k, time]`.
        rewards: `[batch, k, time]`.
        special: The ids of pad, start and stop, if not 0, 1 and 2.
        max_length: The length limit; the size of the time axis if none.
        position_feature: Appends t / max_length to each state.
        mask: Allowed tokens, `[batch, k, time, vocabulary]`. Without it `next_mask` is `None`.
        critic: Gives `q_target` `[n]` by `double_q_target`, with `target_critic`.
        target_critic: By default, `critic` itself.
        gamma: The discount of those targets.
        true_q: `[batch, k, time, vocabulary]`, which gives `q_target` `[n, vocabulary]`. With
            neither this nor a critic, `q_target` is `None`.

    Returns:
        A row for each decoded token: `state`, `action`, `next_state`, `next_action`, `reward`,
            `q_target`, `done` and `next_mask`.

    Examples:
        >>> features, tokens = np.zeros((1, 1, 3, 8), np.float32), np.array([[[4, 2, 0]]])
        >>> len(sequence.make_transitions(features, tokens, np.ones((1, 1, 3))).action)
        2
    """
    features, rewards = tf.cast(features, tf.float32), tf.cast(rewards, tf.float32)
    tokens = tf.cast(tokens, tf.int32)
    mask = None if mask is None else tf.cast(mask, tf.bool)
    true_q = None if true_q is None else tf.cast(true_q, tf.float32)
    if tokens.shape.rank != 3:
        raise UsageError(f"tokens must have shape [batch, k, time], got {tokens.shape}.")
    per_token = {"features": features, "mask": mask, "true_q": true_q, "rewards": rewards}
    for name, value in per_token.items():
        expected = tokens.shape if name == "rewards" else tokens.shape.concatenate([None])
        if value is not None and not expected.is_compatible_with(value.shape):
            raise UsageError(f"{name} must have shape {expected}, got {value.shape}.")
    if true_q is not None and critic is not None:
        raise UsageError("Q targets come from critic or from true_q; give one of them.")
    if target_critic is not None and critic is None:
        raise UsageError("target_critic needs critic, which picks the next token.")
    if max_length is not None and max_length < 1:
        raise UsageError(f"max_length must be at least 1, got {max_length}.")
    special = special or SpecialTokens()
    limit = tf.shape(tokens)[2] if max_length is None else max_length
    stop, pad, limit = (tf.cast(x, tf.int32) for x in (special.stop, special.pad, limit))
    arrays = (features, tokens, rewards, mask, true_q)
    critics = (critic, critic if target_critic is None else target_critic)
    return _build(*arrays, stop, pad, limit, tf.cast(gamma, tf.float32), position_feature, *critics)


@tf.function(reduce_retracing=True)
def _build(
    features: tf.Tensor,
    tokens: tf.Tensor,
    rewards: tf.Tensor,
    mask: tf.Tensor | None,
    true_q: tf.Tensor | None,
    stop: tf.Tensor,
    pad: tf.Tensor,
    limit: tf.Tensor,
    gamma: tf.Tensor,
    position_feature: bool,
    critic: Critic | None,
    target_critic: Critic,
) -> TokenTransitions:
    length = tf.shape(tokens)[2]
    valid = before_end(tokens, stop) & (tf.range(length) < limit)
    now = tf.cast(tf.where(tf.reshape(valid, [-1]))[:, 0], tf.int32)

    def rows(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
        flat = tf.reshape(values, tf.concat([[-1], tf.shape(values)[3:]], 0))
        return tf.gather(tf.ensure_shape(flat, [None, *values.shape[3:]]), indices)

    action, reward = rows(tokens, now), rows(rewards, now)
    done = (action == stop) | (now % length + 1 == tf.minimum(length, limit))
    # Staying put at the end keeps what lies past it, even NaN, out of the result.
    following = tf.where(done, now, now + 1)
    if position_feature:
        features = with_position(features, limit)
    next_state = rows(features, following) * tf.cast(~done, tf.float32)[:, None]
    next_action = tf.where(done, pad, rows(tokens, following))
    next_mask = None if mask is None else rows(mask, following) & ~done[:, None]
    q_target = None if true_q is None else rows(true_q, now)
    if critic is not None:
        q_target = double_q_target(
            reward, done, critic(next_state), target_critic(next_state), next_mask, gamma
        )
    state = rows(features, now)
    return TokenTransitions(
        state, action, next_state, next_action, reward, q_target, done, next_mask
    )


def with_position(features: tf.Tensor, max_length: int | tf.Tensor) -> tf.Tensor:
    """Appends t / max_length to `features` `[..., time, hidden]`."""
    steps = tf.cast(tf.range(tf.shape(features)[-2]), tf.float32)
    position = steps[:, None] / tf.cast(max_length, tf.float32)
    return tf.concat([features, tf.zeros_like(features[..., :1]) + position], -1)


def double_q_target(
    reward_t: tf.Tensor,
    done_t: tf.Tensor,
    q_tp1: tf.Tensor,
    target_q_tp1: tf.Tensor,
    mask_tp1: tf.Tensor | None,
    gamma: float | tf.Tensor,
) -> tf.Tensor:
    """r + gamma Q_target(s', argmax_a Q(s', a)) over allowed a, or r at the end.

    van Hasselt et al. 2016, "Deep Reinforcement Learning with Double Q-learning".
    """
    value_tp1 = pick(target_q_tp1, argmax(apply_mask(q_tp1, mask_tp1)))
    return tf.stop_gradient(reward_t + gamma * tf.where(done_t, 0.0, value_tp1))
