"""What DDPG, TD3, SAC and CrossQ share: a squashed policy, and critics of state and action."""

import functools
from typing import Any, TypeVar

import tensorflow as tf

from tfrl.agents.common.critics import CriticsAgent
from tfrl.agents.off_policy import OffPolicyAgent
from tfrl.configs.algorithms import CriticsConfig
from tfrl.errors import UsageError
from tfrl.models.continuous import ContinuousModel, ContinuousNetwork
from tfrl.models.torsos import UserTorso
from tfrl.ops.control import Metrics
from tfrl.programs.compiled import Knobs
from tfrl.replay.samples import Transitions
from tfrl.spaces.actions import require_bounds, require_only_boxes

ConfigT = TypeVar("ConfigT", bound=CriticsConfig)


class ContinuousControlAgent(CriticsAgent[ConfigT, ContinuousModel]):
    model_class = ContinuousModel
    stochastic = False
    has_target = True

    def check_spaces(self) -> None:
        if not self.stochastic:
            require_only_boxes(self.spaces, type(self).__name__)
        require_bounds(self.spaces, type(self).__name__)
        super().check_spaces()

    def default_model(self, torso: UserTorso | None) -> ContinuousModel:
        options = self.torso_options(torso) | self.memory_options()
        critics = self.config.critics
        return ContinuousNetwork(
            self.spaces, critics=critics, stochastic=self.stochastic, **options
        )

    def configure_model(self) -> None:
        layout = self.spaces.observation_layout
        _, log_std = self.model.mean_and_log_std(layout.unflatten(layout.zeros(1)))
        if (log_std is not None) != self.stochastic:
            expected = "(mean, log_std)" if self.stochastic else "the action alone"
            raise UsageError(f"For {type(self).__name__}, the model's call must return {expected}.")

    def setup(self, num_envs: int) -> None:
        OffPolicyAgent.setup(self, num_envs)
        layout = self.spaces.observation_layout
        observation = layout.unflatten(layout.zeros(1))
        action = tf.zeros([1, self.model.encoded_action_size])
        critic = self.setup_optimizers(functools.partial(self.model.q_values, observation, action))
        if self.has_target:
            self.target = self.make_target(critic if self.stochastic else None)
        self.limits.make_q_critics(
            self, self._first_output, action, self.model.critic_values, has_target=self.has_target
        )

    def flat_action(self, sample: Transitions) -> tf.Tensor:
        return self.model.encode_action(sample.action)

    def critic_step(
        self, sample: Transitions, next_value: tf.Tensor, knobs: Knobs
    ) -> tuple[Metrics, tf.Tensor]:
        """Moves every critic towards `reward + discount * next_value`."""
        with tf.GradientTape() as tape:
            outputs = self.model.critic_outputs(sample.observation, self.flat_action(sample), True)
        return self.descend_td_error(
            tape, outputs, self.model.critic_values, sample, next_value, knobs
        )

    def _first_output(self, *arguments: Any, **memory: tf.Tensor) -> tf.Tensor:
        """A cost needs no second critic: its multiplier makes up for one that is too hopeful."""
        return self.model.each_output(*arguments, **memory)[0]
