"""CrossQ: soft actor-critic with normalised critics in place of target networks."""

from typing import Any

import tensorflow as tf

from tfrl.agents.common.soft_control import SoftControlAgent
from tfrl.configs.algorithms import CrossQConfig
from tfrl.errors import UsageError
from tfrl.models.history import Role
from tfrl.models.torsos import UserTorso
from tfrl.ops.control import Metrics
from tfrl.programs.compiled import Knobs
from tfrl.programs.tracing import added_losses
from tfrl.replay.samples import Transitions
from tfrl.spaces.layout import map_structure

_ACTOR_METRICS = ("actor_loss", "actor_grad_norm", "entropy")


class CrossQ(SoftControlAgent[CrossQConfig]):
    """Critics learn `r + gamma (Q(s', a') - alpha log pi(a'|s'))` for `a' ~ pi`.

    `(s, a)` and `(s', a')` go through the critics as one batch, so their batch normalisation sees
    both, and the target needs no slow copy. The policy and alpha move as in SAC, once in
    `policy_delay` steps. Bhatt et al. 2024, arXiv:1902.05605.

    `Q = (1 - pessimism) mean_i Q_i + pessimism min_i Q_i`. The paper has `n_step=1`, SAC's target
    entropy, critics sixteen times as wide, and batch normalisation in the policy too.
    `weight_norm` and `categorical` follow XQC: Palenicek et al. 2025, arXiv:2509.25174.

    Examples:
        >>> agent = tfrl.CrossQ(tfrl.make_env("Pendulum-v1").spaces, hidden=(64, 64))
    """

    config_class = CrossQConfig
    has_target = False
    # More than SAC's, so that it still explores once it has found a gait.
    _entropy_per_action = -1 / 3

    def torso_options(self, torso: UserTorso | None) -> dict[str, Any]:
        own = {"weight_norm": self.config.weight_norm, "categorical": self.config.categorical}
        return super().torso_options(torso) | own | {"renormalized": True}

    def configure_model(self) -> None:
        super().configure_model()
        model, action = self.model, tf.zeros([2, self.model.encoded_action_size])
        _, assigned = added_losses(
            lambda: model.q_values(model.example_observation(2), action, training=True)
        )
        if all(assigned(weight) is None for weight in model.non_trainable_weights):
            raise UsageError(
                "CrossQ has no target network, so its critics need batch normalisation. Call such "
                "layers with `training` in your model's critics, or use sac."
            )

    def setup(self, num_envs: int) -> None:
        super().setup(num_envs)
        self._actor_metrics = tf.Variable(tf.zeros(len(_ACTOR_METRICS)), trainable=False)
        self.track({"latest": self._actor_metrics}, name="actor_metrics")

    def pooled_q(self, q: tf.Tensor) -> tf.Tensor:
        mean = tf.reduce_mean(q, 0)
        return mean + self.config.pessimism * (tf.reduce_min(q, 0) - mean)

    def learn(
        self, sample: Transitions, knobs: Knobs, seed: tf.Tensor
    ) -> tuple[Metrics, tf.Tensor]:
        temperature = self.temperature()
        turn = tf.cast(self.critic_optimizer.iterations, tf.int64) % self.config.policy_delay
        shape = [2, sample.reward.shape[0], self.model.action_size]
        noise = tf.random.stateless_normal(shape, seed)

        following = self.sample_action(sample.next_observation, noise[0], sample.next_action_mask)
        actions = _joined(self.flat_action(sample), following.action)
        with tf.GradientTape() as tape:
            pair = sample.observation, sample.next_observation
            both = [self.model.recall(observation, role=Role.CRITIC) for observation in pair]
            observations, memory = map_structure(_joined, *both)
            outputs = self.model.critic_outputs(observations, actions, True, **memory)
            now, after = tf.split(outputs, 2, 1)
        values = self.model.critic_values
        next_value = self.pooled_q(values.mean(after)) + following.bonus(temperature)
        metrics, error = self.descend_td_error(tape, now, values, sample, next_value, knobs)
        metrics |= self.limits.learn(sample, self.flat_action(sample), following.action)

        def actor_step() -> None:
            actor = self.actor_step(
                sample.observation, noise[1], temperature, knobs, sample.action_mask
            )
            self._actor_metrics.assign([actor[name] for name in _ACTOR_METRICS])

        tf.cond(turn == 0, actor_step, lambda: None)
        metrics |= zip(_ACTOR_METRICS, tf.unstack(self._actor_metrics), strict=True)
        return metrics | self.temperature_metrics(temperature), error


def _joined(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    return tf.concat([first, second], 0)
