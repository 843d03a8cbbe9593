"""Soft actor-critic."""

from typing import Any

import tensorflow as tf

from tfrl.agents.common.discrete_soft_control import DiscreteSoftAgent
from tfrl.agents.common.soft_control import SoftControlAgent
from tfrl.configs.algorithms import SACConfig
from tfrl.configs.sizes import LARGE
from tfrl.models.actor_critic import ActorCriticModel
from tfrl.models.base import Model
from tfrl.models.torsos import UserTorso
from tfrl.ops.control import Metrics
from tfrl.programs.compiled import Knobs
from tfrl.replay.samples import Transitions


class SAC(SoftControlAgent[SACConfig], DiscreteSoftAgent):  # type: ignore[misc]
    """Critics learn `r + gamma (min_i Q'_i(s', a') - alpha log pi(a'|s'))` for `a' ~ pi`.

    The policy descends `alpha log pi(a|s) - min_i Q_i(s, a)`, and the temperature alpha moves so
    that the entropy meets its target. Haarnoja et al. 2018, arXiv:1812.05905, algorithm 1.
    For `Discrete` actions, sums over them take the place of samples; see `DiscreteSoftAgent`.
    For other actions with choices, see `choice_objective`.

    Examples:
        >>> agent = tfrl.SAC(tfrl.make_env("Pendulum-v1").spaces, train_every=8, gradient_steps=8)
    """

    config_class = SACConfig

    def open_defaults(self, size: str) -> dict[str, Any]:
        defaults, config = super().open_defaults(size), self.config
        own: dict[str, Any] = {}
        if self.spaces.is_discrete and size != LARGE:
            # The critics are Q-networks, and need what DQN's need.
            own |= {"n_step": 5, "layer_norm": True}
            own |= {"gradient_steps": 1 + config.train_every * 3 // 8}
        if config.teacher and (rate := defaults.get("learning_rate")):
            # A policy that outruns its young critics loses what it was taught.
            own |= {"learning_rate": rate / 3, "critic_learning_rate": rate}
        return defaults | {name: x for name, x in own.items() if getattr(config, name) is None}

    def required_model(self) -> type[Model]:
        return ActorCriticModel if self.spaces.is_discrete else self.model_class

    def default_model(self, torso: UserTorso | None) -> Any:
        return self._base().default_model(self, torso)

    def configure_model(self) -> None:
        self._base().configure_model(self)

    def setup(self, num_envs: int) -> None:
        self._base().setup(self, num_envs)

    def learn(
        self, sample: Transitions, knobs: Knobs, seed: tf.Tensor
    ) -> tuple[Metrics, tf.Tensor]:
        if self.spaces.is_discrete:
            return DiscreteSoftAgent.learn(self, sample, knobs, seed)
        temperature = self.temperature()
        shape = [2, sample.reward.shape[0], self.model.action_size]
        noise = tf.random.stateless_normal(shape, seed)

        following = self.sample_action(sample.next_observation, noise[0], sample.next_action_mask)
        with self.target.active():
            next_q = tf.reduce_min(
                self.model.q_values(sample.next_observation, following.action), 0
            )
        metrics, error = self.critic_step(sample, next_q + following.bonus(temperature), knobs)
        metrics |= self.limits.learn(sample, self.flat_action(sample), following.action)
        self.target.follow(self.config.tau)
        self.limits.follow(self.config.tau)

        actor = self.actor_step(
            sample.observation, noise[1], temperature, knobs, sample.action_mask
        )
        return metrics | actor | self.temperature_metrics(temperature), error

    def _base(self) -> Any:
        """The base that knows this kind of action."""
        return DiscreteSoftAgent if self.spaces.is_discrete else SoftControlAgent
