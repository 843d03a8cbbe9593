"""Proximal policy optimisation."""

import functools
from typing import Any

import tensorflow as tf

from tfrl.agents.common.cost_advantages import CostAdvantages
from tfrl.agents.common.epochs import run_epoch
from tfrl.agents.on_policy import OnPolicyAgent
from tfrl.configs.algorithms import PPOConfig
from tfrl.configs.schedules import scheduled
from tfrl.ops import losses
from tfrl.ops.control import Metrics, fold, repeat
from tfrl.programs.compiled import Knobs
from tfrl.spaces.batch import Batch

_KL_MARGIN = 1.5


class PPO(OnPolicyAgent[PPOConfig]):
    """Epochs of minibatch steps on `-min(r A, clip(r, 1 - eps, 1 + eps) A)` and the critic's loss.

    `r = pi(a|s) / pi_old(a|s)`, and A is GAE. Schulman et al. 2017, arXiv:1707.06347. With
    `cost_limits`, A also holds each cost's advantage, as in Stooke et al. 2020, arXiv:2007.03964.

    Examples:
        >>> agent = tfrl.PPO(tfrl.make_env("CartPole-v1").spaces, clip_range=0.1, recurrent="gru")
    """

    config_class = PPOConfig

    def derived_settings(self) -> dict[str, Any]:
        # At a constant rate, a policy with memory collapses now and then, and one with limits
        # swings around them.
        falls = self.model.state_size or self.config.cost_limits
        schedule = {"learning_rate_schedule": "linear" if falls else "constant"}
        return super().derived_settings() | schedule

    def schedules(self, before: int, after: int) -> dict[str, float]:
        config = self.config
        clip = scheduled(config.clip_range_schedule, config.clip_range, 0.0, self.progress(before))
        return {"clip_range": clip} | super().schedules(before, after)

    def setup(self, num_envs: int) -> None:
        # By name, because GAIL also extends TRPO.
        OnPolicyAgent.setup(self, num_envs)
        self._cost_advantages.setup()

    @functools.cached_property
    def _cost_advantages(self) -> CostAdvantages:
        return CostAdvantages(self)

    def update(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        config = self.config
        old = self.evaluate(batch)
        first_advantage = self.advantages(batch, old)
        cost_extras = self._cost_advantages.estimate(batch)
        batch = batch.replace(extras=batch.extras | cost_extras)
        until = None if config.target_kl is None else "_stopped"

        def epoch(number: tf.Tensor) -> Metrics:
            value, advantage = old.value, first_advantage
            if config.recompute_advantages:
                now = self.evaluate(batch)
                value, advantage = now.value, self.advantages(batch, now)
            extras = {"advantage": advantage, "target": value + advantage, "old_value": old.value}
            whole = batch.replace(extras=batch.extras | extras)
            step = functools.partial(self._gradient_step, knobs=knobs)
            return run_epoch(self, step, whole, fold(seed, number), until=until)

        weight = tf.cast(batch.valid, tf.float32)
        critic = self.critic_metrics(old.value, old.value + first_advantage, weight)
        return repeat(epoch, config.epochs, until=until) | critic

    def _gradient_step(self, batch: Batch, weight: tf.Tensor, knobs: Knobs) -> Metrics:
        config, clip = self.config, knobs["clip_range"]
        advantage = self._cost_advantages.blend(batch.extras["advantage"], batch)
        target = batch.extras["target"]
        if config.normalize_advantages:
            advantage = losses.standardize(advantage, weight)
        with tf.GradientTape() as tape:
            now = self.evaluate(batch)
            log_ratio = (now.log_prob - batch.log_prob) * weight
            ratio = tf.exp(log_ratio)
            if config.value_clip_range is None:
                value_loss = tf.square(now.value - target)
            else:
                value_loss = losses.clipped_value_loss(
                    now.value, batch.extras["old_value"], target, config.value_clip_range
                )
            policy_loss = losses.clipped_surrogate_loss(ratio, advantage, clip)
            metrics = self.joint_loss(policy_loss, value_loss, now.entropy, weight)
        metrics["kl"] = losses.weighted_mean(losses.approximate_kl(log_ratio), weight)
        clipped = tf.cast(tf.abs(ratio - 1) > clip, tf.float32)
        metrics["clip_fraction"] = losses.weighted_mean(clipped, weight)
        if config.target_kl is not None:
            metrics["_stopped"] = metrics["kl"] > _KL_MARGIN * config.target_kl
        skip = metrics.get("_stopped", False)
        metrics["grad_norm"] = self.optimizer.minimize(tape, metrics["loss"], knobs, skip)
        return metrics | self._cost_advantages.fit(batch, weight, skip)
