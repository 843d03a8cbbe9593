"""What the Q-learners share: epsilon, and for most a target network and its bootstrap."""

from typing import Any, TypeVar

import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.configs.agent import EpsilonGreedyConfig, QLearningConfig
from tfrl.configs.schedules import scheduled
from tfrl.models.action_parts import best_choices, chosen_values
from tfrl.models.q import QModel, QNetwork
from tfrl.models.recurrent_q import RecurrentQNetwork
from tfrl.models.torsos import UserTorso
from tfrl.programs.compiled import Knobs

EpsilonConfigT = TypeVar("EpsilonConfigT", bound=EpsilonGreedyConfig)
ConfigT = TypeVar("ConfigT", bound=QLearningConfig)


class EpsilonGreedyAgent(Agent[EpsilonConfigT, QModel]):
    model_class = QModel

    def check_spaces(self) -> None:
        self.spaces.require_discrete(type(self).__name__)

    def default_model(self, torso: UserTorso | None) -> QModel:
        quantiles = getattr(self.config, "quantiles", None)
        options = self.torso_options(torso) | self.memory_options()
        network = RecurrentQNetwork if "recurrent" in options else QNetwork
        return network(self.spaces, dueling=self.config.dueling, quantiles=quantiles, **options)

    def configure_model(self) -> None:
        self.model.epsilon.assign(self.config.final_epsilon)

    def setup(self, num_envs: int) -> None:
        self.optimizer = self.make_optimizer(self.model.trainable_variables, "the Q loss")

    def epsilon(self, steps: int) -> float:
        config = self.config
        if (
            own := self.optimization.rates.on_host("epsilon", self.progress(steps), steps)
        ) is not None:
            return own
        progress = self.progress(steps) / config.epsilon_fraction
        return scheduled(config.epsilon_schedule, config.epsilon, config.final_epsilon, progress)

    def schedules(self, before: int, after: int) -> dict[str, float]:
        return super().schedules(before, after) | {"epsilon": self.epsilon(before)}


class QLearningAgent(EpsilonGreedyAgent[ConfigT]):
    def setup(self, num_envs: int) -> None:
        super().setup(num_envs)
        self.target = self.make_target()

    def schedules(self, before: int, after: int) -> dict[str, float]:
        every = self.config.target_update_every
        is_due = after // every > before // every
        return super().schedules(before, after) | {"_copy_target": float(is_due)}

    def copy_target_if_due(self, knobs: Knobs) -> None:
        if self.config.tau is None:
            self.target.follow(knobs["_copy_target"])

    def descend(self, tape: tf.GradientTape, loss: tf.Tensor, knobs: Knobs) -> tf.Tensor:
        """A gradient step, which a soft target follows; returns the gradient's norm."""
        norm = self.optimizer.minimize(tape, loss, knobs)
        if self.config.tau is not None:
            self.target.follow(self.config.tau)
        return norm

    def target_quantiles(self, observation: Any) -> tf.Tensor:
        """`[B, n, K]`."""
        with self.target.active():
            return self.model.quantiles(observation)

    def bootstrap(
        self, observation: Any, mask: tf.Tensor | None, quantiles: tf.Tensor | None = None
    ) -> tf.Tensor:
        """The `target_quantiles` `[B, K]` of the best allowed action."""
        if quantiles is None:
            quantiles = self.target_quantiles(observation)
        return chosen_values(self.spaces, quantiles, self.best_next(observation, mask, quantiles))

    def best_next(
        self, observation: Any, mask: tf.Tensor | None, quantiles: tf.Tensor
    ) -> tf.Tensor:
        """The choices `[B, D]` to bootstrap from, given the `target_quantiles`.

        With `double`, the online network picks them. Van Hasselt et al. 2016, arXiv:1509.06461.
        """
        q = (
            self.model.q_values(observation)
            if self.config.double
            else tf.reduce_mean(quantiles, -1)
        )
        return best_choices(self.spaces, q, mask)
