"""The policy of SAC and CrossQ, for Boxes, choices or both."""

import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.agents.common.continuous_control import ContinuousControlAgent
from tfrl.agents.common.critics import MaxEntropyAgent, SoftConfigT
from tfrl.models.action_parts import action_leaves
from tfrl.models.continuous import ContinuousModel
from tfrl.models.history import repeated
from tfrl.models.squashed import Draw, SquashedPolicy
from tfrl.ops.control import Metrics, merge_leading
from tfrl.programs.compiled import Knobs

# The most other actions that the critics value for one observation in a step of the policy,
# unless the minibatch would then leave some value of a choice out.
_MAX_ALTERNATIVES = 8


class SoftAction(NamedTuple):
    """A sampled `action` as critics take it, and its `entropy [B, kinds]`.

    The entropy of Boxes is `-log pi` of the sample, and that of choices is exact.
    """

    action: tf.Tensor
    entropy: tf.Tensor
    draw: Draw
    policy: SquashedPolicy

    def bonus(self, temperature: tf.Tensor) -> tf.Tensor:
        """`[B]`, what the entropy adds to a value."""
        return tf.reduce_sum(temperature * self.entropy, -1)


class SoftControlAgent(
    ContinuousControlAgent[SoftConfigT], MaxEntropyAgent[SoftConfigT, ContinuousModel]
):
    stochastic = True
    # The target for each number of a Box, where the settings give none.
    _entropy_per_action = -1.0

    def setup(self, num_envs: int) -> None:
        super().setup(num_envs)
        self.setup_temperature()

    def sample_action(
        self, observation: Any, noise: tf.Tensor, mask: tf.Tensor | None = None
    ) -> SoftAction:
        """From normal `noise [B, model.action_size]`."""
        policy = SquashedPolicy(self.spaces, *self.model.mean_and_log_std(observation), mask)
        uniform, entropy = None, []
        if policy.choices:
            noise, for_choices = tf.split(noise, [policy.box_size, -1], -1)
            uniform = tf.clip_by_value(
                0.5 * tf.math.erfc(for_choices / math.sqrt(2)), 1e-7, 1 - 1e-7
            )
            entropy.append(policy.choices.entropy())
        draw = policy.draw(noise, uniform)
        if draw.box_log_prob is not None:
            entropy.insert(0, -draw.box_log_prob)
        action = self._encoded(draw.boxes, draw.chosen)
        return SoftAction(action, tf.stack(entropy, -1), draw, policy)

    def pooled_q(self, q: tf.Tensor) -> tf.Tensor:
        """The value `[B]` to learn from, of every critic's `[critics, B]`."""
        return tf.reduce_min(q, 0)

    def policy_value(self, observation: Any, action: tf.Tensor) -> tf.Tensor:
        """`[B]`, what the policy ascends beside its entropy."""
        q = self.pooled_q(self.model.q_values(observation, action))
        return self.limits.penalized(q, observation, action)

    def actor_step(
        self,
        observation: Any,
        noise: tf.Tensor,
        temperature: tf.Tensor,
        knobs: Knobs,
        mask: tf.Tensor | None = None,
    ) -> Metrics:
        """Descends `alpha log pi(a|s) - Q(s, a)`, and then moves alpha."""
        with tf.GradientTape() as tape:
            sampled = self.sample_action(observation, noise, mask)
            q = self.policy_value(observation, sampled.action)
            loss = total = -tf.reduce_mean(q + sampled.bonus(temperature))
            if sampled.policy.choices:
                total -= tf.reduce_mean(self.choice_objective(observation, sampled, q))
        norm = self.actor_optimizer.minimize(tape, total, knobs)
        entropy = tf.reduce_mean(sampled.entropy, 0)
        self.temperature_step(entropy - self._entropy_targets(sampled.policy, knobs), knobs)
        return {"actor_loss": loss, "actor_grad_norm": norm, "entropy": tf.reduce_sum(entropy)}

    def choice_objective(self, observation: Any, sampled: SoftAction, q: tf.Tensor) -> tf.Tensor:
        """`[B]`: `sum_d sum_v pi_d(v) (Q(s, a with v for choice d) - Q(s, a))`, with Q held fixed.

        Its gradient is that of the expected Q, without bias. A critic's slope between one-hot
        inputs, which a relaxed sample would follow, is never trained. Titsias and Lazaro-Gredilla
        2015, Local expectation gradients. Of many terms, each row sums only a share.
        """
        (boxes, _, chosen), counts = sampled.draw, self.spaces.mask_counts
        assert chosen is not None and sampled.policy.choices is not None
        total = sum(counts)
        rows = q.shape[0]
        terms = min(total, max(_MAX_ALTERNATIVES, math.ceil(total / rows)))
        # Rows are in random order, so a share that turns with the row is a random one.
        columns = (np.arange(terms)[:, None] * total // terms + np.arange(rows)) % total
        weights = np.float32(rows / np.bincount(columns.ravel())[columns])
        choice = np.repeat(np.arange(len(counts)), counts)[columns]
        value = np.concatenate([np.arange(count, dtype=np.int32) for count in counts])[columns]
        others = tf.where(choice[..., None] == np.arange(len(counts)), value[..., None], chosen)
        action = self._encoded(repeated(boxes, terms), merge_leading(others))
        theirs = tf.reshape(self.policy_value(repeated(observation, terms), action), [terms, -1])
        chances = tf.reduce_sum(sampled.policy.choices.flat_probs * tf.one_hot(columns, total), -1)
        return tf.reduce_sum(weights * chances * tf.stop_gradient(theirs - q), 0)

    def _encoded(self, boxes: tf.Tensor | None, chosen: tf.Tensor | None) -> tf.Tensor:
        leaves = action_leaves(self.spaces, boxes, chosen)
        return self.model.encode_action(self.spaces.action_layout.unflatten(leaves))

    def _entropy_targets(self, policy: SquashedPolicy, knobs: Knobs) -> tf.Tensor:
        given = self.config.target_entropy
        for_boxes = self._entropy_per_action * policy.box_size if given is None else given
        targets = [for_boxes] if policy.box_size else []
        targets += [self.choice_entropy_target(policy.choices, knobs)] if policy.choices else []
        return tf.stack(targets)
