"""The update that all ways of fine-tuning share. They differ only in their advantages."""

import abc
from collections.abc import Mapping
from statistics import fmean
from typing import Any, ClassVar, NamedTuple, TypeVar

import keras
import numpy as np
import tensorflow as tf

from tfrl.configs.llm import FinetuneConfig
from tfrl.configs.registry import reward_name
from tfrl.errors import UsageError
from tfrl.models.weight_names import named_weights
from tfrl.ops.control import Metrics, dense_gradients
from tfrl.optim.keras_optimizers import make_keras_optimizer
from tfrl.optim.layer_effects import regularization
from tfrl.optim.optimizer import Optimizer
from tfrl.optim.rates import RATE
from tfrl.state import NamedVariables, State
from tfrl.text.learner import TextLearner
from tfrl.text.llm import adapters
from tfrl.text.llm.chat import PromptFormat
from tfrl.text.llm.model import Completions, LanguageModel
from tfrl.text.llm.passes import MICRO_BATCH, MicroBatch, micro_batches, per_token
from tfrl.text.llm.presets import load_causal_lm

ConfigT = TypeVar("ConfigT", bound=FinetuneConfig)
_BASE = "frozen_weights_digest"
# Mean differences in log p between sampling and the training pass stay far below this in bfloat16.
_MAX_GAP = 0.25


class Batch(NamedTuple):
    """`samples` completions for each prompt, one prompt after another.

    Attributes:
        rewards: `[prompts, samples]`. NaN is no score: that completion gets no advantage.
        greedy_rewards: `[prompts]`, those of the greedy completions, if the learner asks for them.
    """

    completions: Completions
    rewards: np.ndarray
    greedy_rewards: np.ndarray | None = None


