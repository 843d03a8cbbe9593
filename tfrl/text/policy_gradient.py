"""What the RL trainers share: sampling, rewards, the mix with likelihood and the KL penalty."""

import abc
from typing import Any, NamedTuple, TypeVar

import keras
import numpy as np
import tensorflow as tf

from tfrl.configs.sequence import PolicyGradientConfig
from tfrl.models.weight_names import named_variables
from tfrl.ops.control import Metrics
from tfrl.programs.compiled import Knobs
from tfrl.state import NamedVariables
from tfrl.text import decoding
from tfrl.text.compiled import Compiled
from tfrl.text.decoding import Decoded
from tfrl.text.protocol import Decoder, Step, take_rows
from tfrl.text.rewards import Reward, RewardFunction, as_reward, checked_increments
from tfrl.text.teacher_forcing import before_end, follow
from tfrl.text.tokens import Padded
from tfrl.text.trainer import SequenceTrainer

ConfigT = TypeVar("ConfigT", bound=PolicyGradientConfig)


class Samples(NamedTuple):
    """The distinct outputs sampled for a batch, one per row.

    A trained decoder repeats itself. Scoring and differentiating each distinct output once, with
    its share as a weight, gives the same gradient for less work.

    Attributes:
        rewards: `[rows, time]`.
        source: The input that each row was decoded from.
        share: The fraction of all samples that are this row.
        draws: The row of each draw, `[batch, k]`.
    """

    outputs: Padded
    references: Padded
    rewards: np.ndarray
    source: np.ndarray
    share: np.ndarray
    draws: np.ndarray


