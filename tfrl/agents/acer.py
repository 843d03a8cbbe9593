"""Actor-critic with experience replay."""

import math

import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.agents.on_policy import discounts
from tfrl.configs.algorithms import ACERConfig
from tfrl.models.actor_critic import ActorCriticModel, ActorCriticNetwork
from tfrl.models.torsos import UserTorso
from tfrl.ops import losses, returns
from tfrl.ops.control import Metrics, fold, merge_leading, repeat
from tfrl.ops.distributions import select
from tfrl.ops.trust_region import project_gradient
from tfrl.optim.roles import critic_weights
from tfrl.programs.compiled import Knobs
from tfrl.replay.buffer import Replay
from tfrl.spaces.batch import Batch

_TINY = 1e-8


class ACER(Agent[ACERConfig, ActorCriticModel]):
    """A step on each new batch, then `replay_ratio` steps on replayed sequences.

    Q learns Retrace targets. The policy follows the truncated importance-weighted gradient plus
    its bias correction, projected so that it leaves an average of past policies only slowly.
    Wang et al. 2017, arXiv:1611.01224, algorithms 1 and 2.

    Examples:
        >>> agent = tfrl.ACER(tfrl.make_env("CartPole-v1").spaces, replay_ratio=2)
    """

    config_class = ACERConfig
    takes_memory = False
    model_class = ActorCriticModel
    extras, replays = ("probs",), True

    def check_spaces(self) -> None:
        self.spaces.require_discrete("ACER")

    def default_model(self, torso: UserTorso | None) -> ActorCriticModel:
        options = self.torso_options(torso)
        shared = self.config.shared_torso
        return ActorCriticNetwork(self.spaces, q_critic=True, shared_torso=shared, **options)

    def configure_model(self) -> None:
        self.model.require_q_critic("ACER")

    def setup(self, num_envs: int) -> None:
        config = self.config
        capacity = max(config.buffer_size, config.rollout_length * num_envs)
        kept = {"probs": (self.spaces.mask_size,), "log_prob": ()}
        self.replay = Replay(self.spaces, capacity, num_envs=num_envs, extras=kept)
        self.add_state("replay", self.replay)
        critic = () if config.critic_learning_rate is None else critic_weights(self.model)
        weights = self.model.trainable_variables
        self.optimizer = self.make_optimizer(weights, "the loss", critic=critic)
        self.average = self.make_target()

    def schedules(self, before: int, after: int) -> dict[str, float]:
        ratio, number = self.config.replay_ratio, before // (after - before)
        due = math.floor((number + 1) * ratio) - math.floor(number * ratio)
        replays = due if after >= self.config.learning_starts else 0
        return super().schedules(before, after) | {"gradient_steps": 1.0 + replays}

    def update(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        self.replay.push(batch)
        batch = batch.replace(interrupted=None)  # As in a replayed one.

        def step(number: tf.Tensor) -> Metrics:
            (length, width), own = batch.reward.shape, fold(seed, number)
            replayed = self.replay.sample_sequences(width, length, seed=own)
            chosen = batch.map(lambda new, old: tf.where(number == 0, new, old), replayed)
            chosen, metrics = self.transformed(chosen, own)
            with self.minibatch(chosen):
                return metrics | self._gradient_step(chosen, knobs)

        return repeat(step, tf.cast(knobs["gradient_steps"], tf.int32))

    def _gradient_step(self, batch: Batch, knobs: Knobs) -> Metrics:
        config, steps = self.config, batch.map(merge_leading)
        weight = tf.cast(steps.valid, tf.float32)
        with self.average.active():
            average, _, _ = self._forward(steps.observation, steps.action_mask)
        with tf.GradientTape() as tape:
            probs, log_probs, q = self._forward(steps.observation, steps.action_mask)
            q_taken = select(q, steps.action)
            with tape.stop_recording(), self.model.passes.paused():
                target = self._retrace(batch, steps, q_taken, select(log_probs, steps.action))
                truncated, correction = losses.acer_coefficients(
                    probs, steps.extras["probs"], steps.action, q, target, config.importance_clip
                )
                # Gradients with respect to the probabilities, where the trust region is linear.
                log_safe = tf.math.log(probs + _TINY)
                ascent = (truncated + correction) / (probs + _TINY)
                ascent -= config.entropy_coef * (log_safe + 1)
                if steps.action_mask is not None:
                    ascent = tf.where(steps.action_mask, ascent, 0.0)
                if config.trust_region is not None:
                    kl_gradient = -average / (probs + _TINY)
                    ascent = project_gradient(ascent, kl_gradient, config.trust_region)
            q_loss = losses.weighted_mean(tf.square(q_taken - target), weight)
            gain = losses.weighted_mean(tf.reduce_sum(ascent * probs, -1), weight)
            loss = config.value_coef * q_loss - gain
        norm = self.optimizer.minimize(tape, loss, knobs)
        self.average.follow(config.tau)
        per_action = {
            "policy_loss": -(truncated + correction) * log_safe,
            "probability_loss": -truncated * log_safe,
            "bias_correction_loss": -correction * log_safe,
            "entropy_loss": probs * log_safe,
            "kl": average * (tf.math.log(average + _TINY) - log_safe),
            "value": probs * q * self.model.value_scale,
        }
        means = {
            k: losses.weighted_mean(tf.reduce_sum(v, -1), weight) for k, v in per_action.items()
        }
        return {"q_loss": q_loss, "grad_norm": norm, **means}

    def _forward(self, observation: tf.Tensor, mask: tf.Tensor | None) -> tuple[tf.Tensor, ...]:
        policy, q, _ = self.model.policy_and_critic(observation, mask)
        log_probs = policy.parts[0].log_probs  # type: ignore[attr-defined]
        return tf.exp(log_probs), log_probs, q

    def _retrace(self, batch: Batch, steps: Batch, q: tf.Tensor, log_prob: tf.Tensor) -> tf.Tensor:
        next_probs, _, next_q = self._forward(steps.next_observation, steps.next_action_mask)
        flat = (q, tf.reduce_sum(next_probs * next_q, -1), tf.exp(log_prob - steps.log_prob))
        q_t, value_tp1, ratio_t = (tf.reshape(part, batch.reward.shape) for part in flat)
        discount_t, continues_t = discounts(batch, self.config.gamma)
        reward_t, lambda_ = batch.reward, self.config.gae_lambda
        return merge_leading(
            returns.retrace_targets(
                reward_t, q_t, value_tp1, ratio_t, discount_t, continues_t, lambda_
            )
        )
