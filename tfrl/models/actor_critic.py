"""Models with a stochastic policy and a critic."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.models.base import Decision, Model, Tensors
from tfrl.models.dense import head
from tfrl.models.encoder import ObservationEncoder
from tfrl.models.heads import Policy, PolicyHead
from tfrl.models.history import Role
from tfrl.models.inputs import APPLIED_LOG_PROB, NoiseSpec, require_probabilities
from tfrl.models.pointer import action_head, without_padding
from tfrl.models.recurrence import make_cell, remember, state_size_of, states_before
from tfrl.models.torsos import Torso, UserTorso, flat_features
from tfrl.models.user_torsos import user_torsos
from tfrl.spaces.description import Spaces


class ActorCriticModel(Model):
    """Subclass this and write `call(observation)`, returning `(logits, value)`.

    `logits` is `[B, self.logits_size]`: logits of choices and means of Box actions, leaf by leaf.
    `value` is `[B]` or `[B, 1]`; for ACER and SAC it is Q, `[B, n]`. One with memory sets
    `state_size` and writes `call(observation, state=None)`, returning `(logits, value, state)`.

    Args:
        spaces: `env.spaces`.
        log_std_init: The first log deviation of Box actions, whose bounds span -1 to 1.
        sde_features: For state-dependent noise, the number of features that it depends on.
        **kwargs: As for `keras.Model`.

    Examples:
        >>> class Linear(tfrl.ActorCriticModel):
        ...     def __init__(self, spaces):
        ...         super().__init__(spaces)
        ...         self.logits = keras.layers.Dense(self.logits_size)
        ...         self.value = keras.layers.Dense(1)
        ...
        ...     def call(self, observation):
        ...         return self.logits(observation), self.value(observation)
        >>> agent = tfrl.PPO(tfrl.make_env("CartPole-v1").spaces, model=Linear)
    """

    def __init__(
        self, spaces: Spaces, *, log_std_init: float = 0.0, sde_features: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(spaces, **kwargs)
        self.policy_head = PolicyHead(spaces, log_std_init, sde_features, name="policy_head")
        self.logits_size = self.policy_head.size

    @property
    def noise(self) -> NoiseSpec:
        return NoiseSpec(uniform=self.spaces.mask_size, normal=self.policy_head.normal_size)

    def policy_and_critic(
        self,
        observation: Any,
        mask: tf.Tensor | None = None,
        state: tf.Tensor | None = None,
        **sequence: tf.Tensor,
    ) -> tuple[Policy, tf.Tensor, tf.Tensor | None]:
        """The action distribution, the critic's `[B]` or `[B, n]`, and the next state.

        This is always inference mode: dropout would move probability ratios away from 1.
        """
        observation, memory = self.recall(observation, state, Role.POLICY)
        outputs = self(observation, training=False, **memory, **sequence)
        if not isinstance(outputs, tuple | list) or len(outputs) != 2 + len(memory):
            expected = "(logits, value, state)" if memory else "(logits, value)"
            raise UsageError(f"{type(self).__name__}.call must return {expected}.")
        mask = without_padding(self.spaces, observation, mask)
        policy = self.policy_head.distribution(outputs[0], mask)
        return policy, self._checked_critic(outputs[1]), outputs[2] if memory else None

    def set_log_std(self, value: float | None) -> None:
        """Gives every continuous action this log deviation, unless it is `None`."""
        if value is not None and self.policy_head.normal_size:
            self.policy_head.log_std.assign(np.full(self.policy_head.log_std.shape, value))

    def log_prob_and_value(
        self, observation: Any, action: Any, mask: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Of a batch's raw observations and its actions, under the present weights; both `[B]`."""
        policy, value, _ = self.policy_and_critic(observation, mask)
        return policy.log_prob(self.spaces.action_layout.flatten(action)), value

    def each_critic(self, observation: Any, training: bool = False) -> tf.Tensor:
        """Q `[critics, B, n]` of raw observations, for SAC. A model with several overrides this."""
        observation, memory = self.recall(observation)
        return self(observation, training=training, **memory)[1][None]

    def require_q_critic(self, algorithm: str) -> None:
        _, q, _ = self.policy_and_critic(self.example_observation(1))
        if len(q.shape) != 2:
            raise UsageError(
                f"{algorithm} needs a model that returns logits and Q-values, both of "
                f"shape (batch, {self.spaces.mask_size}), for two or more actions."
            )

    def decide(self, observation: Any, inputs: Tensors, deterministic: bool) -> Decision:
        policy, value, state = self.policy_and_critic(
            observation, inputs.get("action_mask"), inputs.get("state")
        )
        action = policy.mode() if deterministic else policy.sample(inputs)
        extras = {APPLIED_LOG_PROB: policy.applied_log_prob(action)} if self.noise.normal else {}
        if len(value.shape) == 2:
            extras["probs"] = policy.parts[0].probs  # type: ignore[attr-defined]
            value = tf.reduce_sum(extras["probs"] * value, -1)
        return Decision(action, value, policy.log_prob(action), state, extras)

    def predict_probabilities(
        self, obs: Any, *, action_mask: Any = None, state: Any = None, episode_start: Any = None
    ) -> Any:
        """The chance that `step` samples each action: `[batch, n]`, or `[n]` for one observation.

        A masked action has 0. For MultiDiscrete, Dict and Tuple actions the chances of all parts
        stand side by side, as in a flat mask; a MultiBinary gives each switch's off and on.
        """
        require_probabilities(self.spaces)
        given = obs, action_mask, state, episode_start
        return self._predict(self._probabilities, *given, needs_critic=False)

    def predict_q(self, obs: Any, *, action_mask: Any = None, state: Any = None) -> np.ndarray:
        """Q `[batch, n]` of a Q-critic, in reward units. A masked action has `-inf`."""
        return self._predict(self._q_in_reward_units, obs, action_mask, state)

    def _forward(self, observation: Any, *args: Any, **kwargs: Any) -> Any:
        """With `critic_only`, a second pass gives the value. The memory is that of the first."""
        outputs = super()._forward(observation, *args, **kwargs)
        if not self.spaces.critic_only or not isinstance(outputs, tuple | list):
            return outputs
        if (keep := kwargs.pop("keep", None)) is not None:
            extra = self.remembers_action * self.encoded_action_size
            kwargs["state"] = states_before(kwargs["state"], outputs[2], keep, extra)
        privileged = keras.Model.__call__(self, self.encoder(observation), *args, **kwargs)
        return outputs[0], *privileged[1:2], *outputs[2:]

    def _probabilities(self, observation: Any, inputs: Tensors) -> tf.Tensor:
        mask, state = inputs.get("action_mask"), inputs.get("state")
        return self.policy_and_critic(observation, mask, state)[0].probabilities()

    def _q_in_reward_units(self, observation: Any, inputs: Tensors) -> tf.Tensor:
        _, q, _ = self.policy_and_critic(observation, None, inputs.get("state"))
        if len(q.shape) != 2:
            raise UsageError("This model's critic gives V, not Q. Use action_value(obs)[1].")
        return tf.where(inputs.get("action_mask", True), q * self.value_scale, -np.inf)

    def _checked_critic(self, value: tf.Tensor) -> tf.Tensor:
        shape = tuple(value.shape[1:])
        if shape == (1,):
            return tf.squeeze(value, 1)
        if not shape or (self.spaces.is_discrete and shape == (self.logits_size,)):
            return value
        raise UsageError(f"The model's value must be (batch,) or (batch, 1), got {value.shape}.")


