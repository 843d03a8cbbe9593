"""Reward normalisation."""

import keras
import tensorflow as tf

from tfrl.configs.agent import AgentConfig
from tfrl.ops.moments import merge_moments
from tfrl.ops.returns import discounted_backward
from tfrl.replay.ring import zeros_variable
from tfrl.spaces.batch import Batch


class RewardScaler:
    """Keeps `scale` at the deviation of the running discounted sum of rewards.

    Engstrom et al. 2020, arXiv:2005.12729, appendix A.2. Rare rewards have a tiny deviation, so
    `max_scaled_return` bounds the largest such sum too. Lee et al. 2025, arXiv:2502.15280.
    `largest_return` is the largest that is known beforehand, as from a log.
    """

    def __init__(
        self, scale: keras.Variable, config: AgentConfig, num_envs: int, largest_return: float = 0.0
    ) -> None:
        self._scale, self._gamma, self._spread = scale, config.gamma, config.return_spread
        self._max_return = getattr(config, "max_scaled_return", None)
        self._running = zeros_variable([num_envs], tf.float32)
        self._moments = [zeros_variable([], tf.float32) for _ in range(3)]
        moments = dict(zip(("mean", "variance", "count"), self._moments, strict=True))
        self.variables = {"running_return": self._running, **moments}
        if self._max_return:
            self.variables["largest_return"] = zeros_variable([], tf.float32)
            self.variables["largest_return"].assign(largest_return)

    def update(self, batch: Batch) -> None:
        continues = tf.cast(batch.continues, tf.float32)
        rewards = tf.concat([self._running[None], batch.reward], 0)
        decay = self._gamma * tf.concat([tf.ones([2, continues.shape[1]]), continues[:-1]], 0)
        sums = discounted_backward(rewards[::-1], decay[::-1])[::-1][1:]
        self._running.assign(sums[-1] * continues[-1])
        weight = tf.reshape(tf.cast(batch.valid, tf.float32), [-1])
        mean, variance, count = self._moments
        merged = merge_moments(mean, variance, count, tf.reshape(sums, [-1]), weight)
        for moment, value in zip(self._moments, merged, strict=True):
            moment.assign(value)
        # While all returns are alike their deviation says nothing, and dividing by it explodes.
        deviation = tf.maximum(tf.sqrt(merged[1]), 0.1 * tf.abs(merged[0]))
        if self._max_return:
            largest = self.variables["largest_return"]
            seen = tf.reduce_max(tf.abs(tf.reshape(sums, [-1])) * weight)
            deviation = tf.maximum(
                deviation, largest.assign(tf.maximum(largest, seen)) / self._max_return
            )
        self._scale.assign(tf.where(deviation > 0, deviation / self._spread, 1.0))
