"""Parallelised Q-learning: no replay and no target network."""

import functools
from typing import Any

import tensorflow as tf

from tfrl.agents.common.epochs import run_epoch
from tfrl.agents.common.q_learning import EpsilonGreedyAgent
from tfrl.agents.on_policy import discounts
from tfrl.configs.algorithms import PQNConfig
from tfrl.errors import UsageError
from tfrl.models.q import QModel
from tfrl.models.recurrent_q import RecurrentQNetwork
from tfrl.models.torsos import UserTorso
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

    def default_model(self, torso: UserTorso | None) -> QModel:
        config = self.config
        if not config.recurrent:
            return super().default_model(torso)
        memory = {"recurrent": config.recurrent, "recurrent_size": config.recurrent_size}
        options: dict[str, Any] = memory | self.torso_options(torso)
        return RecurrentQNetwork(self.spaces, dueling=config.dueling, **options)

    def configure_model(self) -> None:
        super().configure_model()
        if self.config.recurrent and not self.model.state_size:
            raise UsageError("recurrent applies to the stock model. Your own sets state_size.")

    def update(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        batch = batch.replace(extras={"target": self.targets(batch)})
        step = functools.partial(self._gradient_step, knobs=knobs)
        return repeat(
            lambda epoch: run_epoch(self, step, batch, fold(seed, epoch)), self.config.epochs
        )

    def targets(self, batch: Batch) -> tf.Tensor:
        """The lambda-returns `[T, N]`."""
        state = self._q_along(batch, False)[1] if self.model.state_size else None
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
            q = select(self._q_along(batch, True)[0], batch.action)
            error = batch.extras["target"] - q
            each = losses.td_loss(error, config.loss, config.td_error_clip)
            loss = losses.weighted_mean(each, weight)
        return {
            "q_loss": loss,
            "q_value": losses.weighted_mean(q, weight) * scale,
            "td_error": losses.weighted_mean(tf.abs(error), weight) * scale,
            "grad_norm": self.optimizer.minimize(tape, loss, knobs),
        }

    def _q_along(self, batch: Batch, training: bool) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Q `[T, N, n]`, and any memory `[T, N, S]` after each step."""
        if self.model.state_size:
            keep = tf.cast(batch.continues, tf.float32)
            return self.model.along_sequences(batch.observation, batch.state[0], keep, training)
        q = self.model.q_values(map_structure(merge_leading, batch.observation), training)
        return tf.reshape(q, [*batch.reward.shape, -1]), None
