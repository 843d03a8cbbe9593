"""What A2C, PPO, TRPO and IMPALA share: evaluating the model along a rollout."""

import dataclasses
from typing import Any, NamedTuple, TypeVar

import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.configs.agent import OnPolicyConfig
from tfrl.errors import UsageError
from tfrl.models.actor_critic import ActorCriticModel, ActorCriticNetwork
from tfrl.models.inputs import NoiseSpec
from tfrl.models.torsos import UserTorso
from tfrl.ops import losses, returns
from tfrl.ops.control import Metrics, merge_leading
from tfrl.optim.roles import critic_weights
from tfrl.spaces.batch import Batch
from tfrl.spaces.layout import map_structure

ConfigT = TypeVar("ConfigT", bound=OnPolicyConfig)


class Evaluation(NamedTuple):
    """The model's view of `[T, N]` steps. `state` is the memory after each, before any reset."""

    log_prob: tf.Tensor
    entropy: tf.Tensor
    value: tf.Tensor
    state: tf.Tensor | None = None


def discounts(batch: Batch, gamma: float) -> tuple[tf.Tensor, tf.Tensor]:
    """The `discount_t` and `continues_t` of the return estimators."""
    return gamma * tf.cast(~batch.terminated, tf.float32), tf.cast(batch.continues, tf.float32)


