"""PPO with a critic that sees the whole game."""

from typing import Any

import gymnasium
import tensorflow as tf

from tfrl.agents.on_policy import Evaluation
from tfrl.agents.ppo import PPO
from tfrl.models.actor_critic import ActorCriticNetwork
from tfrl.models.construction import building
from tfrl.models.weight_names import named_variables
from tfrl.ops import losses
from tfrl.ops.control import Metrics, fold, merge_leading, minibatch_indices, repeat
from tfrl.optim.roles import critic_weights, policy_weights
from tfrl.programs.compiled import Knobs
from tfrl.spaces.batch import Batch
from tfrl.spaces.description import Spaces


class MAPPO(PPO):
    """PPO whose advantages come from `V(o, s)`: the agent's observation and the game's state.

    That critic is no part of the model. The model's own `V(o)` follows it after each update, so
    that the value beside an action still means something. Yu et al. 2022, arXiv:2103.01955.

    Args:
        state: Holds the space of `s`, whose leaves a batch has as `extras["game_state"]` and
            `extras["next_game_state"]`.
    """

    def __init__(self, spaces: Spaces, *, state: Spaces, **arguments: Any) -> None:
        super().__init__(spaces, **arguments)
        leaves = [*self.spaces.observation_layout.leaves, *state.observation_layout.leaves]
        both = gymnasium.spaces.Tuple([leaf.space for leaf in leaves])
        self._critic_spaces = Spaces(both, gymnasium.spaces.Discrete(1))

    def setup(self, num_envs: int) -> None:
        with building(self.seed + 1, self.config.dtype_policy):
            options = self.torso_options(None)
            self.critic = ActorCriticNetwork(self._critic_spaces, shared_torso=True, **options)
            self.critic.initialize()
        if self.config.normalize_observations:
            self.critic.encoder.await_statistics()
        self.track(named_variables(self.critic), name="central_critic")
        central, own = self.critic.trainable_variables, critic_weights(self.model)
        has_rate = self.config.critic_learning_rate is not None
        in_own = set(map(id, own))
        auxiliary = [w for w in self.optimization.effects.auxiliary.weights if id(w) not in in_own]
        weights = list(
            {id(w): w for w in (*policy_weights(self.model), *auxiliary, *central)}.values()
        )
        self.optimizer = self.make_optimizer(
            weights, "the loss", critic=central if has_rate else ()
        )
        self._own_optimizer = own and self.make_optimizer(
            own, "the own critic's loss", name="own_critic_optimizer"
        )

    def evaluate(self, batch: Batch) -> Evaluation:
        value = self._central_value(batch.observation, batch.extras["game_state"])
        return super().evaluate(batch)._replace(value=value)

    def next_values(self, batch: Batch, now: Evaluation) -> tf.Tensor:
        value = self._central_value(batch.next_observation, batch.extras["next_game_state"])
        return tf.stop_gradient(value)

    def update(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        metrics = super().update(batch, knobs, seed)
        if self._own_optimizer:
            metrics |= self._fit_own_critic(batch, knobs, fold(seed, self.config.epochs))
        if self.config.normalize_observations:
            inputs = self._critic_inputs(batch.observation, batch.extras["game_state"])
            self.critic.encoder.update(inputs, tf.cast(merge_leading(batch.valid), tf.float32))
        return metrics

    def _critic_inputs(self, observation: Any, state: Any) -> tuple[tf.Tensor, ...]:
        leaves = (*self.spaces.observation_layout.flatten(observation), *state)
        return tuple(map(merge_leading, leaves))

    def _central_value(self, observation: Any, state: Any) -> tf.Tensor:
        """`[T, N]`."""
        _, value = self.critic(self._critic_inputs(observation, state), training=False)
        return tf.reshape(value, state[0].shape[:2])

    def _fit_own_critic(self, batch: Batch, knobs: Knobs, seed: tf.Tensor) -> Metrics:
        target = self._central_value(batch.observation, batch.extras["game_state"])
        flat = batch.replace(extras={"target": target}).map(merge_leading)
        indices, counted = minibatch_indices(flat.reward.shape[0], self.config.minibatch_size, seed)

        def step(row: tf.Tensor) -> Metrics:
            own = flat.map(lambda part: tf.gather(part, indices[row]))
            weight = tf.cast(own.valid, tf.float32) * counted[row]
            with tf.GradientTape() as tape:
                _, value, _ = self.model.policy_and_critic(own.observation, None, own.state)
                loss = losses.weighted_mean(tf.square(value - own.extras["target"]), weight)
            self._own_optimizer.minimize(tape, loss, knobs)  # type: ignore[union-attr]
            return {"own_value_loss": loss}

        return repeat(step, indices.shape[0])
