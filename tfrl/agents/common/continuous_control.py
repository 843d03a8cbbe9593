"""What DDPG, TD3, SAC and CrossQ share: a squashed policy, and critics of state and action."""

import functools
from typing import Any, TypeVar

import tensorflow as tf

from tfrl.agents.common.critics import CriticsAgent, MaxEntropyAgent, SoftConfigT
from tfrl.agents.off_policy import OffPolicyAgent
from tfrl.configs.algorithms import CriticsConfig
from tfrl.errors import UsageError
from tfrl.models.continuous import ContinuousModel, ContinuousNetwork
from tfrl.models.torsos import UserTorso, flat_features
from tfrl.ops.control import Metrics
from tfrl.ops.distributions import squashed_sample
from tfrl.programs.compiled import Knobs
from tfrl.replay.samples import Transitions
from tfrl.spaces.actions import require_bounded_box

ConfigT = TypeVar("ConfigT", bound=CriticsConfig)


class ContinuousControlAgent(CriticsAgent[ConfigT, ContinuousModel]):
    model_class = ContinuousModel
    stochastic = False
    # Without a target network, the stock critics are normalised over the batch.
    has_target = True

    def check_spaces(self) -> None:
        require_bounded_box(self.spaces, type(self).__name__)

    def default_model(self, torso: UserTorso | None) -> ContinuousModel:
        options = self.torso_options(torso)
        options |= {} if self.has_target else {"renormalized": True}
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
        action = tf.zeros([1, self.spaces.action_size])
        critic = self.setup_optimizers(functools.partial(self.model.q_values, observation, action))
        if self.has_target:
            self.target = self.make_target(critic if self.stochastic else None)

    def flat_action(self, sample: Transitions) -> tf.Tensor:
        return flat_features(self.spaces.action_layout.flatten(sample.action))

    def critic_step(
        self, sample: Transitions, next_value: tf.Tensor, knobs: Knobs
    ) -> tuple[Metrics, tf.Tensor]:
        """Moves every critic towards `reward + discount * next_value`."""
        with tf.GradientTape() as tape:
            q = self.model.q_values(sample.observation, self.flat_action(sample), training=True)
        return self.descend_td_error(tape, q, sample, next_value, knobs)


class SoftControlAgent(
    ContinuousControlAgent[SoftConfigT], MaxEntropyAgent[SoftConfigT, ContinuousModel]
):
    """The policy of SAC and CrossQ."""

    stochastic = True
    # The target, where the settings give none.
    _entropy_per_action = -1.0

    def setup(self, num_envs: int) -> None:
        super().setup(num_envs)
        self.setup_temperature()

    def sample_action(self, observation: Any, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """An action `[B, A]` from normal `noise`, and its log-probability `[B]`."""
        return squashed_sample(*self.model.mean_and_log_std(observation), noise)

    def pooled_q(self, q: tf.Tensor) -> tf.Tensor:
        """The value `[B]` to learn from, of every critic's `[critics, B]`."""
        return tf.reduce_min(q, 0)

    def actor_step(
        self, observation: Any, noise: tf.Tensor, temperature: tf.Tensor, knobs: Knobs
    ) -> Metrics:
        """Descends `alpha log pi(a|s) - Q(s, a)`, and then moves alpha."""
        with tf.GradientTape() as tape:
            action, log_prob = self.sample_action(observation, noise)
            q = self.pooled_q(self.model.q_values(observation, action))
            loss = tf.reduce_mean(temperature * log_prob - q)
        norm = self.actor_optimizer.minimize(tape, loss, knobs)
        entropy, wanted = -tf.reduce_mean(log_prob), self.config.target_entropy
        wanted = self._entropy_per_action * self.spaces.action_size if wanted is None else wanted
        self.temperature_step(entropy - wanted, knobs)
        return {"actor_loss": loss, "actor_grad_norm": norm, "entropy": entropy}
