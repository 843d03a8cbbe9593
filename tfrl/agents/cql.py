"""Conservative Q-learning for discrete actions."""

import math

import tensorflow as tf

from tfrl.agents.dqn import DQN
from tfrl.configs.offline import CQLConfig
from tfrl.ops.distributions import apply_mask, select
from tfrl.replay.buffer import Transitions

# The relative penalty's unit of Q, as a share of the spread of the log's returns.
_UNIT = 0.04


class CQL(DQN):
    """DQN's loss plus `penalty (logsumexp_a Q(s, a) - Q(s, a_logged))`, over the allowed actions.

    It lowers the values of actions that the log does not hold, which no target ever corrects.
    Kumar et al. 2020, arXiv:2006.04779, equation 4.

    Unlike there, by default Q is measured against the spread of the log's returns, and the weight
    is `relative_penalty sqrt(horizon)`: wrong values add up along an episode.

    Examples:
        >>> run = tfrl.train("cql", data="log.csv", updates=100)
    """

    config_class = CQLConfig
    config: CQLConfig

    @property
    def penalty_weight(self) -> float:
        config, returns = self.config, self.source.returns
        if config.penalty is not None:
            return config.penalty
        if returns and self._is_relative:
            return config.relative_penalty * math.sqrt(returns.horizon)
        return self.fixed_penalty

    @property
    def fixed_penalty(self) -> float:
        """The default weight in reward units."""
        return 0.25

    @property
    def loss_kind(self) -> str:
        # The Huber loss would take rare large rewards for outliers.
        return self.config.loss or ("mse" if self._is_relative else "huber")

    @property
    def _is_relative(self) -> bool:
        config = self.config
        is_fixed = config.in_reward_units or self.counts_typical_rewards
        return self.source.is_fixed and config.penalty is None and not is_fixed

    def penalty(self, quantiles: tf.Tensor, sample: Transitions) -> tf.Tensor | float:
        if not self.penalty_weight:
            return 0.0
        unit = self._unit()
        q = tf.reduce_mean(quantiles, -1) / unit
        soft_maximum = tf.reduce_logsumexp(apply_mask(q, sample.action_mask), -1)
        # The TD loss is a square, so this is the penalty on a network that learned in that unit.
        return self.penalty_weight * unit**2 * (soft_maximum - select(q, sample.action))

    def _unit(self) -> tf.Tensor | float:
        """The unit in which the penalty measures Q, in those of the network."""
        if self.config.normalize_rewards or self.counts_typical_rewards:
            return 1.0
        returns = self.source.returns
        in_rewards = _UNIT * returns.spread if returns and self._is_relative else 1.0
        return in_rewards / tf.convert_to_tensor(self.model.value_scale)
