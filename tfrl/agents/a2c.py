"""Advantage actor-critic."""

import tensorflow as tf

from tfrl.agents.on_policy import Evaluation, OnPolicyAgent, discounts
from tfrl.configs.algorithms import A2CConfig
from tfrl.ops import losses, returns
from tfrl.ops.control import Metrics
from tfrl.programs.compiled import Knobs
from tfrl.spaces.batch import Batch


class A2C(OnPolicyAgent[A2CConfig]):
    """One gradient step a batch on `-A log pi + value_coef (G - V)^2 - entropy_coef H`.

    `A = G - V`, where G is the n-step return to the end of the rollout, or GAE's.
    Mnih et al. 2016, arXiv:1602.01783.

    Examples:
        >>> agent = tfrl.A2C(tfrl.make_env("CartPole-v1").spaces, rollout_length=16)
    """

    config_class = A2CConfig

    def update(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        weight = tf.cast(batch.valid, tf.float32)
        with tf.GradientTape() as tape:
            now = self.evaluate(batch)
            with tape.stop_recording():
                target, advantage = self.targets(batch, now)
                if self.config.normalize_advantages:
                    advantage = losses.standardize(advantage, weight)
            policy_loss = losses.policy_gradient_loss(now.log_prob, advantage)
            metrics = self.joint_loss(
                policy_loss, tf.square(now.value - target), now.entropy, weight
            )
        metrics["grad_norm"] = self.optimizer.minimize(tape, metrics["loss"], knobs)
        return metrics | self.critic_metrics(now.value, target, weight)

    def targets(self, batch: Batch, now: Evaluation) -> tuple[tf.Tensor, tf.Tensor]:
        """The critic's targets and the policy's advantages, both `[T, N]`."""
        if self.config.advantage == "gae":
            target = now.value + self.advantages(batch, now)
        else:
            target = returns.n_step_returns(
                batch.reward,
                self.next_values(batch, now),
                *discounts(batch, self.config.gamma),
            )
        return target, target - now.value
