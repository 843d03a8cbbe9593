"""Models that predict each action's reward, and explore by how close the actions are."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.models.base import Decision, Tensors
from tfrl.models.parametric import ParametricQNetwork
from tfrl.models.q import QModel, QNetwork
from tfrl.ops.distributions import apply_mask, argmax
from tfrl.spaces.description import Spaces


def inverse_gap_weights(q: tf.Tensor, mask: tf.Tensor | None, greed: Any) -> tf.Tensor:
    """The chance of each action of `q [B, n]`: `1 / (K + greed (max q - q))` for K allowed ones.

    The best action gets the rest. Foster and Rakhlin 2020, arXiv:2002.04926, algorithm 1.
    """
    allowed, masked = _allowed(q, mask), apply_mask(q, mask)
    gap = (tf.reduce_max(masked, -1, keepdims=True) - masked) * allowed
    is_best = tf.one_hot(argmax(masked), tf.shape(q)[-1])
    others = allowed * (1 - is_best) / (tf.reduce_sum(allowed, -1, keepdims=True) + greed * gap)
    return others + is_best * (1 - tf.reduce_sum(others, -1, keepdims=True))


class BanditModel(QModel):
    """Subclass this and write `call(observation)`, returning rewards as `[B, self.num_actions]`.

    To score candidates, extend `ParametricQModel` too, and write its `score`. Sampled actions
    follow inverse gap weighting with the weight `greed`, which an agent raises as it learns.

    Args:
        spaces: `env.spaces`.
        **kwargs: As for `keras.Model`.

    Examples:
        >>> class Linear(tfrl.BanditModel):
        ...     def __init__(self, spaces):
        ...         super().__init__(spaces)
        ...         self.reward = keras.layers.Dense(self.num_actions)
        ...
        ...     def call(self, observation):
        ...         return self.reward(observation)
        >>> agent = tfrl.Bandit(tfrl.make_env("CartPole-v1").spaces, model=Linear)
    """

    def __init__(self, spaces: Spaces, **kwargs: Any) -> None:
        super().__init__(spaces, **kwargs)
        self.greed = self._add_scalar("greed", "zeros")
        # A weight, so that a run that starts from this one goes on at its greed.
        self.rewards_seen = self._add_scalar("rewards_seen", "zeros")

    def probabilities(self, q: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        """The chance of each action `[B, n]`, from `q_values`."""
        # LiteRT would fold a product with the first greed, 0, into a batch of one.
        return inverse_gap_weights(q, mask, tf.maximum(self.greed, 1e-20))

    def decide(self, observation: Any, inputs: Tensors, deterministic: bool) -> Decision:
        return self._decide_among(self.q_values(observation), inputs, deterministic)

    def predict_probabilities(
        self, obs: Any, *, action_mask: Any = None, state: Any = None
    ) -> np.ndarray:
        """The chance that `step` samples each action: `[batch, n]`, or `[n]` for one."""
        return self._predict(self._probabilities_of, obs, action_mask)

    def _probabilities_of(self, observation: Any, inputs: Tensors) -> tf.Tensor:
        return self.probabilities(self.q_values(observation), inputs.get("action_mask"))

    def _decide_among(self, q: tf.Tensor, inputs: Tensors, deterministic: bool) -> Decision:
        mask = inputs.get("action_mask")
        masked = apply_mask(q, mask)
        value = tf.reduce_max(masked, -1)
        if deterministic:
            return Decision([argmax(masked)], value, tf.zeros_like(value))
        chances = self.probabilities(q, mask)
        if "epsilon" in inputs:
            allowed, epsilon = _allowed(q, mask), inputs["epsilon"][:, None]
            chances += epsilon * (allowed / tf.reduce_sum(allowed, -1, keepdims=True) - chances)
        # Each action waits an exponential time at the rate of its chance, and the first one wins.
        waits = 1e-20 - tf.math.log(inputs["uniform"][:, 1:])
        action = argmax(chances / waits)
        chosen = tf.reduce_sum(chances * tf.one_hot(action, tf.shape(q)[-1]), -1)
        return Decision([action], value, tf.math.log(chosen))

    def _choose(
        self,
        deterministic: bool,
        state: Tensors,
        offered: tf.Tensor,
        mask: tf.Tensor,
        noise: tf.Tensor,
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """How a model of candidates decides among any number of them."""
        q = self.scores(state, offered) / self.value_scale
        decision = self._decide_among(q, {"action_mask": mask, "uniform": noise}, deterministic)
        return decision.action[0], decision.value * self.value_scale, decision.log_prob


@keras.saving.register_keras_serializable(package="tfrl")
class BanditNetwork(BanditModel, QNetwork):
    """The stock model for fixed actions."""


@keras.saving.register_keras_serializable(package="tfrl")
class CandidateBanditNetwork(BanditModel, ParametricQNetwork):
    """The stock model for an observation with `candidates`."""


def _allowed(q: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    return tf.ones_like(q) if mask is None else tf.cast(mask, tf.float32)