class PolicyGradientTrainer(SequenceTrainer[ConfigT]):
    """Minimises w L_likelihood + (1 - w) L_RL + kl_weight sum_t KL(p_t || p_start_t).

    The mix is that of Paulus et al. 2018, "A Deep Reinforced Model for Abstractive
    Summarization". The KL is exact over the vocabulary at each sampled prefix. Sampling, the RL
    loss and the KL use inference mode, so that the policy that is updated is the one that sampled.
    """

    def __init__(self, decoder: Decoder, reward: Reward | RewardFunction, **options: Any) -> None:
        super().__init__(decoder, **options)
        self._take_reward(reward)

    def _take_reward(self, reward: Reward | RewardFunction) -> None:
        self.reward = as_reward(reward)

    @abc.abstractmethod
    def _policy_loss(self, policy: Step, tokens: tf.Tensor, signal: Any) -> tf.Tensor:
        """The RL loss of each of `tokens` `[rows, time]`."""

    def _learn_more(self, policy: Step, tokens: tf.Tensor, signal: Any, knobs: Knobs) -> Metrics:
        """Runs after the decoder's step, in the same compiled call."""
        return {}

    def _build(self) -> None:
        anchored = named_variables(self.decoder) if self.config.kl_weight else {}
        self._start_weights = {
            name: tf.Variable(variable.numpy(), trainable=False)
            for name, variable in anchored.items()
        }
        self.parts["start_weights"] = NamedVariables.of(self._start_weights)
        self._compiled_sample = Compiled(self._sample)
        self._compiled_update = Compiled(self._update)

    def _explore(self, inputs: Any, targets: Padded, *, with_greedy: bool = False) -> Samples:
        """Draws `samples` outputs for each input, then the greedy one if asked, and scores them."""
        decoded = self._compiled_sample(inputs, self._key(), with_greedy)
        rows, k, time = decoded.tokens.shape
        tokens, source = decoded.tokens.numpy().reshape(-1, time), np.arange(rows).repeat(k)
        keyed = np.column_stack([source, tokens]).astype(np.int32, order="C")
        whole_rows = keyed.view(np.dtype((np.void, keyed.strides[0]))).ravel()
        _, first, draws = np.unique(whole_rows, return_index=True, return_inverse=True)
        draws, source = draws.reshape(rows, k), source[first]
        outputs = Padded(tokens[first], decoded.lengths.numpy().ravel()[first])
        references = Padded(targets.tokens[source], targets.lengths[source])
        sampled = draws[:, : self.config.samples].ravel()
        share = (np.bincount(sampled, minlength=len(first)) / len(sampled)).astype(np.float32)
        rewards = checked_increments(self.reward, outputs, references)
        return Samples(outputs, references, rewards, source, share, draws)

    def _sample(self, inputs: Any, seed: tf.Tensor, with_greedy: bool) -> Decoded:
        k = self.config.samples + with_greedy
        draw = decoding.drawn(seed, self.config.temperature)

        def choose(log_probs: tf.Tensor, time: tf.Tensor) -> tf.Tensor:
            is_sample = tf.range(tf.shape(log_probs)[0]) % k < self.config.samples
            return tf.where(is_sample, draw(log_probs, time), decoding.most_likely(log_probs, time))

        state = self.decoder.start(inputs, training=False)
        limit = self.generator.max_length
        return decoding.sample(self.decoder, state, k, choose, self.special, limit)

    def _improve(self, inputs: Any, targets: Padded, samples: Samples, signal: Any) -> Metrics:
        """Updates the decoder on `samples`; `signal` is handed to `_policy_loss`."""
        weight = self._scheduled(self.config.likelihood_weight, self.config.final_likelihood_weight)
        knobs = self._knobs(likelihood_weight=weight)
        mixes = self.config.likelihood_weight or self.config.final_likelihood_weight
        fed = self._checked_tokens(targets) if mixes else None
        sampled = (samples.outputs.tokens, samples.source, samples.share)
        return {
            "reward": samples.share @ samples.rewards.sum(1),
            "length": samples.share @ samples.outputs.lengths,
            **self._compiled_update(inputs, fed, *sampled, signal, knobs),
        }

    def _update(
        self,
        inputs: Any,
        targets: tf.Tensor | None,
        tokens: tf.Tensor,
        source: tf.Tensor,
        share: tf.Tensor,
        signal: Any,
        knobs: Knobs,
    ) -> Metrics:
        valid, likelihood_weight = before_end(tokens, self.special.stop), knobs["likelihood_weight"]
        added: list[tf.Tensor] = []

        def per_sequence(values: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(tf.where(valid, values, 0.0) * share[:, None])

        def follow_samples() -> Step:
            state = take_rows(self.decoder.start(inputs, training=False), source)
            step = follow(self.decoder, state, tokens, self.special)
            logits = tf.ensure_shape(step.logits, [None, None, self.vocabulary_size])
            features = tf.ensure_shape(step.features, [None, None, self.feature_size])
            logits = tf.nn.log_softmax(logits / self.config.temperature)
            return step._replace(logits=logits, features=features)

        if self.config.kl_weight:
            start_weights = list(
                zip(self.decoder.variables, self._start_weights.values(), strict=True)
            )
            with keras.StatelessScope(start_weights):
                start = follow_samples().logits

        with tf.GradientTape() as tape:
            policy = follow_samples()
            probs = tf.exp(policy.logits)
            policy_loss = per_sequence(self._policy_loss(policy, tokens, signal))
            total = (1 - likelihood_weight) * policy_loss
            entropy = per_sequence(-tf.reduce_sum(probs * policy.logits, -1))
            metrics = {"policy_loss": policy_loss, "entropy": entropy}
            if self.config.kl_weight:
                metrics["kl"] = per_sequence(tf.reduce_sum(probs * (policy.logits - start), -1))
                total += self.config.kl_weight * metrics["kl"]
            if targets is not None:
                predicted, added = self._training_pass(inputs, targets)
                likelihood_loss, more = self._likelihood_loss(predicted, targets)
                total += likelihood_weight * likelihood_loss
                metrics.update(more, likelihood_weight=likelihood_weight)
            elif self._has_effects:
                _, added = self._training_pass(take_rows(inputs, source), tokens)
        metrics.update(self._minimize(tape, total, added, knobs))
        return metrics | self._learn_more(policy, tokens, signal, knobs) | self.guard.report()
