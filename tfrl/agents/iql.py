"""Implicit Q-learning. It uses only public names, so it can serve as a pattern."""

from typing import Any

import tensorflow as tf

from tfrl.agents.off_policy import OffPolicyAgent
from tfrl.configs.offline import IQLConfig
from tfrl.models.action_critics import ActionCriticModel, ActionCriticNetwork
from tfrl.ops.losses import standardize, weighted_mean


class IQL(OffPolicyAgent[IQLConfig, ActionCriticModel]):
    """Learns the values of good actions without ever asking for one that its data lacks.

    With `A = min_i Q'_i(s, a) - V(s)` of a stored action, V descends `|expectile - (A < 0)| A^2`,
    Q learns `r + gamma V(s')`, and the policy ascends `exp(inverse_temperature A) log pi(a|s)`.
    Kostrikov et al. 2022, arXiv:2110.06169, algorithm 1. Unlike there, the A in the exponent is
    standardised over the minibatch, so one temperature suits rewards of any scale.

    Examples:
        >>> run = tfrl.train("iql", data="log.csv", updates=100)
    """

    config_class = IQLConfig
    model_class = ActionCriticModel

    def default_model(self, torso: Any) -> ActionCriticModel:
        options = self.torso_options(torso)
        return ActionCriticNetwork(self.spaces, critics=self.config.critics, **options)

    def setup(self, num_envs: int) -> None:
        super().setup(num_envs)
        example = self.model.example_batch(1)
        critic, others = self.split_weights(
            lambda training: self.model.q_values(example.observation, example.action, training)
        )
        self.critic_optimizer = self.make_optimizer(critic, "the Q loss", name="critic_optimizer")
        self.optimizer = self.make_optimizer(others, "the loss of the policy and the value")
        self.target = self.make_target(critic)

    def learn(self, sample: Any, knobs: Any, seed: tf.Tensor) -> tuple[dict[str, Any], tf.Tensor]:
        config, model, weight = self.config, self.model, sample.weight
        with self.target.active():
            target_q = tf.reduce_min(model.q_values(sample.observation, sample.action), 0)
        _, next_value = model(sample.next_observation)
        target = sample.reward + sample.discount * tf.reshape(next_value, [-1])

        with tf.GradientTape() as tape:
            error = model.q_values(sample.observation, sample.action, training=True) - target
            critic_loss = weighted_mean(tf.reduce_mean(tf.square(error), 0), weight)
        norm = self.critic_optimizer.minimize(tape, critic_loss, knobs)
        self.target.follow(config.tau)

        with tf.GradientTape() as tape:
            log_prob, value = model.log_prob_and_value(
                sample.observation, sample.action, sample.action_mask
            )
            advantage = target_q - value
            side = tf.where(advantage < 0, 1 - config.expectile, config.expectile)
            value_loss = weighted_mean(side * tf.square(advantage), weight)
            score = config.inverse_temperature * standardize(tf.stop_gradient(advantage), weight)
            copied = tf.exp(tf.minimum(score, tf.math.log(config.max_weight)))
            actor_loss = -weighted_mean(log_prob, copied * weight)
            loss = value_loss + actor_loss
        self.optimizer.minimize(tape, loss, knobs)

        metrics = {"critic_loss": critic_loss, "value_loss": value_loss, "actor_loss": actor_loss}
        metrics |= {"q_value": tf.reduce_mean(target_q) * model.value_scale, "grad_norm": norm}
        return metrics, tf.reduce_mean(tf.abs(error), 0)
