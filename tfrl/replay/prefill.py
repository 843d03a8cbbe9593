"""A replay whose minibatches also hold logged steps. Ball et al. 2023, arXiv:2302.02948."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.ops.control import fold
from tfrl.programs.compiled import Knobs
from tfrl.replay.buffer import Transitions
from tfrl.replay.ring import narrowed, stored_type
from tfrl.replay.sources import Minibatches, ReplaySource
from tfrl.spaces.batch import Batch
from tfrl.spaces.layout import map_structure


class PrefilledSource(ReplaySource):
    """Draws `prefill_share` of each minibatch from `logged [rows]`, and the rest from the replay.

    The log is no part of a checkpoint. Its steps are drawn uniformly, and have one-step targets.
    """

    def __init__(self, config: Any, logged: Batch) -> None:
        super().__init__(config)
        limit = config.clip_rewards or np.inf
        columns = {
            "observation": logged.observation,
            "action": logged.action,
            "reward": logged.reward.clip(-limit, limit),
            "discount": logged.extras["discount"],
            "next_observation": logged.next_observation,
            "action_mask": logged.action_mask,
            "next_action_mask": logged.next_action_mask,
        }
        self._columns = map_structure(_variable, columns)
        self._rows = len(logged.reward)
        continues = ~(logged.terminated | logged.truncated)
        self.largest_return = _largest_running_sum(columns["reward"], config.gamma * continues)
        self._share = max(1, round(config.prefill_share * config.batch_size))

    def minibatches(self, batch: Batch, knobs: Knobs) -> Minibatches:
        due = super().minibatches(batch, knobs)

        def draw(seed: tf.Tensor) -> Transitions:
            sample = due.draw(seed)
            rows = tf.random.stateless_uniform(
                [self._share], fold(seed, 1), 0, self._rows, tf.int32
            )

            def mix(own: tf.Tensor, column: tf.Variable) -> tf.Tensor:
                logged = tf.cast(narrowed(tf.gather(column, rows)), own.dtype)
                return tf.concat([logged, own[self._share :]], 0)

            mixed = {
                name: map_structure(mix, getattr(sample, name), column)
                for name, column in self._columns.items()
                if getattr(sample, name) is not None
            }
            weight = tf.concat([tf.ones([self._share]), sample.weight[self._share :]], 0)
            return sample._replace(**mixed, weight=weight)

        return Minibatches(due.count, draw)

    def report_errors(self, sample: Transitions, error: tf.Tensor) -> None:
        own = slice(self._share, None)
        super().report_errors(sample._replace(index=sample.index[own]), error[own])


def _largest_running_sum(reward: np.ndarray, decay: np.ndarray) -> float:
    largest = running = 0.0
    for step_reward, step_decay in zip(reward.tolist(), decay.tolist(), strict=True):
        running += step_reward
        largest, running = max(largest, abs(running)), running * step_decay
    return largest


def _variable(array: np.ndarray) -> tf.Variable:
    """A constant would be copied into the compiled program, and into its cache."""
    dtype = tf.float32 if array.dtype.kind == "f" else stored_type(array.dtype)
    return tf.Variable(array.astype(dtype.as_numpy_dtype), trainable=False)
