"""Reward clipping and scaling, the last transform of every agent."""

from typing import Any

import tensorflow as tf

from tfrl.ops.control import Metrics
from tfrl.ops.moments import merge_moments
from tfrl.ops.returns import discounted_backward
from tfrl.replay.ring import zeros_variable
from tfrl.spaces.batch import Batch
from tfrl.transforms.base import Transform

# A trained critic's units count for so many steps, or the first batch would overturn them.
_TRAINED_STEPS = 10_000.0


class RewardScaling(Transform):
    """Clips rewards to `clip_rewards`, and divides them by the model's `value_scale`.

    With `normalize_rewards`, that scale follows the deviation of the running discounted sum of
    rewards. Engstrom et al. 2020, arXiv:2005.12729, appendix A.2. Rare rewards have a tiny
    deviation, so `max_scaled_return` bounds the largest such sum too. Lee et al. 2025,
    arXiv:2502.15280. From a log, the agent sets the scale once.
    """

    def setup(self, agent: Any) -> None:
        config, self._scale = agent.config, agent.model.value_scale
        self._config, self._max_return = config, getattr(config, "max_scaled_return", None)
        self._state: dict[str, tf.Variable] = {}
        if not config.normalize_rewards or agent.source.is_fixed:
            return
        self._state["running_return"] = zeros_variable([agent.num_envs], tf.float32)
        first = {"mean": 0.0, "variance": 0.0, "count": 0.0}
        if agent.model.has_learned and (scale := float(self._scale.numpy())) != 1:
            first |= {"variance": (scale * config.return_spread) ** 2, "count": _TRAINED_STEPS}
        first |= {"largest_return": agent.source.largest_return} if self._max_return else {}
        self._state |= {name: tf.Variable(x, trainable=False) for name, x in first.items()}
        agent.track(self._state, name="reward_scaler")

    def observe(self, batch: Batch) -> None:
        if not self._state:
            return
        # Where episodes take turns in a column, one sum runs through their pieces.
        goes_on = (
            batch.continues if batch.interrupted is None else batch.continues | batch.interrupted
        )
        running, continues = self._state["running_return"], tf.cast(goes_on, tf.float32)
        rewards = tf.concat([running[None], self._clipped(batch.reward)], 0)
        decay = tf.concat([tf.ones([2, continues.shape[1]]), continues[:-1]], 0)
        sums = discounted_backward(rewards[::-1], self._config.gamma * decay[::-1])[::-1][1:]
        running.assign(sums[-1] * continues[-1])

        sums, weight = tf.reshape(sums, [-1]), tf.reshape(tf.cast(batch.valid, tf.float32), [-1])
        moments = [self._state[name] for name in ("mean", "variance", "count")]
        merged = merge_moments(moments[0], moments[1], moments[2], sums, weight)
        for moment, value in zip(moments, merged, strict=True):
            moment.assign(value)
        # While all returns are alike their deviation says nothing, and dividing by it explodes.
        deviation = tf.maximum(tf.sqrt(merged[1]), 0.1 * tf.abs(merged[0]))
        if self._max_return:
            largest = self._state["largest_return"]
            seen = largest.assign(tf.maximum(largest, tf.reduce_max(tf.abs(sums) * weight)))
            deviation = tf.maximum(deviation, seen / self._max_return)
        self._scale.assign(tf.where(deviation > 0, deviation / self._config.return_spread, 1.0))

    def apply(self, batch: Batch, seed: tf.Tensor) -> tuple[Batch, Metrics]:
        return batch.replace(reward=self._clipped(batch.reward) / self._scale), {}

    def _clipped(self, reward: tf.Tensor) -> tf.Tensor:
        limit = self._config.clip_rewards
        return reward if limit is None else tf.clip_by_value(reward, -limit, limit)
