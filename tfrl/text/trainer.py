"""What the sequence trainers share: the optimiser, schedules, seeds and the likelihood loss."""

import abc
from typing import Any, ClassVar, Generic, TypeVar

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
from tfrl.optim.optimizer import GradientGuard, Optimizer
from tfrl.optim.rates import RATE, Rates
from tfrl.optim.schedules import split_schedules
from tfrl.optim.stepper import Stepper
from tfrl.programs.compiled import Knobs
from tfrl.state import NamedVariables, Stateful
from tfrl.text.generator import Generator, as_tensors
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


class SequenceTrainer(abc.ABC, Generic[ConfigT]):
    """Trains `decoder` in place, one batch at a time. `settings` are the fields of its config.

    A learning rate may be a Keras schedule or a function.

    Attributes:
        optimizer: The decoder's Keras optimiser. Another may take its place before it learns.
    """

    config_class: ClassVar[type[SequenceTrainerConfig]]
    needs_reward: ClassVar[bool] = False

    def __init__(
        self,
        decoder: Decoder,
        *,
        max_length: int,
        special: SpecialTokens | None = None,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        settings, custom_rates = split_schedules(settings)
        self.config: ConfigT = self.config_class.from_dict(settings)  # type: ignore[assignment]
        ends = [x for x, end in settings.items() if x.startswith("final_") and end is not None]
        if ends and self.config.schedule_updates is None:
            raise UsageError(f"{ends[0]} needs schedule_updates, the length of its schedule.")
        self.generator = Generator(decoder, max_length=max_length, special=special)
        self.decoder, self.special, self.seed = decoder, self.generator.special, seed
        self.optimizer = keras.optimizers.Adam(self.config.learning_rate)
        self.rates, self.guard = Rates(self.config, custom_rates), GradientGuard()
        self.updates = 0
        self._guarded: Any = None

    def build(self, inputs: Any) -> None:
        """Creates every variable, from one batch of inputs. Training does so by itself."""
        if self._guarded is None:
            self.vocabulary_size, self.feature_size = self.generator.build(inputs)
            if not self.decoder.trainable_variables:
                raise UsageError(f"{type(self.decoder).__name__} has no trainable variables.")
            require_gradient(self.decoder, as_tensors(inputs), self.special)
            self._has_effects = has_effects(self.decoder, as_tensors(inputs), self.special)
            self._build()
        if self._guarded is None or self._guarded.keras is not self.optimizer:
            self._guarded = self._guard(self.optimizer, self.decoder, RATE, "the decoder's loss")

    def state_parts(self) -> dict[str, Stateful]:
        """With `updates` and `rates`, all that a resumed run needs. They exist after `build`."""
        return {
            "model": NamedVariables.of(named_variables(self.decoder)),
            "optimizer": self._guarded,
        }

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
        metrics = {name: float(x) for name, x in self._train(inputs, references).items()}
        if metrics.pop("forbidden_targets", 0):
            raise UsageError("A target holds the start token, or one that the decoder masks.")
        if metrics["_culprit"] >= 0:
            remedy = "Check the inputs, or lower learning_rate."
            raise self.guard.error(metrics, f"update {self.updates + 1}", remedy)
        self.updates += 1
        return {name: value for name, value in metrics.items() if name[0] != "_"}

    @abc.abstractmethod
    def _train(self, inputs: Any, targets: Padded) -> Metrics: ...

    def _build(self) -> None:
        """Creates the variables that a subclass adds."""

    def _guard(
        self, optimizer: keras.Optimizer, model: Any, rate: str, loss_name: str
    ) -> Optimizer:
        weights = {name: w for name, w in named_weights(model).items() if w.trainable}
        guarded = Optimizer(
            weights,
            [Stepper(optimizer, weights, self.rates, rate, may_group=False)],
            self.guard,
            loss_name,
            max_norm=self.config.max_grad_norm,
            loss_scale=LossScale() if computes_in_float16(model) else None,
        )
        guarded.watch_rate()
        return guarded

    def _scheduled(self, first: float, last: float | None) -> float:
        return first if last is None else scheduled("linear", first, last, self._progress())

    def _progress(self) -> float:
        return self.updates / self.config.schedule_updates if self.config.schedule_updates else 0.0

    def _rates(self) -> dict[str, float]:
        """Those of this update by the settings' own schedule."""
        return {RATE: self._scheduled(self.config.learning_rate, self.config.final_learning_rate)}

    def _knobs(self, **others: float) -> Knobs:
        """The numbers that vary between updates, as tensors."""
        knobs = self.rates.knobs(self._rates(), self._progress(), self.updates) | others
        return {name: tf.constant(value, tf.float32) for name, value in knobs.items()}

    def _key(self, stream: int = 0) -> tf.Tensor:
        """The stateless seed of this update: a resumed run needs no generator state."""
        entropy = np.random.SeedSequence([self.seed, self.updates, stream])
        return tf.constant(entropy.generate_state(2).astype(np.int64))

    def _checked(self, targets: Padded) -> np.ndarray:
        """The tokens of `targets`, which the decoder is about to be fed."""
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
