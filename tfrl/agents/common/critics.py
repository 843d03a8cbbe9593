"""What the off-policy actor-critics share: their two optimisers, and the entropy's weight."""

import math
from collections.abc import Callable
from typing import TypeVar

import keras
import tensorflow as tf

from tfrl.agents.base import ModelT
from tfrl.agents.off_policy import OffPolicyAgent
from tfrl.configs.algorithms import CriticsConfig, MaxEntropyConfig
from tfrl.configs.schedules import scheduled
from tfrl.errors import UsageError
from tfrl.models.action_parts import box_size
from tfrl.models.values import Values
from tfrl.ops.control import Metrics
from tfrl.ops.distributions import Categorical
from tfrl.optim.rates import CRITIC_RATE
from tfrl.programs.compiled import Knobs
from tfrl.replay.samples import Transitions

ConfigT = TypeVar("ConfigT", bound=CriticsConfig)
SoftConfigT = TypeVar("SoftConfigT", bound=MaxEntropyConfig)
# Shares of the uniform choice's entropy: the default target at the start and from halfway on, and
# the most that any can ask for.
_FIRST_ENTROPY, _FINAL_ENTROPY, _MAX_ENTROPY = 0.3, 0.02, 0.98
# With less, a new policy for one choice settles for a safe habit, as a lander does for hovering.
_UNTRAINED_ENTROPY = 0.8


class CriticsAgent(OffPolicyAgent[ConfigT, ModelT]):
    takes_memory = True

    def setup_optimizers(self, critics: Callable[[bool], tf.Tensor]) -> list[keras.Variable]:
        """Splits the weights by whether `critics(training)` uses them, and returns those."""
        # Weights that both use belong to the critics: the policy's loss would degrade them.
        critic, policy = self.split_weights(critics)
        self.critic_optimizer = self.make_optimizer(
            critic, "the critics' loss", name="critic_optimizer", rate=CRITIC_RATE
        )
        self.actor_optimizer = self.make_optimizer(
            policy, "the actor's loss", name="actor_optimizer"
        )
        return critic

    def descend_td_error(
        self,
        tape: tf.GradientTape,
        outputs: tf.Tensor,
        values: Values,
        sample: Transitions,
        next_value: tf.Tensor,
        knobs: Knobs,
    ) -> tuple[Metrics, tf.Tensor]:
        """Moves the critics towards `reward + discount * next_value`.

        `tape` recorded their `outputs [critics, B, ...]`, which `values` reads. Returns the metrics
        and the absolute errors `[B]`.
        """
        target = sample.reward + sample.discount * next_value
        q = values.mean(outputs)
        with tape:
            loss = tf.reduce_mean(values.loss(outputs, target) * sample.weight)
        metrics = {
            "critic_loss": loss,
            "q_value": tf.reduce_mean(q) * self.model.value_scale,
            "grad_norm": self.critic_optimizer.minimize(tape, loss, knobs),
        }
        return metrics, tf.reduce_mean(tf.abs(q - target), 0)


class MaxEntropyAgent(CriticsAgent[SoftConfigT, ModelT]):
    """The temperature alpha descends `log(alpha) (entropy - target)`.

    An action with both Boxes and choices has a temperature for each kind, in that order, or one
    kind's entropy could stand in for the other's. Delalleau et al. 2019, arXiv:1912.11077.
    """

    def check_spaces(self) -> None:
        if (self.config.target_entropy or 0) < 0 and not box_size(self.spaces):
            raise UsageError("With discrete actions, target_entropy must be at least 0.")

    def schedules(self, before: int, after: int) -> dict[str, float]:
        is_new = self.spaces.is_discrete and self.config.random_warmup
        first = _UNTRAINED_ENTROPY if is_new else _FIRST_ENTROPY
        # Some rewards need the same choice many times in a row, as a lander's does to come to rest.
        share = scheduled("exponential", first, _FINAL_ENTROPY, 2 * self.progress(before))
        return super().schedules(before, after) | {"_entropy_share": share}

    def setup_temperature(self) -> None:
        kinds = bool(box_size(self.spaces)) + bool(self.spaces.mask_size)
        start = [math.log(self.config.temperature)] * kinds  # type: ignore[arg-type]
        self.log_temperature = keras.Variable(start, dtype="float32", name="log_temperature")
        self.track({"log_temperature": self.log_temperature}, name="temperature")
        self.temperature_optimizer = self.make_optimizer(
            [self.log_temperature], "the temperature's loss", name="temperature_optimizer"
        )

    def temperature(self) -> tf.Tensor:
        """`[kinds]`."""
        if not self.config.tune_temperature:
            return tf.fill(self.log_temperature.shape, self.config.temperature)
        return tf.exp(self.log_temperature)

    def temperature_metrics(self, temperature: tf.Tensor) -> Metrics:
        names = ("temperature", "choice_temperature")
        return dict(zip(names, tf.unstack(temperature), strict=False))

    def choice_entropy_target(self, choices: Categorical, knobs: Knobs) -> tf.Tensor:
        """It follows the number of allowed values, or masks could put it out of reach."""
        largest, given = choices.largest_entropy(), self.config.target_entropy
        if given is None or box_size(self.spaces):
            return tf.reduce_mean(knobs["_entropy_share"] * largest)
        return tf.reduce_mean(tf.minimum(given, _MAX_ENTROPY * largest))

    def temperature_step(self, excess_entropy: tf.Tensor, knobs: Knobs) -> None:
        if self.config.tune_temperature:
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(self.log_temperature * excess_entropy)
            self.temperature_optimizer.minimize(tape, loss, knobs)
