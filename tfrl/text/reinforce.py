"""REINFORCE with a self-critical or leave-one-out baseline."""

from typing import Any

import tensorflow as tf

from tfrl.configs.sequence import ReinforceConfig
from tfrl.ops.control import Metrics
from tfrl.ops.distributions import select
from tfrl.ops.losses import policy_gradient_loss
from tfrl.text.policy_gradient import PolicyGradientTrainer
from tfrl.text.protocol import Step
from tfrl.text.tokens import Padded


class ReinforceTrainer(PolicyGradientTrainer[ReinforceConfig]):
    """L_RL = -(R(y) - b) log p(y | x) for sampled y, its stop token included.

    b is the reward of the greedy output (Rennie et al. 2017, "Self-critical Sequence Training for
    Image Captioning") or the mean reward of the other samples for x (Kool et al. 2019, "Buy 4
    REINFORCE Samples, Get a Baseline for Free!").

    Args:
        decoder: The Keras model that is trained.
        reward: A function of `(output, reference)`, two lists of ids; or a `Reward`.
        **options: `max_length`, `special`, `seed` and the fields of `ReinforceConfig`.

    Examples:
        >>> def same_length(output, reference):
        ...     return float(len(output) == len(reference))
        >>> decoder = sequence.AttentionDecoder(7, 7, hidden=8)
        >>> trainer = sequence.ReinforceTrainer(decoder, same_length, max_length=4)
    """

    config_class = ReinforceConfig

    def _train(self, inputs: Any, targets: Padded) -> Metrics:
        k = self.config.samples
        self_critical = self.config.baseline == "self_critical"
        samples = self._explore(inputs, targets, with_greedy=self_critical)
        totals = samples.rewards.sum(1)
        drawn = totals[samples.draws]
        if self_critical:
            baseline = drawn[samples.source, k]
        else:
            baseline = (drawn.sum(1)[samples.source] - totals) / (k - 1)
        metrics = self._improve(inputs, targets, samples, (totals - baseline)[:, None])
        return {**metrics, "baseline": samples.share @ baseline}

    def _policy_loss(self, policy: Step, tokens: tf.Tensor, signal: Any) -> tf.Tensor:
        return policy_gradient_loss(select(policy.logits, tokens), signal)