class FinetuneLearner(TextLearner[ConfigT]):
    """Minimises, over the sampled tokens t of all completions,

        sum_t [-min(r_t A_t, clip(r_t) A_t) + kl_weight k_t] / (completions * max_new_tokens).

    r is the ratio of the policy's probability to the sampler's, and k = q - log q - 1 estimates the
    KL divergence from the ratio q of the reference's probability to the policy's (Shao et al. 2024,
    arXiv:2402.03300, equations 3 and 4). That paper divides by each completion's own length, which
    favours short good answers and long bad ones. The constant is from Liu et al. 2025,
    arXiv:2503.20783. Dropout is off throughout. A step is one completion.

    Args:
        spaces: How prompts are written.
        model: A `CausalLM`, which is trained in place, or the name or folder of one.
        reward: Stays with the collector.
        **settings: Any field of `config_class`. The optimiser and its rate may be Keras objects.

    Attributes:
        model: The `LanguageModel`.
        optimizer: Exists after `prepare`.
    """

    config_class: ClassVar[type[FinetuneConfig]]
    remedy = "Lower learning_rate, or scale the reward down."
    wants_greedy = False

    def __init__(
        self, spaces: PromptFormat, *, seed: int, model: Any, reward: Any, **settings: Any
    ) -> None:
        names = {"model": model if isinstance(model, str) else None, "reward": reward_name(reward)}
        super().__init__(seed, settings | names)
        self._given_optimizer = self._keras_objects.get("optimizer")
        causal_lm = load_causal_lm(model)
        self.model, self.spaces = LanguageModel(causal_lm, self.config, spaces), spaces
        if self.config.lora_rank:
            adapters.add_adapters(causal_lm, self.config.lora_rank, self.config.lora_layers, seed)
        self.weights = {k: w for k, w in named_weights(causal_lm.backbone).items() if w.trainable}
        self._digest = self.model.frozen_digest()

    def members(self) -> list[tuple[Any, dict[str, Any]]]:
        """The model is exported without its learner, so it too must know its run."""
        return [(self.model, {})]

    @abc.abstractmethod
    def advantages(self, batch: Batch) -> tuple[np.ndarray, dict[str, float]]:
        """`[completions, 1]` or `[completions, new tokens]`, and any metrics."""

    def prepare(self) -> None:
        """Makes what only training needs. The weights as they are become the reference."""
        weights = self.weights
        if not weights:
            raise UsageError(
                "The model has no trainable weights. Give lora_rank, or unfreeze some."
            )
        if any(weight.dtype != "float32" for weight in weights.values()):
            raise UsageError(
                "The model's trainable weights are not float32, so small steps would be rounded "
                'away. Give lora_rank, or load it with dtype="mixed_bfloat16".'
            )
        if (pattern := self._given_optimizer) and pattern.original:
            self.rates.watch(pattern.original)
        self.optimizer = self.make_optimizer(weights, RATE, "the policy's loss")
        self._start = {
            name: tf.Variable(weight.numpy(), trainable=False)
            for name, weight in weights.items()
            if not weight.name.startswith("lora_")
        }
        self.parts |= {
            "optimizer": self.optimizer,
            "start_weights": NamedVariables.of(self._start),
        }
        numbers = tf.TensorSpec([None, 3])
        totals = [tf.TensorSpec(weight.shape) for weight in weights.values()]
        self._reference = compiled(self._reference_log_probs, MICRO_BATCH)
        self._accumulate = compiled(self._add_gradients, MICRO_BATCH, numbers, totals)
        self._step = tf.function(self._apply, autograph=False)

    def make_optimizer(self, weights: Mapping[str, Any], rate: str, loss_name: str) -> Optimizer:
        pattern = self._given_optimizer
        stepping = make_keras_optimizer(self.config, pattern and pattern.kind)
        if pattern:
            pattern.complete(stepping, weights.values(), lambda weight: weight)
        return self._guarded_optimizer(stepping, weights, rate, loss_name)

    def train_on_batch(self, batch: Batch) -> dict[str, float]:
        config, completions = self.config, batch.completions
        advantages, metrics = self.advantages(batch)
        deviations = np.ma.masked_invalid(batch.rewards).std(1).filled(np.nan)
        metrics |= mean_of_scored(reward=batch.rewards, reward_std=deviations)
        metrics["entropy"] = completions.entropies[completions.mask].mean()
        metrics["unscored"] = np.isnan(batch.rewards).mean()
        reference = completions.log_probs
        if config.kl_weight:
            reference = self.reference_log_probs(completions)
            metrics["kl"] = (completions.log_probs - reference).sum(1).mean()
        steps = []
        for epoch in range(0 if self.is_warming_up() else config.epochs):
            gradients, sums = self.gradients(completions, advantages, reference)
            if (gap := sums.pop("gap")) > _MAX_GAP and not epoch:
                raise UsageError(
                    f"The {type(self.model.causal_lm).__name__} gives its own samples other "
                    f"log-probabilities in one pass than with its cache (by {gap:.2g} a token), so "
                    "their gradient would be wrong. Load it in float32, or use another model."
                )
            steps.append(self._checked_metrics(self._step(gradients, self._knobs()) | sums))
        metrics |= {name: fmean(x[name] for x in steps) for name in (steps[0] if steps else ())}
        self.steps, self.updates = self.steps + batch.rewards.size, self.updates + 1
        return {name: float(value) for name, value in metrics.items()}

    def is_warming_up(self) -> bool:
        """Whether the policy sits this update out."""
        return False

    def reference_log_probs(self, completions: Completions) -> np.ndarray:
        """`[completions, new tokens]`, under the model without adapters or as it started."""
        return per_token(self._reference, completions, self.config.micro_batch_tokens)

    def gradients(
        self, completions: Completions, advantages: np.ndarray, reference: np.ndarray
    ) -> tuple[list[tf.Tensor], dict[str, float]]:
        """The loss's gradient for each of `weights`, and its metrics."""
        config, mask = self.config, completions.mask
        numbers = np.stack([advantages * mask, completions.log_probs, reference], -1)
        # Without a KL penalty, a completion with no advantage needs no pass.
        rows = np.flatnonzero(numbers[..., 0].any(1) | bool(config.kl_weight))
        totals = [tf.zeros(weight.shape) for weight in self.weights.values()]
        sums = np.zeros(3)
        for batch, index in micro_batches(completions, rows, config.micro_batch_tokens):
            own_numbers = numbers[index].astype(np.float32)
            totals, own = self._accumulate(batch, own_numbers, totals)
            sums += own.numpy()
        loss, clipped, gap = sums / [mask.size, mask.sum(), max(mask[rows].sum(), 1)]
        return [x / mask.size for x in totals], {"loss": loss, "clip_fraction": clipped, "gap": gap}

    def policy_state(self) -> State:
        """Only what is trained, and a digest of the rest."""
        return NamedVariables.of(self.weights).state_dict() | {_BASE: self._digest}

    def load_policy_state(self, state: Mapping[str, Any]) -> None:
        weights = dict(state)
        if weights.pop(_BASE) != self._digest:
            raise UsageError(
                "The run stores only the weights that it trained, and this model's other weights "
                "differ from those that it had. Give the original model, in the same dtype."
            )
        NamedVariables.of(self.weights).load_state_dict(weights)

    def state_dict(self) -> State:
        is_own = bool(self._given_optimizer and self._given_optimizer.exceeds_settings)
        return super().state_dict() | {"policy": self.policy_state(), "own_optimizer": is_own}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state["own_optimizer"] and not self._given_optimizer:
            raise UsageError("The run used your own optimiser. Hand it in again with optimizer=.")
        self.load_policy_state(state["policy"])
        super().load_state_dict(state)

    def _reference_log_probs(self, batch: MicroBatch) -> tf.Tensor:
        start = [(self.weights[name], value) for name, value in self._start.items()]
        layers = adapters.adapted_layers(self.model.causal_lm)
        with adapters.switched_off(layers), keras.StatelessScope(start):
            return self.model.log_probs(*batch)

    def _add_gradients(
        self, batch: MicroBatch, numbers: tf.Tensor, totals: list[tf.Tensor]
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        """`totals` plus the gradient of the summed loss; and sums for the metrics."""
        advantage, sampled, reference = tf.unstack(numbers, axis=1)
        config, weights = self.config, list(self.weights.values())
        with tf.GradientTape() as tape:
            log_probs = self.model.log_probs(*batch)
            ratio = tf.exp(log_probs - sampled)
            clipped = tf.clip_by_value(ratio, 1 - config.clip_range, 1 + config.clip_range)
            losses = -tf.minimum(ratio * advantage, clipped * advantage)
            if config.kl_weight:
                log_q = reference - log_probs
                losses += config.kl_weight * (tf.math.expm1(log_q) - log_q)
            loss = tf.reduce_sum(losses)
        is_clipped = tf.cast(clipped * advantage < ratio * advantage, tf.float32)
        sums = tf.reduce_sum([losses, is_clipped, tf.abs(log_probs - sampled)], 1)
        pairs = zip(totals, dense_gradients(tape, loss, weights), strict=True)
        return [total + gradient for total, gradient in pairs], sums

    def _apply(self, gradients: list[tf.Tensor], knobs: Mapping[str, tf.Tensor]) -> Metrics:
        weights, metrics = list(self.weights.values()), {}
        if any(weight.regularizer for weight in weights):
            with tf.GradientTape() as tape:
                metrics["layer_loss"] = regularization(weights)
            added = dense_gradients(tape, metrics["layer_loss"], weights)
            gradients = [ours + theirs for ours, theirs in zip(gradients, added, strict=True)]
        metrics[RATE] = self.rates.tensor(RATE, knobs, self.optimizer.iterations)
        metrics["grad_norm"] = self.optimizer.apply(gradients, knobs)
        return metrics | self.guard.report()


def mean_of_scored(**values: np.ndarray) -> dict[str, float]:
    """The mean of each array without its NaNs. One that has nothing else is left out."""
    return {name: float(np.nanmean(x)) for name, x in values.items() if not np.isnan(x).all()}


def compiled(function: Any, *specs: Any) -> Any:
    """One graph for all sizes. XLA would compile for each, and is no faster on whole texts."""
    return tf.function(function, input_signature=specs, autograph=False)
