"""What is drawn from a replay or a log, and the n-step transitions that it comes to."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tfrl.spaces.batch import Batch
from tfrl.spaces.layout import map_structure


class Transitions(NamedTuple):
    """B samples. The target of each is `reward + discount * value(next_observation)`.

    `reward` sums up to `n_step` discounted rewards; `discount` is gamma to the power of their
    number, or 0 after termination; `weight` is the importance weight; `index` is for priorities.
    `info` is that of the first step. `next_target` is the target network's output at the next
    observation, if the agent has computed it already.
    """

    observation: Any
    action: Any
    reward: tf.Tensor
    discount: tf.Tensor
    next_observation: Any
    action_mask: tf.Tensor | None
    next_action_mask: tf.Tensor | None
    weight: tf.Tensor
    index: tf.Tensor
    info: Mapping[str, tf.Tensor] = {}
    next_target: tf.Tensor | None = None


class Windows(NamedTuple):
    """B runs of up to n consecutive steps of an episode.

    Attributes:
        steps: `[n, B]`. Rows past a run's end are not `valid`, and repeat its last step.
        discount: `[n, B]`, of the value after each step.
        weight: `[B]` importance weights.
        index: `[B]`, for priorities.
    """

    steps: Batch
    discount: tf.Tensor
    weight: tf.Tensor
    index: tf.Tensor

    def transitions(self) -> Transitions:
        """Each run as one transition, from its first observation to its last."""
        steps = self.steps
        each = tf.where(steps.terminated, 0.0, self.discount)
        reward, discount = steps.reward[0], each[0]
        for t in range(1, steps.reward.shape[0]):
            reward += tf.where(steps.valid[t], discount * steps.reward[t], 0.0)
            discount = tf.where(steps.valid[t], discount * each[t], discount)
        first = (steps.observation, steps.action, steps.action_mask, steps.info)
        observation, action, mask, info = map_structure(lambda part: part[0], first)
        last = (steps.next_observation, steps.next_action_mask)
        next_observation, next_mask = map_structure(lambda part: part[-1], last)
        weight = tf.where(steps.valid[0], self.weight, 0.0)
        return Transitions(
            observation,
            action,
            reward,
            discount,
            next_observation,
            mask,
            next_mask,
            weight,
            self.index,
            info,
        )
