"""Likelihood training, with scheduled sampling."""

from typing import Any

import tensorflow as tf

from tfrl.configs.sequence import LikelihoodConfig
from tfrl.ops.control import Metrics
from tfrl.programs.compiled import Knobs
from tfrl.text.compiled import Compiled
from tfrl.text.decoding import decode, drawn
from tfrl.text.protocol import IMPOSSIBLE
from tfrl.text.tokens import Padded
from tfrl.text.trainer import SequenceTrainer


class LikelihoodTrainer(SequenceTrainer[LikelihoodConfig]):
    """Minimises -sum_t log p(y_t | z_<t, x).

    z_t is y_t, or with `sampling_probability` a token drawn from the decoder (Bengio et al. 2015,
    "Scheduled Sampling for Sequence Prediction with Recurrent Neural Networks").

    It takes the decoder, `max_length`, `special`, `seed` and the fields of `LikelihoodConfig`.

    Examples:
        >>> decoder = sequence.AttentionDecoder(7, 7, hidden=8)
        >>> trainer = sequence.LikelihoodTrainer(decoder, max_length=4)
        >>> metrics = trainer.train_on_batch(np.array([[4, 5]]), [[5, 4]])
    """

    config_class = LikelihoodConfig

    def _build(self) -> None:
        self._compiled_update = Compiled(self._update)

    def _train(self, inputs: Any, targets: Padded) -> Metrics:
        config = self.config
        probability = self._scheduled(
            config.sampling_probability, config.final_sampling_probability
        )
        knobs = self._knobs(sampling_probability=probability)
        return self._compiled_update(inputs, self._checked_tokens(targets), knobs, self._key())

    def _update(self, inputs: Any, targets: tf.Tensor, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        probability = knobs["sampling_probability"]
        samples = self.config.sampling_probability or self.config.final_sampling_probability
        fed = self._mix_in_samples(inputs, targets, probability, seed) if samples else targets
        with tf.GradientTape() as tape:
            predicted, added = self._training_pass(inputs, fed)
            loss, metrics = self._likelihood_loss(predicted, targets)
        metrics.update(self._minimize(tape, loss, added, knobs))
        if samples:
            # After a sampled token, a decoder's mask may rightly forbid the target.
            del metrics["forbidden_targets"]
        return {**metrics, "sampling_probability": probability, **self.guard.report()}

    def _mix_in_samples(
        self, inputs: Any, targets: tf.Tensor, probability: tf.Tensor, seed: tf.Tensor
    ) -> tf.Tensor:
        """`targets` with some tokens resampled. Each row still stops where its target does."""
        stop = self.special.stop
        coin_seed, token_seed = tf.unstack(tf.random.split(seed, 2))
        replaced = tf.random.stateless_uniform(tf.shape(targets), coin_seed) < probability
        replaced &= targets != stop
        draw = drawn(token_seed)

        def choose(log_probs: tf.Tensor, time: tf.Tensor) -> tf.Tensor:
            without_stop = log_probs + tf.one_hot(stop, tf.shape(log_probs)[-1], IMPOSSIBLE, 0.0)
            token = draw(without_stop, time)
            return tf.where(replaced[:, time] & (token != stop), token, targets[:, time])

        state = self.decoder.start(inputs, training=False)
        return decode(self.decoder, state, choose, self.special, tf.shape(targets)[1]).tokens
