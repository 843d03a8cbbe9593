"""What the decoders' trainers share: reading a batch, the likelihood loss and the step."""

import abc
from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

import keras
import numpy as np
import tensorflow as tf

from tfrl.configs.schedules import scheduled
from tfrl.configs.sequence import SequenceTrainerConfig
from tfrl.errors import UsageError
from tfrl.models.sublayers import computes_in_float16
from tfrl.models.weight_names import named_variables, named_weights
from tfrl.ops.control import Metrics
from tfrl.optim.layer_effects import regularization
from tfrl.optim.loss_scale import LossScale
from tfrl.optim.optimizer import Optimizer
from tfrl.optim.rates import RATE
from tfrl.programs.compiled import Knobs
from tfrl.state import NamedVariables, State
from tfrl.text.generator import Generator, as_tensors
from tfrl.text.learner import TextLearner
from tfrl.text.protocol import Decoder, Step, batch_size
from tfrl.text.teacher_forcing import (
    before_end,
    follow,
    follow_with_losses,
    has_effects,
    pick,
    require_gradient,
)
from tfrl.text.tokens import Padded, SpecialTokens, read_targets

ConfigT = TypeVar("ConfigT", bound=SequenceTrainerConfig)


class SequenceTrainer(TextLearner[ConfigT]):
    """Trains `decoder` in place, one batch at a time. `settings` are the fields of its config.

    A learning rate may be a Keras schedule or a function.

    Attributes:
        optimizer: The decoder's Keras optimiser. Another may take its place before it learns.
    """

    config_class: ClassVar[type[SequenceTrainerConfig]]
    remedy = "Check the inputs, or lower learning_rate."
    _guarded: Any = None

    def __init__(
        self,
        decoder: Decoder,
        *,
        max_length: int,
        special: SpecialTokens | None = None,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        super().__init__(seed, settings)
        ends = [x for x, end in settings.items() if x.startswith("final_") and end is not None]
        if ends and self.config.schedule_updates is None:
            raise UsageError(f"{ends[0]} needs schedule_updates, the length of its schedule.")
        self._take_decoder(Generator(decoder, max_length=max_length, special=special))

    def build(self, inputs: Any) -> None:
        """Creates every variable, from one batch of inputs. Training does so by itself."""
        is_first = self._guarded is None
        if is_first:
            self.vocabulary_size, self.feature_size = self.generator.build(inputs)
            if not self.decoder.trainable_variables:
                raise UsageError(f"{type(self.decoder).__name__} has no trainable variables.")
            require_gradient(self.decoder, as_tensors(inputs), self.special)
            self._has_effects = has_effects(self.decoder, as_tensors(inputs), self.special)
        if is_first or self._guarded.keras is not self.optimizer:
            self._guarded = self._guard(self.optimizer, self.decoder, RATE, "the decoder's loss")
            self.parts |= {"model": self._variables(), "optimizer": self._guarded}
        if is_first:
            self._build()

    def policy_state(self) -> State:
        return self._variables().state_dict()

    def load_policy_state(self, state: Mapping[str, Any]) -> None:
        self._variables().load_state_dict(state)

    def train_on_batch(self, inputs: Any, targets: Any) -> dict[str, float]:
        """Makes one update, and returns its metrics.

        Args:
            inputs: What the decoder's `start` takes.
            targets: Lists of ids, or an array `[batch, time]` whose rows end at their first stop
                or pad token. They are the references of the reward too.
        """
        inputs, references = as_tensors(inputs), read_targets(targets, self.special)
        rows = int(batch_size(inputs))
        if rows != len(references.tokens):
            raise UsageError(f"Got {rows} inputs and {len(references.tokens)} targets.")
        self.build(inputs)
        metrics = self._train(inputs, references)
        if metrics.pop("forbidden_targets", 0):
            raise UsageError("A target holds the start token, or one that the decoder masks.")
        numbers = self._checked_metrics(metrics)
        self.steps, self.updates = self.steps + rows, self.updates + 1
        return numbers

    @abc.abstractmethod
    def _train(self, inputs: Any, targets: Padded) -> Metrics: ...

    def _build(self) -> None:
        """Creates the variables that a subclass adds, and puts them in `parts`."""

    def _take_decoder(self, generator: Generator) -> None:
        self.generator, self.decoder, self.special = generator, generator.decoder, generator.special
        self.optimizer = keras.optimizers.Adam(self.config.learning_rate)

    def _variables(self) -> NamedVariables:
        return NamedVariables.of(named_variables(self.decoder))

    def _guard(
        self, optimizer: keras.Optimizer, model: Any, rate: str, loss_name: str
    ) -> Optimizer:
        weights = {name: w for name, w in named_weights(model).items() if w.trainable}
        scale = LossScale() if computes_in_float16(model) else None
        return self._guarded_optimizer(
            optimizer, weights, rate, loss_name, may_group=False, loss_scale=scale
        )

    def _scheduled(self, first: float, last: float | None) -> float:
        return first if last is None else scheduled("linear", first, last, self._progress())

    def _scheduled_rates(self) -> dict[str, float]:
        return {RATE: self._scheduled(self.config.learning_rate, self.config.final_learning_rate)}

    def _key(self, stream: int = 0) -> tf.Tensor:
        """The stateless seed of this update: a resumed run needs no generator state."""
        entropy = np.random.SeedSequence([self.seed, self.updates, stream])
        return tf.constant(entropy.generate_state(2).astype(np.int64))

    def _checked_tokens(self, targets: Padded) -> np.ndarray:
        """The tokens of `targets`. It refuses ids that the decoder does not have."""
        ids = targets.tokens[targets.tokens != self.special.pad]
        wrong = ids[(ids < 0) | (ids >= self.vocabulary_size)]
        if len(wrong):
            raise UsageError(
                f"A target holds the id {wrong[0]}; the decoder has {self.vocabulary_size} tokens."
            )
        return targets.tokens

    def _likelihood_loss(self, predicted: Step, targets: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
        """-log p(target), summed over tokens and averaged over the batch."""
        valid = before_end(targets, self.special.stop)
        targets = tf.where(valid, targets, self.special.stop)
        counted = valid & pick(predicted.mask, targets)
        total = -tf.reduce_sum(tf.where(counted, pick(predicted.logits, targets), 0.0))
        metrics = {
            "likelihood_loss": total / tf.math.count_nonzero(valid, dtype=tf.float32),
            "forbidden_targets": tf.math.count_nonzero(valid & ~counted),
        }
        return total / tf.cast(tf.shape(targets)[0], tf.float32), metrics

    def _training_pass(self, inputs: Any, tokens: tf.Tensor) -> tuple[Step, list[tf.Tensor]]:
        """The decoder along `tokens` in training mode, and any loss that its layers add there."""
        if self._has_effects:
            predicted, loss = follow_with_losses(self.decoder, inputs, tokens, self.special)
            return predicted, [loss]
        state = self.decoder.start(inputs, training=True)
        return follow(self.decoder, state, tokens, self.special, training=True), []

    @tf.autograph.experimental.do_not_convert
    def _minimize(
        self, tape: tf.GradientTape, loss: tf.Tensor, added: list[tf.Tensor], knobs: Knobs
    ) -> Metrics:
        """One step of the decoder down `loss`, what its layers `added`, and its regularisers."""
        weights, metrics = self._guarded.weights, {}
        if added or any(weight.regularizer for weight in weights):
            with tape:
                metrics["layer_loss"] = regularization(weights) + sum(added)
                loss += metrics["layer_loss"]
        rate = self.rates.tensor(RATE, knobs, self.optimizer.iterations)
        norm = self._guarded.minimize(tape, loss, knobs)
        return {"loss": loss, "grad_norm": norm, RATE: rate, **metrics}
