"""Models with a tanh-squashed policy and critics of state and action."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces as gym

from tfrl.errors import UsageError
from tfrl.models.action_parts import box_size
from tfrl.models.base import Decision, Model, Tensors
from tfrl.models.dense import head
from tfrl.models.history import Role
from tfrl.models.inputs import NoiseSpec, observation_inputs, require_probabilities
from tfrl.models.memories import MemoriesModel
from tfrl.models.squashed import SquashedPolicy
from tfrl.models.torsos import Torso, UserTorso
from tfrl.models.user_torsos import user_torsos
from tfrl.models.values import CategoricalValues, ScalarValues, Values
from tfrl.ops.distributions import MultiCategorical
from tfrl.spaces.actions import require_bounds, to_policy_scale
from tfrl.spaces.description import Spaces
from tfrl.spaces.layout import leaves_of

_LOG_STD_RANGE = (-20.0, 2.0)


class ContinuousModel(Model):
    """Subclass this for DDPG, TD3, SAC and CrossQ, and write two methods.

    `call(observation)` returns the action before its tanh, `[B, self.action_size]`; for SAC and
    CrossQ, `(mean, log_std)`. `critics(observation, action, training)` takes actions in [-1, 1]
    and returns a list of Q-values, each `[B]` or `[B, 1]`. A deterministic policy samples with
    normal noise of the deviation `noise_std`, a weight that its agent sets.

    SAC and CrossQ also take actions with choices. `mean` then holds the Boxes' numbers first, and a
    logit for each value of each choice after them. Critics get the action as `encode_action` gives
    it. With a memory, both methods take `state=`, and `call` returns the next state last.

    Args:
        spaces: `env.spaces`.
        categorical: Each critic returns logits `[B, self.value_size]` of a range of values, and
            learns by cross-entropy.
        **kwargs: As for `keras.Model`.

    Examples:
        >>> class Linear(tfrl.ContinuousModel):
        ...     def __init__(self, spaces):
        ...         super().__init__(spaces)
        ...         self.mean, self.q = keras.layers.Dense(self.action_size), keras.layers.Dense(1)
        ...
        ...     def call(self, observation):
        ...         return self.mean(observation)
        ...
        ...     def critics(self, observation, action, training):
        ...         return [self.q(tf.concat([observation, action], -1))]
        >>> agent = tfrl.DDPG(tfrl.make_env("Pendulum-v1").spaces, model=Linear)
    """

    def __init__(self, spaces: Spaces, *, categorical: bool = False, **kwargs: Any) -> None:
        super().__init__(spaces, **kwargs)
        require_bounds(spaces, "This policy")
        if spaces.observation_layout.pointer:
            raise UsageError("This policy cannot point at the items of a set. Use sac, dqn or ppo.")
        self.action_size = box_size(spaces) + spaces.mask_size
        self.noise_std = self._add_scalar("noise_std", "zeros")
        self.critic_values: Values = CategoricalValues() if categorical else ScalarValues()
        self.value_size = math.prod(self.critic_values.shape)

    @property
    def noise(self) -> NoiseSpec:
        return NoiseSpec(uniform=self.action_size + 1, normal=box_size(self.spaces))

    def critics(self, observation: Any, action: tf.Tensor, training: bool) -> Sequence[tf.Tensor]:
        raise UsageError(
            f"{type(self).__name__} must define critics(observation, action, training)."
        )

    def q_values(
        self,
        observation: Any,
        action: tf.Tensor,
        training: bool = False,
        state: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """Every critic's value `[critics, B]` for raw observations and encoded actions."""
        return self.critic_values.mean(self.critic_outputs(observation, action, training, state))

    def critic_outputs(
        self,
        observation: Any,
        action: tf.Tensor,
        training: bool = False,
        state: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """`[critics, B, ...]`: the same before `critic_values` reads them."""
        observation, memory = self.recall(observation, state, Role.CRITIC)
        if training:
            self.passes.note(lambda: self.q_values(observation, action, True, **memory), True)
        return tf.stack(self.each_output(observation, action, training, **memory))

    def each_output(
        self,
        observation: Any,
        action: tf.Tensor,
        training: bool = False,
        state: tf.Tensor | None = None,
    ) -> list[tf.Tensor]:
        """`critic_outputs` as a list. The gradient of one then runs through no other critic."""
        observation, memory = self.recall(observation, state, Role.CRITIC)
        outputs = self.critics(self.encoder(observation), action, training, **memory)
        shape = self.critic_values.shape
        size = math.prod(shape)  # A subclass may have a `value_size` of its own.
        if any(output.shape[1:].num_elements() not in (None, size) for output in outputs):
            raise UsageError(
                f"{type(self).__name__}.critics must return a list of tensors of shape "
                f"(batch, {size}), got {[tuple(output.shape) for output in outputs]}."
            )
        return [tf.reshape(tf.cast(output, tf.float32), [-1, *shape]) for output in outputs]

    def run_all_layers(self, observation: Any, training: bool) -> Any:
        action = tf.zeros([leaves_of(observation)[0].shape[0], self.encoded_action_size])
        policy = super().run_all_layers(observation, training)
        return policy, self.q_values(observation, action, training)

    def predict_q(self, obs: Any, action: Any = None, *, state: Any = None) -> np.ndarray:
        """The lowest critic's Q `[batch]` in reward units, or a number for one observation.

        `action` is as the environment takes it; without one it is the policy's best.
        """
        if action is None:
            return self.step(obs, state=state, deterministic=True).value  # type: ignore[no-any-return]
        layout = self.spaces.action_layout
        checked, _ = observation_inputs(layout, action)
        scaled = to_policy_scale(self.spaces, layout.unflatten(list(checked.values())))
        return self._predict(
            self._q_in_reward_units, obs, None, state, extra=layout.by_name(scaled)
        )

    def _q_in_reward_units(self, observation: Any, inputs: Tensors) -> tf.Tensor:
        leaves = [inputs[name] for name in self.spaces.action_layout.names]
        return self._lowest_q(observation, leaves, inputs.get("state")) * self.value_scale

    def _lowest_q(self, observation: Any, leaves: list[Any], state: tf.Tensor | None) -> tf.Tensor:
        action = self.encode_action(self.spaces.action_layout.unflatten(leaves))
        return tf.reduce_min(self.q_values(observation, action, state=state), 0)

    def mean_and_log_std(self, observation: Any) -> tuple[tf.Tensor, tf.Tensor | None]:
        """The policy before its tanh, in inference mode; no `log_std` if it is deterministic."""
        return self._policy_outputs(observation, None)[:2]

    def choices(
        self, observation: Any, mask: tf.Tensor | None, state: tf.Tensor | None
    ) -> MultiCategorical:
        """The policy's distribution over the choices in an action."""
        mean, log_std, _ = self._policy_outputs(observation, state)
        return SquashedPolicy(self.spaces, mean, log_std, mask).choices  # type: ignore[return-value]

    def predict_probabilities(
        self, obs: Any, *, action_mask: Any = None, state: Any = None
    ) -> np.ndarray:
        """For actions without a Box, the chance that `step` samples each value of each choice."""
        require_probabilities(self.spaces)
        return self._predict(self._probabilities, obs, action_mask, state, needs_critic=False)

    def _probabilities(self, observation: Any, inputs: Tensors) -> tf.Tensor:
        return self.choices(observation, inputs.get("action_mask"), inputs.get("state")).flat_probs

    def decide(self, observation: Any, inputs: Tensors, deterministic: bool) -> Decision:
        mean, log_std, state = self._policy_outputs(observation, inputs.get("state"))
        policy = SquashedPolicy(
            self.spaces, mean, log_std, inputs.get("action_mask"), self.noise_std
        )
        noise = {} if deterministic else inputs
        action, log_prob = policy.act(*map(noise.get, ("normal", "uniform", "epsilon")))
        value = self._lowest_q(observation, policy.mode(), inputs.get("state"))
        return Decision(action, value, log_prob, state)

    def _policy_outputs(self, observation: Any, state: tf.Tensor | None) -> tuple[Any, Any, Any]:
        """The mean, any log deviation and any next state."""
        observation, memory = self.recall(observation, state, Role.POLICY)
        outputs = self(observation, training=False, **memory)
        outputs = list(outputs) if isinstance(outputs, tuple | list) else [outputs]
        state = outputs.pop() if memory else None
        if not 1 <= len(outputs) <= 2 or outputs[0].shape[1:] != [self.action_size]:
            raise UsageError(
                f"{type(self).__name__}.call must return actions of shape "
                f"(batch, {self.action_size}){' and then its state' * bool(memory)}, got "
                f"{outputs[0].shape if outputs else 'one tensor'}."
            )
        log_std = tf.clip_by_value(outputs[1], *_LOG_STD_RANGE) if outputs[1:] else None
        return outputs[0], log_std, state


@keras.saving.register_keras_serializable(package="tfrl")
class ContinuousNetwork(MemoriesModel, ContinuousModel):
    """The stock policy and critics, each with its own torso. Dropout acts in the critics only."""

    def __init__(
        self,
        spaces: Spaces,
        *,
        torso: UserTorso | None = None,
        critics: int = 2,
        stochastic: bool = False,
        renormalized: bool = False,
        categorical: bool = False,
        recurrent: str | None = None,
        recurrent_size: int = 64,
        previous_action: bool = True,
        name: str | None = None,
        **torso_options: Any,
    ) -> None:
        super().__init__(spaces, categorical=categorical, name=name, dtype="float32")
        layers = user_torsos(torso, 1 + critics + 2 * bool(recurrent))
        self.torso = Torso(spaces, layer=layers[0], name="policy_torso", **torso_options)
        self.mean = head(self.action_size, None, "mean")
        self.log_std = head(self.action_size, None, "log_std") if stochastic else None
        # A user's torso sees only the observation, so dense layers mix the action in after it.
        self.critic_features = [layer for layer in layers[1 : 1 + critics] if layer is not None]
        features = Spaces(gym.Box(0, 1), spaces.action) if self.critic_features else spaces
        self.critic_torsos = [
            Torso(
                features, name=f"critic_torso_{index}", renormalized=renormalized, **torso_options
            )
            for index in range(critics)
        ]
        self.critic_heads = [head(self.value_size, None, f"critic_{i}") for i in range(critics)]
        if recurrent:
            self._add_memories(
                recurrent, recurrent_size, previous_action, layers[-2:], **torso_options
            )
        self._adopt_torsos(torso, layers)

    def call(self, observation: Any, training: bool = False, state: tf.Tensor | None = None) -> Any:
        remembered, after = self._policy_memory(observation, state, training)
        features = self.torso(observation, extra=remembered, training=training)
        heads = [self.mean] if self.log_std is None else [self.mean, self.log_std]
        outputs = (*(output(features) for output in heads), *after)
        return outputs if outputs[1:] else outputs[0]

    def critics(
        self, observation: Any, action: tf.Tensor, training: bool, state: tf.Tensor | None = None
    ) -> Sequence[tf.Tensor]:
        if (remembered := self._critics_memory(observation, state, training)) is not None:
            action = tf.concat([action, remembered], -1)
        inputs = [layer(observation, training=training) for layer in self.critic_features]
        inputs = inputs or [observation] * len(self.critic_heads)
        parts = zip(inputs, self.critic_torsos, self.critic_heads, strict=True)
        return [output(torso(x, extra=action, training=training)) for x, torso, output in parts]
