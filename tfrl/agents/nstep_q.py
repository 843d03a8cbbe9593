"""Q-learning from parallel environments, without replay."""

import tensorflow as tf

from tfrl.agents.common.q_learning import QLearningAgent
from tfrl.agents.on_policy import discounts
from tfrl.configs.algorithms import NStepQConfig
from tfrl.ops import losses, returns
from tfrl.ops.control import Metrics, merge_leading
from tfrl.ops.distributions import select
from tfrl.programs.compiled import Knobs
from tfrl.spaces.batch import Batch


class NStepQ(QLearningAgent[NStepQConfig]):
    """Regresses `Q(s_t, a_t)` on `r_t + ... + gamma^n max_a Q_target(s_{t+n}, a)`.

    n reaches to the end of the rollout, or is 1. Mnih et al. 2016, arXiv:1602.01783, algorithms 1
    and S2, run synchronously.

    Examples:
        >>> agent = tfrl.NStepQ(tfrl.make_env("CartPole-v1").spaces, rollout_length=10)
    """

    config_class = NStepQConfig
    takes_memory = False

    def update(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        config, steps = self.config, batch.map(merge_leading)
        self.copy_target_if_due(knobs)
        future = self.bootstrap(steps.next_observation, steps.next_action_mask)
        value_tp1 = tf.reshape(tf.reduce_mean(future, -1), batch.reward.shape)
        discount_t, continues_t = discounts(batch, config.gamma)
        if config.target_horizon == "one_step":
            continues_t = tf.zeros_like(continues_t)
        target = merge_leading(
            returns.n_step_returns(batch.reward, value_tp1, discount_t, continues_t)
        )
        weight = tf.cast(steps.valid, tf.float32)
        with tf.GradientTape() as tape:
            q = select(self.model.q_values(steps.observation, training=True), steps.action)
            each = losses.td_loss(target - q, config.loss, config.td_error_clip)
            loss = losses.weighted_mean(each, weight)
        return {
            "q_loss": loss,
            "q_value": losses.weighted_mean(q, weight) * self.model.value_scale,
            "td_error": losses.weighted_mean(tf.abs(target - q), weight) * self.model.value_scale,
            "grad_norm": self.descend(tape, loss, knobs),
        }
