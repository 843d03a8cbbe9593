"""Conservative Q-learning for discrete actions."""

import math
from typing import Any

import tensorflow as tf

from tfrl.agents.dqn import DQN
from tfrl.configs.offline import CQLConfig
from tfrl.ops.distributions import apply_mask, select
from tfrl.replay.samples import Transitions

# The relative penalty's unit of Q, as a share of the spread of the log's returns.
_UNIT = 0.04
# The default relative penalties.
_FROM_A_LOG, _ONLINE = 0.05, 0.25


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

    def check_spaces(self) -> None:
        self.spaces.require_discrete(type(self).__name__)

    def derived_settings(self) -> dict[str, Any]:
        relative = (
            (_FROM_A_LOG if self.source.returns else _ONLINE)
            if self.config.penalty is None
            else None
        )
        return super().derived_settings() | {"relative_penalty": relative}

    def penalty_and_unit(self) -> tuple[Any, tf.Tensor | float]:
        """The penalty's weight, and the unit in which it measures Q, in those of the network."""
        config, returns, scale = self.config, self.source.returns, self.model.value_scale
        if config.relative_penalty is None:
            return config.penalty, 1 / tf.convert_to_tensor(scale)
        if returns is None:
            return config.relative_penalty, 1.0
        unit = _UNIT * returns.spread / tf.convert_to_tensor(scale)
        return config.relative_penalty * math.sqrt(returns.horizon), unit

    def penalty(self, quantiles: tf.Tensor, sample: Transitions) -> tf.Tensor | float:
        weight, unit = self.penalty_and_unit()
        if not tf.is_tensor(weight) and not weight:
            return 0.0
        q = tf.reduce_mean(quantiles, -1) / unit
        soft_maximum = tf.reduce_logsumexp(apply_mask(q, sample.action_mask), -1)
        # The TD loss is a square, so this is the penalty on a network that learned in that unit.
        return weight * unit**2 * (soft_maximum - select(q, sample.action))
