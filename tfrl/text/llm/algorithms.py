"""The advantages of GRPO, of REINFORCE and of the actor-critic."""

import functools
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.configs.llm import FinetuneActorCriticConfig, FinetuneReinforceConfig, GRPOConfig
from tfrl.models.weight_names import named_weights
from tfrl.ops.control import Metrics
from tfrl.ops.returns import generalized_advantages
from tfrl.optim.rates import CRITIC_RATE
from tfrl.state import NamedVariables
from tfrl.text.llm.learner import Batch, FinetuneLearner, compiled, mean_of_scored
from tfrl.text.llm.passes import MICRO_BATCH, MicroBatch, per_token

# Rewards are equal if they differ by less than this share of their size, or by less than this.
_RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING = 2 * float(np.finfo(np.float32).eps), 1e-12


class GRPO(FinetuneLearner[GRPOConfig]):
    """A = (R - mean R) / std R among a prompt's completions (Shao et al. 2024, section 4.1.2)."""

    config_class = GRPOConfig

    def advantages(self, batch: Batch) -> tuple[np.ndarray, dict[str, float]]:
        advantages, counts = _centred(batch.rewards)
        if self.config.scale_advantages:
            variance = np.square(advantages).sum(1, keepdims=True) / np.maximum(counts - 1, 1)
            advantages /= np.where(variance > 0, np.sqrt(variance), 1.0)
        return advantages.reshape(-1, 1), {"tied_groups": (~advantages.any(1)).mean()}


class Reinforce(FinetuneLearner[FinetuneReinforceConfig]):
    """A = R - b, with the baselines of `ReinforceTrainer`."""

    config_class = FinetuneReinforceConfig

    @property
    def wants_greedy(self) -> bool:  # type: ignore[override]
        return self.config.baseline == "self_critical"

    def advantages(self, batch: Batch) -> tuple[np.ndarray, dict[str, float]]:
        if batch.greedy_rewards is None:
            centred, counts = _centred(batch.rewards)
            advantages = centred * counts / np.maximum(counts - 1, 1)
        else:
            # The mean of the samples stands in for a greedy completion that has no score.
            advantages = batch.rewards - batch.greedy_rewards[:, None]
            advantages = np.where(np.isnan(advantages), _centred(batch.rewards)[0], advantages)
        return advantages.reshape(-1, 1), mean_of_scored(baseline=batch.rewards - advantages)


class ActorCritic(FinetuneLearner[FinetuneActorCriticConfig]):
    """A is GAE on a critic of the model's last layer, whose loss does not reach the model.

    Unlike that of `ActorCriticTrainer`, the critic gives V(s) and learns from the batch at hand:
    Q values for 50,000 tokens could neither be learned from so few samples nor kept in a replay.
    """

    config_class = FinetuneActorCriticConfig

    def prepare(self) -> None:
        super().prepare()
        self._features = compiled(self._normalized_features, MICRO_BATCH)
        size = self.model.causal_lm.backbone.output.shape[-1]
        dense = functools.partial(keras.layers.Dense, dtype="float32")
        layers = [
            dense(units, "relu", kernel_initializer=keras.initializers.HeUniform(self.seed + index))
            for index, units in enumerate(self.config.critic_hidden)
        ]
        last = dense(1, kernel_initializer="zeros")
        self.critic = keras.Sequential([keras.Input([size], dtype="float32"), *layers, last])
        weights = named_weights(self.critic)
        self.critic_optimizer = self.make_optimizer(weights, CRITIC_RATE, "the critic's loss")
        self.parts["critic"] = NamedVariables.of(weights)
        self.parts["critic_optimizer"] = self.critic_optimizer
        self._fit = tf.function(self._fit_critic, autograph=False, reduce_retracing=True)

    def is_warming_up(self) -> bool:
        return self.updates < self.config.critic_warmup

    def advantages(self, batch: Batch) -> tuple[np.ndarray, dict[str, float]]:
        config, totals = self.config, batch.rewards.reshape(-1, 1)
        mask = batch.completions.mask & ~np.isnan(totals)
        if not mask.any():
            return np.zeros(mask.shape), {}
        features = per_token(self._features, batch.completions, config.micro_batch_tokens)[mask]
        values = np.zeros(mask.shape, np.float32)
        values[mask] = self.critic(features).numpy()[:, 0]
        # A completion is paid at its last token, also where the limit cut it off.
        continues = np.pad(mask[:, 1:], [(0, 0), (0, 1)])
        rewards = (mask & ~continues) * np.nan_to_num(totals)
        by_time = rewards, values, np.roll(values, -1, 1), config.gamma * continues, continues
        arrays = (tf.constant(x.T, tf.float32) for x in by_time)
        advantages = generalized_advantages(*arrays, config.gae_lambda).numpy().T  # type: ignore[call-arg]
        returns = (advantages + values)[mask]
        for _ in range(config.gradient_steps):
            metrics = self._checked_metrics(self._fit(features, returns, self._knobs()))
        return advantages, metrics

    def _normalized_features(self, batch: MicroBatch) -> tf.Tensor:
        """With a mean square of 1. Some of GPT-2's features are in the hundreds."""
        features = tf.cast(self.model.features(batch.texts, batch.places), tf.float32)
        return features * tf.math.rsqrt(tf.reduce_mean(features**2, 1, keepdims=True) + 1e-6)

    def _fit_critic(self, features: Any, returns: Any, knobs: Mapping[str, Any]) -> Metrics:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(self.critic(features)[:, 0] - returns))
        self.critic_optimizer.minimize(tape, loss, knobs)
        return {"critic_loss": loss, **self.guard.report()}


def _centred(rewards: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row less the mean of its scored rewards, and how many those are, `[rows, 1]`.

    The result is 0 for a NaN, and for a row whose rewards differ only by rounding.
    """
    scored = ~np.isnan(rewards)
    counts, known = scored.sum(1, keepdims=True), np.where(scored, rewards, 0.0)
    centred = (known - known.sum(1, keepdims=True) / np.maximum(counts, 1)) * scored
    rounding = _ABSOLUTE_ROUNDING + _RELATIVE_ROUNDING * np.abs(known).max(1, keepdims=True)
    return centred * (np.abs(centred).max(1, keepdims=True) > rounding), counts
