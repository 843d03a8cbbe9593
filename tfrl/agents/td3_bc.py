"""TD3 with behaviour cloning, for logs of continuous actions."""

import tensorflow as tf

from tfrl.agents.td3 import TD3
from tfrl.configs.offline import TD3BCConfig
from tfrl.replay.samples import Transitions


class TD3BC(TD3):
    """The policy minimises `(pi(s) - a)^2 - q_weight Q(s, pi(s)) / mean|Q|`.

    Fujimoto and Gu 2021, arXiv:2106.06860.

    Examples:
        >>> run = tfrl.train("td3_bc", data="torques.csv", updates=10_000)  # doctest: +SKIP
    """

    config_class = TD3BCConfig
    config: TD3BCConfig

    def actor_loss(self, sample: Transitions, action: tf.Tensor, q: tf.Tensor) -> tf.Tensor:
        size = tf.stop_gradient(tf.reduce_mean(tf.abs(q))) + 1e-6
        cloning = tf.reduce_mean(tf.square(action - self.flat_action(sample)))
        return cloning - self.config.q_weight * tf.reduce_mean(q) / size
