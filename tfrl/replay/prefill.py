"""A replay whose minibatches also hold logged steps. Ball et al. 2023, arXiv:2302.02948."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.ops.control import fold
from tfrl.programs.compiled import Knobs
from tfrl.replay.ring import narrowed, stored_type
from tfrl.replay.samples import Windows
from tfrl.replay.sources import Minibatches, ReplaySource
from tfrl.spaces.batch import Batch
from tfrl.spaces.columns import batch_of, columns_of
from tfrl.spaces.description import Spaces
from tfrl.state import Stateful


class PrefilledSource(ReplaySource):
    """Draws `prefill_share` of each minibatch from `logged [rows]`, and the rest from the replay.

    The log is no part of a checkpoint. Its steps are drawn uniformly, and have one-step targets.
    """

    keeps_memory = False

    def __init__(self, logged: Batch) -> None:
        super().__init__()
        self._logged = logged

    def setup(self, config: Any, spaces: Spaces, num_envs: int) -> dict[str, Stateful]:
        logged, limit = self._logged, config.clip_rewards or np.inf
        columns = columns_of(spaces, logged) | {"discount": logged.extras["discount"]}
        self._columns = {name: _variable(column) for name, column in columns.items()}
        self._share = max(1, round(config.prefill_share * config.batch_size))
        self.observations = spaces.observation_layout.by_name(logged.observation)
        decay = config.gamma * ~logged.done
        self.largest_return = _largest_running_sum(logged.reward.clip(-limit, limit), decay)
        return super().setup(config, spaces, num_envs)

    def minibatches(self, batch: Batch, knobs: Knobs) -> Minibatches:
        due, share = super().minibatches(batch, knobs), self._share

        def draw(seed: tf.Tensor) -> Windows:
            own, count = due.draw(seed), len(self._logged.reward)
            rows = tf.random.stateless_uniform([share], fold(seed, 1), 0, count, tf.int32)
            length = own.discount.shape[0]
            columns = columns_of(self._spaces, own.steps) | {"discount": own.discount}
            for name, part in columns.items():
                logged = tf.cast(narrowed(tf.gather(self._columns[name], rows)), part.dtype)
                later = tf.zeros_like(logged) if name == "valid" else logged
                window = tf.stack([logged, *[later] * (length - 1)])
                columns[name] = tf.concat([window, part[:, share:]], 1)
            weight = tf.concat([tf.ones([share]), own.weight[share:]], 0)
            return Windows(batch_of(self._spaces, columns), columns["discount"], weight, own.index)

        return Minibatches(due.count, draw)

    def report_errors(self, index: tf.Tensor, error: tf.Tensor) -> None:
        super().report_errors(index[self._share :], error[self._share :])


def _largest_running_sum(reward: np.ndarray, decay: np.ndarray) -> float:
    largest = running = 0.0
    for step_reward, step_decay in zip(reward.tolist(), decay.tolist(), strict=True):
        running += step_reward
        largest, running = max(largest, abs(running)), running * step_decay
    return largest


def _variable(array: np.ndarray) -> tf.Variable:
    """A constant would be copied into the compiled program, and into its cache."""
    return tf.Variable(array.astype(stored_type(array.dtype).as_numpy_dtype), trainable=False)
