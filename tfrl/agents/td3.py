"""Deterministic policy gradients: TD3, and DDPG as its special case."""

import dataclasses

import tensorflow as tf

from tfrl.agents.common.continuous_control import ContinuousControlAgent
from tfrl.configs.algorithms import DDPGConfig, TD3Config
from tfrl.models.inputs import NoiseSpec
from tfrl.ops.control import Metrics
from tfrl.programs.compiled import Knobs
from tfrl.replay.samples import Transitions


class TD3(ContinuousControlAgent[TD3Config]):
    """Critics learn `r + gamma min_i Q'_i(s', pi'(s') + noise)`; the policy ascends `Q_1`.

    The policy and the targets move once in `policy_delay` critic steps.
    Fujimoto et al. 2018, arXiv:1802.09477, algorithm 1.

    Examples:
        >>> agent = tfrl.TD3(tfrl.make_env("Pendulum-v1").spaces, noise_std=0.2)
    """

    config_class = TD3Config

    def configure_model(self) -> None:
        super().configure_model()
        self.model.noise_std.assign(self.config.noise_std)

    @property
    def noise(self) -> NoiseSpec:
        carry = 1 - self.config.ou_theta if self.config.noise == "ou" else 0.0
        return dataclasses.replace(self.model.noise, carry=carry)

    def setup(self, num_envs: int) -> None:
        super().setup(num_envs)
        self._actor_metrics = tf.Variable([0.0, 0.0], trainable=False)
        self.track({"loss_and_norm": self._actor_metrics}, name="actor_metrics")

    def learn(
        self, sample: Transitions, knobs: Knobs, seed: tf.Tensor
    ) -> tuple[Metrics, tf.Tensor]:
        config = self.config
        if tf.is_tensor(config.noise_std):  # It follows a schedule.
            self.model.noise_std.assign(config.noise_std)
        turn = tf.cast(self.critic_optimizer.iterations, tf.int64) % config.policy_delay
        with self.target.active():
            action = tf.tanh(self.model.mean_and_log_std(sample.next_observation)[0])
            if tf.is_tensor(config.target_noise_std) or config.target_noise_std:
                noise = tf.random.stateless_normal(action.shape, seed) * config.target_noise_std
                noise = tf.clip_by_value(noise, -config.target_noise_clip, config.target_noise_clip)
                action = tf.clip_by_value(action + noise, -1.0, 1.0)
            next_value = tf.reduce_min(self.model.q_values(sample.next_observation, action), 0)
        metrics, error = self.critic_step(sample, next_value, knobs)
        metrics |= self.limits.learn(sample, self.flat_action(sample), action)
        if config.policy_delay == 1:
            self._actor_step(sample, knobs)
        else:
            tf.cond(turn == 0, lambda: self._actor_step(sample, knobs), lambda: None)
        loss, norm = tf.unstack(self._actor_metrics)
        return metrics | {"actor_loss": loss, "actor_grad_norm": norm}, error

    def actor_loss(self, sample: Transitions, action: tf.Tensor, q: tf.Tensor) -> tf.Tensor:
        """The loss of the policy's `action [B, A]`, which the first critic values at `q [B]`."""
        return -tf.reduce_mean(q)

    def _actor_step(self, sample: Transitions, knobs: Knobs) -> None:
        with tf.GradientTape() as tape:
            action = tf.tanh(self.model.mean_and_log_std(sample.observation)[0])
            q = self.model.critic_values.mean(self._first_output(sample.observation, action))
            q = self.limits.penalized(q, sample.observation, action)
            loss = self.actor_loss(sample, action, q)
        self._actor_metrics.assign([loss, self.actor_optimizer.minimize(tape, loss, knobs)])
        self.target.follow(self.config.tau)
        self.limits.follow(self.config.tau)


class DDPG(TD3):
    """TD3 with one critic, no delay and no target noise. Lillicrap et al., arXiv:1509.02971.

    Examples:
        >>> agent = tfrl.DDPG(tfrl.make_env("Pendulum-v1").spaces, noise="ou")
    """

    config_class = DDPGConfig
