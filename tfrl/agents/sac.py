"""Soft actor-critic."""

from typing import Any

import tensorflow as tf

from tfrl.agents.continuous_control import SoftControlAgent
from tfrl.agents.discrete_sac import DiscreteSAC
from tfrl.configs.algorithms import SACConfig
from tfrl.ops.control import Metrics
from tfrl.programs.compiled import Knobs
from tfrl.replay.buffer import Transitions


class SAC(SoftControlAgent[SACConfig]):
    """Critics learn `r + gamma (min_i Q'_i(s', a') - alpha log pi(a'|s'))` for `a' ~ pi`.

    The policy descends `alpha log pi(a|s) - min_i Q_i(s, a)`, and the temperature alpha moves so
    that the entropy meets its target. Haarnoja et al. 2018, arXiv:1812.05905, algorithm 1.
    For `Discrete` actions, calling this class gives a `DiscreteSAC`.

    Examples:
        >>> agent = tfrl.SAC(tfrl.make_env("Pendulum-v1").spaces, train_every=8, gradient_steps=8)
    """

    config_class = SACConfig

    def __new__(cls, spaces: Any = None, *args: Any, **kwargs: Any) -> Any:
        if cls is SAC and getattr(spaces, "is_discrete", False):
            return DiscreteSAC(spaces, *args, **kwargs)
        return super().__new__(cls)

    def learn(
        self, sample: Transitions, knobs: Knobs, seed: tf.Tensor
    ) -> tuple[Metrics, tf.Tensor]:
        temperature = self.temperature()
        shape = [2, sample.reward.shape[0], self.spaces.action_size]
        noise = tf.random.stateless_normal(shape, seed)

        next_action, next_log_prob = self.sample_action(sample.next_observation, noise[0])
        with self.target.active():
            next_q = tf.reduce_min(self.model.q_values(sample.next_observation, next_action), 0)
        metrics, error = self.critic_step(sample, next_q - temperature * next_log_prob, knobs)
        self.target.follow(self.config.tau)

        actor = self.actor_step(sample.observation, noise[1], temperature, knobs)
        return metrics | actor | {"temperature": temperature}, error
