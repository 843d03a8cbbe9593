"""Parallelised Q-learning: no replay and no target network."""

import functools

import tensorflow as tf

from tfrl.agents.common.epochs import run_epoch
from tfrl.agents.common.q_learning import EpsilonGreedyAgent
from tfrl.agents.on_policy import discounts
from tfrl.configs.algorithms import PQNConfig
from tfrl.ops import losses, returns
from tfrl.ops.control import Metrics, fold, merge_leading, repeat
from tfrl.ops.distributions import apply_mask, select
from tfrl.programs.compiled import Knobs
from tfrl.spaces.batch import Batch
from tfrl.spaces.layout import map_structure


class PQN(EpsilonGreedyAgent[PQNConfig]):
    """Epochs of minibatch steps that regress `Q(s_t, a_t)` on the lambda-return of a rollout.

    `G_t = r_t + gamma ((1 - lambda) max_a Q(s_{t+1}, a) + lambda G_{t+1})`, by the weights that
    collected it. Layer normalisation and many environments keep that stable. Gallici et al. 2025,
    arXiv:2407.04811, algorithm 1.

    Examples:
        >>> agent = tfrl.PQN(tfrl.make_env("CartPole-v1").spaces, gae_lambda=0.8)
    """

    config_class = PQNConfig

    def update(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        batch = batch.replace(extras={"target": self.targets(batch)})
        step = functools.partial(self._gradient_step, knobs=knobs)
        return repeat(
            lambda epoch: run_epoch(self, step, batch, fold(seed, epoch)), self.config.epochs
        )

    def targets(self, batch: Batch) -> tf.Tensor:
        """The lambda-returns `[T, N]`."""
        state = self.model.states_after(batch) if self.model.state_size else None
        observation, state = map_structure(merge_leading, (batch.next_observation, state))
        next_q = tf.reshape(
            self.model.q_and_state(observation, state)[0], [*batch.reward.shape, -1]
        )
        value_tp1 = tf.reduce_max(apply_mask(next_q, batch.next_action_mask), -1)
        return returns.lambda_returns(
            batch.reward,
            value_tp1,
            *discounts(batch, self.config.gamma),
            self.config.gae_lambda,
        )

    def _gradient_step(self, batch: Batch, weight: tf.Tensor, knobs: Knobs) -> Metrics:
        config, scale = self.config, self.model.value_scale
        with tf.GradientTape() as tape:
            q = select(self.model.q_along(batch, True), batch.action)
            error = batch.extras["target"] - q
            each = losses.td_loss(error, config.loss, config.td_error_clip)
            loss = losses.weighted_mean(each, weight)
        return {
            "q_loss": loss,
            "q_value": losses.weighted_mean(q, weight) * scale,
            "td_error": losses.weighted_mean(tf.abs(error), weight) * scale,
            "grad_norm": self.optimizer.minimize(tape, loss, knobs),
        }