class OnPolicyAgent(Agent[ConfigT, ActorCriticModel]):
    """The base of actor-critics that learn from fresh rollouts. It takes the arguments of `Agent`.

    A subclass sets `config_class` and writes `update(batch, knobs, seed)`, with the help of
    `evaluate`, `advantages`, `joint_loss` and `optimizer`. examples/custom_algorithm.py is a whole
    one.
    """

    model_class = ActorCriticModel

    def default_model(self, torso: UserTorso | None) -> ActorCriticModel:
        config, options = self.config, self.torso_options(torso) | self.memory_options()
        return ActorCriticNetwork(
            self.spaces, shared_torso=config.shared_torso, sde=config.sde, **options
        )

    def configure_model(self) -> None:
        if self.config.sde and not self.model.policy_head.sde_features:
            raise UsageError("sde applies to the stock model. Your own passes sde_features.")
        self.model.set_log_std(self.config.log_std_init)

    @property
    def noise(self) -> NoiseSpec:
        hold = self.config.sde_every if self.model.policy_head.sde_features else 1
        return dataclasses.replace(self.model.noise, hold=hold)

    def setup(self, num_envs: int) -> None:
        critic = critic_weights(self.model) if self.config.critic_learning_rate is not None else ()
        weights = self.model.trainable_variables
        self.optimizer = self.make_optimizer(weights, "the loss", critic=critic)

    def evaluate(self, batch: Batch) -> Evaluation:
        """Runs the current model over a batch; a memory starts from the batch's first state."""
        if self.model.state_size:
            now = self._unroll(batch)
            self.model.passes.note(lambda: self._training_pass(batch))
            return now
        flat = batch.map(merge_leading)
        outputs = self._evaluate_steps(flat.observation, flat.action, flat.action_mask, None)
        return Evaluation(*(tf.reshape(part, batch.reward.shape) for part in outputs[:3]))

    def next_values(self, batch: Batch, now: Evaluation) -> tf.Tensor:
        """V of each step's own next observation `[T, N]`, given the memory after that step."""
        with self.model.passes.paused():
            if not self.compiler.use_xla and now.state is None:
                return tf.stop_gradient(self._shifted_values(batch, now.value))
            observation, state = map_structure(merge_leading, (batch.next_observation, now.state))
            _, value, _ = self.model.policy_and_critic(observation, None, state)
        return tf.stop_gradient(tf.reshape(value, batch.reward.shape))

    def advantages(self, batch: Batch, now: Evaluation) -> tf.Tensor:
        """GAE `[T, N]`."""
        return returns.generalized_advantages(
            batch.reward,
            tf.stop_gradient(now.value),
            self.next_values(batch, now),
            *discounts(batch, self.config.gamma),
            self.config.gae_lambda,
        )

    def critic_metrics(self, value: tf.Tensor, target: tf.Tensor, weight: tf.Tensor) -> Metrics:
        """Values and advantages in reward units, and how well the critic predicted its targets."""
        scale = self.model.value_scale
        return {
            "value": losses.weighted_mean(value, weight) * scale,
            "advantage": losses.weighted_mean(target - value, weight) * scale,
            "explained_variance": losses.explained_variance(value, target, weight),
        }

    def joint_loss(
        self, policy: tf.Tensor, value: tf.Tensor, entropy: tf.Tensor, weight: tf.Tensor
    ) -> Metrics:
        """`loss = policy + value_coef * value - entropy_coef * entropy` and its mean parts."""
        policy, value, entropy = (losses.weighted_mean(x, weight) for x in (policy, value, entropy))
        loss = policy + self.config.value_coef * value  # type: ignore[attr-defined]
        if tf.is_tensor(self.config.entropy_coef) or self.config.entropy_coef:
            loss -= self.config.entropy_coef * entropy
        return {"loss": loss, "policy_loss": policy, "value_loss": value, "entropy_loss": -entropy}

    def _shifted_values(self, batch: Batch, value: tf.Tensor) -> tf.Tensor:
        """Runs the model only on results that no row holds. Their number varies, so not in XLA."""
        follows = batch.continues[:-1] & batch.valid[1:]
        places = tf.where(tf.concat([~follows, tf.ones_like(batch.valid[:1])], 0))
        observation = map_structure(lambda x: tf.gather_nd(x, places), batch.next_observation)
        _, own, _ = self.model.policy_and_critic(observation)
        return tf.tensor_scatter_nd_update(tf.roll(value, -1, 0), places, own)

    def _evaluate_steps(
        self, observation: Any, action: Any, mask: Any, state: Any, **sequence: tf.Tensor
    ) -> Evaluation:
        policy, value, state = self.model.policy_and_critic(observation, mask, state, **sequence)
        if len(value.shape) != 1:
            raise UsageError(
                f"The model's value must be (batch,) or (batch, 1), got {value.shape}."
            )
        log_prob = policy.log_prob(self.spaces.action_layout.flatten(action))
        return Evaluation(log_prob, policy.entropy(), value, self.model.with_action(state, action))

    def _training_pass(self, batch: Batch) -> Any:
        """All steps at once, each with the memory that it had when it was collected."""
        observation, state = map_structure(merge_leading, (batch.observation, batch.state))
        return self.model(observation, state=state, training=True)

    def _unroll(self, batch: Batch) -> Evaluation:
        length, width = batch.reward.shape
        keep = tf.cast(batch.continues, tf.float32)
        inputs = (batch.observation, batch.action, batch.action_mask)
        if self.model.takes_sequences:
            rows = map_structure(merge_leading, (*inputs, batch.state))
            parts: tuple[Any, ...] = self._evaluate_steps(*rows, keep=keep)
            return Evaluation(*(tf.reshape(x, [length, width, *x.shape[1:]]) for x in parts))

        def step(t: tf.Tensor, state: tf.Tensor, outputs: list[tf.TensorArray]) -> tuple[Any, ...]:
            observation, action, mask = map_structure(lambda part: part[t], inputs)
            now = self._evaluate_steps(observation, action, mask, state)
            outputs = [array.write(t, part) for array, part in zip(outputs, now, strict=True)]
            return t + 1, now.state * keep[t][:, None], outputs

        shapes = [[width]] * 3 + [[width, self.model.state_size]]
        empty = [tf.TensorArray(tf.float32, length, element_shape=shape) for shape in shapes]
        *_, outputs = tf.while_loop(
            lambda t, *_: t < length, step, (0, batch.state[0], empty), maximum_iterations=length
        )
        stacked = zip(outputs, shapes, strict=True)
        return Evaluation(*(tf.ensure_shape(a.stack(), [length, *shape]) for a, shape in stacked))
