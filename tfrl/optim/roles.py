"""Which of an actor-critic's weights serve the policy, and which the critic alone."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfrl.models.actor_critic import ActorCriticModel
from tfrl.models.heads import Policy
from tfrl.programs.tracing import dependencies


def policy_weights(model: ActorCriticModel) -> list[keras.Variable]:
    """The trainable weights that the action's distribution depends on."""
    return _behind(model, lambda policy, value: policy.log_prob(policy.mode()))


def critic_weights(model: ActorCriticModel) -> list[keras.Variable]:
    """The trainable weights that the critic depends on, and the policy does not."""
    in_policy = set(map(id, policy_weights(model)))
    return [w for w in _behind(model, lambda policy, value: value) if id(w) not in in_policy]


def _behind(
    model: ActorCriticModel, output: Callable[[Policy, tf.Tensor], tf.Tensor]
) -> list[keras.Variable]:
    layout = model.spaces.observation_layout

    def outputs() -> Any:
        state = tf.zeros([1, model.state_size]) if model.state_size else None
        return output(*model.policy_and_critic(layout.unflatten(layout.zeros(1)), None, state)[:2])

    return dependencies(outputs, model.trainable_variables)[0]
