"""Behaviour cloning."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.configs.offline import BCConfig
from tfrl.models.actor_critic import ActorCriticModel, ActorCriticNetwork
from tfrl.models.pointer import without_padding
from tfrl.models.torsos import UserTorso
from tfrl.ops.control import Metrics, merge_leading
from tfrl.ops.losses import weighted_mean
from tfrl.programs.compiled import Knobs
from tfrl.spaces.batch import Batch


class BC(Agent[BCConfig, ActorCriticModel]):
    """Minimises `-log pi(a|s)` of the logged actions. Pomerleau 1988, ALVINN.

    Its model is PPO's and TRPO's, so they can start from its weights. Its value is zero.

    Examples:
        >>> run = tfrl.train("bc", "CartPole-v1", demos="log.csv", updates=100)
    """

    config_class = BCConfig
    model_class = ActorCriticModel
    takes_memory = False

    def default_model(self, torso: UserTorso | None) -> ActorCriticModel:
        options = self.torso_options(torso) | self.memory_options()
        model = ActorCriticNetwork(self.spaces, **options)
        model.initialize()
        model.critic.kernel.assign(tf.zeros(model.critic.kernel.shape))
        return model

    def configure_model(self) -> None:
        self.model.set_log_std(self.config.log_std_init)

    def setup(self, num_envs: int) -> None:
        example = self.model.example_batch(1)
        used, _ = self.split_weights(
            lambda training: self._log_prob(example.observation, example.action, None, training)
        )
        self.setup_optimizer(used)

    def setup_optimizer(self, used: Sequence[keras.Variable]) -> None:
        """For the weights that the loss has `used`, and those of the model's own losses."""
        trained = set(map(id, [*used, *self.optimization.effects.auxiliary.weights]))
        weights = [weight for weight in self.model.trainable_variables if id(weight) in trained]
        self.optimizer = self.make_optimizer(weights, "the cloning loss")

    def rollout_length(self, num_envs: int) -> int:
        return max(1, self.config.batch_size // num_envs)

    def loss(self, batch: Batch, *, training: bool = False) -> tf.Tensor:
        """The mean negative log-likelihood of the valid steps of a `[T, N]` batch."""
        flat = batch.map(merge_leading)
        log_prob = self._log_prob(flat.observation, flat.action, flat.action_mask, training)
        return -weighted_mean(tf.where(flat.valid, log_prob, 0.0), tf.cast(flat.valid, tf.float32))

    def update(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        with tf.GradientTape() as tape:
            loss = self.loss(batch, training=True)
        return {"cloning_loss": loss, "grad_norm": self.optimizer.minimize(tape, loss, knobs)}

    def _log_prob(self, observation: Any, action: Any, mask: Any, training: bool) -> tf.Tensor:
        logits = self.model(observation, training=training)[0]
        mask = without_padding(self.spaces, observation, mask)
        policy = self.model.policy_head.distribution(logits, mask)
        return policy.log_prob(
            [tf.convert_to_tensor(a) for a in self.spaces.action_layout.flatten(action)]
        )