@keras.saving.register_keras_serializable(package="tfrl")
class ActorCriticNetwork(ActorCriticModel):
    """The stock actor-critic: one torso or two, an optional memory after each, and linear heads.

    `torso_options` go to `Torso`. With `q_critic` the critic gives Q for each action.
    """

    def __init__(
        self,
        spaces: Spaces,
        *,
        hidden: Sequence[int] = (64, 64),
        shared_torso: bool | None = None,
        torso: UserTorso | None = None,
        recurrent: str | None = None,
        recurrent_size: int = 64,
        previous_action: bool = False,
        log_std_init: float = 0.0,
        sde: bool = False,
        q_critic: bool = False,
        name: str | None = None,
        **torso_options: Any,
    ) -> None:
        if shared_torso is None:
            shared_torso = any(leaf.shows_image for leaf in spaces.observation_layout.leaves)
        layers = user_torsos(torso, 1 if shared_torso else 2)
        torsos = [
            Torso(spaces, hidden=hidden, orthogonal=True, layer=layer, name=part, **torso_options)
            for layer, part in zip(layers, ("policy_torso", "critic_torso"), strict=False)
        ]
        sde_features = (recurrent_size if recurrent else _width(torsos[0], spaces)) if sde else 0
        super().__init__(
            spaces, log_std_init=log_std_init, sde_features=sde_features, name=name, dtype="float32"
        )
        self.torsos = torsos
        self.cells = [make_cell(recurrent, recurrent_size) for _ in torsos] if recurrent else []
        self._set_memory(state_size_of(self.cells), previous_action)
        self.logits = action_head(spaces, self.logits_size, 0.01, "logits")
        self._has_q_critic = q_critic
        if q_critic:
            self.critic = action_head(spaces, self.logits_size, 1.0, "critic")
        else:
            self.critic = head(1, 1.0, "critic")
        self._adopt_torsos(torso, layers)

    @property
    def takes_sequences(self) -> bool:
        return type(self) is ActorCriticNetwork

    def call(
        self,
        observation: Any,
        state: tf.Tensor | None = None,
        training: bool = False,
        keep: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, ...]:
        """With `keep [T, N]`, the rows are T steps of N sequences; see `remember`."""
        outputs = [torso(observation, training=training, with_items=True) for torso in self.torsos]
        features = [own[0] for own in outputs]
        memory = []
        if self.cells:
            state = self.recall(features, state)[1]["state"]
            features, next_state = remember(self.cells, features, state, keep, self._running_cells)
            memory.append(next_state)
        logits = self.logits(features[0], *outputs[0][1:])
        if self.policy_head.sde_features:
            logits = flat_features([logits, features[0]])
        items = outputs[-1][1:] if self._has_q_critic else []
        return logits, self.critic(features[-1], *items), *memory


def _width(torso: Torso, spaces: Spaces) -> int:
    layout = spaces.observation_layout
    return int(torso(ObservationEncoder(spaces)(layout.unflatten(layout.zeros(1)))).shape[-1])
