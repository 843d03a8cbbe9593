"""What is drawn from a replay or a log, and the n-step transitions that it comes to."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tfrl.models.history import History
from tfrl.ops.control import merge_leading
from tfrl.spaces.batch import Batch
from tfrl.spaces.layout import map_structure


class Transitions(NamedTuple):
    """B samples. The target of each is `reward + discount * value(next_observation)`.

    `reward` sums up to `n_step` discounted rewards; `discount` is gamma to the power of their
    number, or 0 after termination; `weight` is the importance weight; `index` is for priorities.
    `info` is that of the first step. `next_target` is the target network's output at the next
    observation, if the agent has computed it already. For a model with memory, both observations
    are a `History`.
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

    @property
    def first_steps(self) -> Batch:
        """`[1, B]`, the step at which each transition starts."""
        return self.steps.map(lambda part: part[:1])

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


class Sequences(NamedTuple):
    """N runs of consecutive steps for a model with memory, with L transitions to learn in each.

    Attributes:
        steps: `[T, N]`. Rows past a run's end are not `valid`, and repeat its last step.
        discount: `[T, N]`, of the value after each step.
        weight: `[N]` importance weights.
        index: `[N]`, for priorities.
        rows: `[L, N]`, the row at which each transition starts.
        n_step: The most steps that a transition spans.
    """

    steps: Batch
    discount: tf.Tensor
    weight: tf.Tensor
    index: tf.Tensor
    rows: tf.Tensor
    n_step: int

    @property
    def first_steps(self) -> Batch:
        """`[1, L * N]`, the step at which each transition starts."""
        return self.steps.map(lambda part: _at(part, self.rows[None]))

    def transitions(self) -> Transitions:
        """All `L * N` of them, each with the steps that led to its two observations."""
        wanted = self.rows + tf.range(self.n_step)[:, None, None]
        rows = tf.minimum(wanted, tf.reduce_sum(tf.cast(self.steps.valid, tf.int32), 0) - 1)
        steps = self.steps.map(lambda part: _at(part, rows))
        steps = steps.replace(valid=tf.reshape(rows == wanted, [self.n_step, -1]))
        weight, index = (tf.tile(part, self.rows.shape[:1]) for part in (self.weight, self.index))
        flat = Windows(steps, _at(self.discount, rows), weight, index).transitions()
        return flat._replace(
            observation=History(flat.observation, self.steps, self.rows),
            next_observation=History(flat.next_observation, self.steps, rows[-1], is_next=True),
        )


def _at(part: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """`part [T, N, ...]` at `rows [n, L, N]`, as `[n, L * N, ...]`."""
    width = part.shape[1]
    flat = tf.reshape(rows * width + tf.range(width), [rows.shape[0], -1])
    return tf.gather(merge_leading(part), flat)
