"""What the off-policy actor-critics share: critics and a policy, each with its own optimiser."""

from collections.abc import Callable
from typing import TypeVar

import keras
import tensorflow as tf

from tfrl.agents.base import ModelT
from tfrl.agents.off_policy import OffPolicyAgent
from tfrl.configs.algorithms import CriticsConfig
from tfrl.ops.control import Metrics
from tfrl.optim.rates import CRITIC_RATE
from tfrl.programs.compiled import Knobs
from tfrl.programs.tracing import dependencies
from tfrl.replay.buffer import Transitions

ConfigT = TypeVar("ConfigT", bound=CriticsConfig)


class CriticsAgent(OffPolicyAgent[ConfigT, ModelT]):
    def setup_optimizers(self, critics: Callable[[bool], tf.Tensor]) -> list[keras.Variable]:
        """Splits the weights by whether `critics(training)` uses them, and returns those."""
        trainable = self.model.trainable_variables
        # Weights that both use belong to the critics: the policy's loss would degrade them.
        critic, _ = dependencies(
            lambda: (critics(False), self.effects.losses_of(lambda: critics(True))), trainable
        )
        in_critic = set(map(id, critic))
        policy = [weight for weight in trainable if id(weight) not in in_critic]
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
        q: tf.Tensor,
        sample: Transitions,
        next_value: tf.Tensor,
        knobs: Knobs,
    ) -> tuple[Metrics, tf.Tensor]:
        """Moves `q [critics, B]`, which `tape` recorded, towards `reward + discount * next_value`.

        Returns the metrics and the absolute errors `[B]`.
        """
        target = sample.reward + sample.discount * next_value
        with tape:
            loss = tf.reduce_mean(tf.square(q - target) * sample.weight)
        metrics = {
            "critic_loss": loss,
            "q_value": tf.reduce_mean(q) * self.model.value_scale,
            "grad_norm": self.critic_optimizer.minimize(tape, loss, knobs),
        }
        return metrics, tf.reduce_mean(tf.abs(q - target), 0)
