"""Models with a tanh-squashed policy and critics of state and action."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces as gym

from tfrl.errors import UsageError
from tfrl.models.base import Decision, Model, Tensors
from tfrl.models.dense import head
from tfrl.models.inputs import NoiseSpec, observation_inputs
from tfrl.models.torsos import Torso, UserTorso, flat_features, user_torsos
from tfrl.ops.distributions import Gaussian, squashed_sample
from tfrl.spaces.actions import require_bounded_box, to_policy_scale
from tfrl.spaces.description import Spaces
from tfrl.spaces.layout import leaves_of

_LOG_STD_RANGE = (-20.0, 2.0)


class ContinuousModel(Model):
    """Subclass this for DDPG, TD3, SAC and CrossQ, and write two methods.

    `call(observation)` returns the action before its tanh, `[B, self.action_size]`; for SAC and
    CrossQ, `(mean, log_std)`. `critics(observation, action, training)` takes actions in [-1, 1]
    and returns a list of Q-values, each `[B]` or `[B, 1]`. A deterministic policy samples with
    normal noise of the deviation `noise_std`, a weight that its agent sets.

    Args:
        spaces: `env.spaces`.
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

    def __init__(self, spaces: Spaces, **kwargs: Any) -> None:
        super().__init__(spaces, **kwargs)
        require_bounded_box(spaces, "This policy")
        self.action_size = spaces.action_size
        self.noise_std = self._add_scalar("noise_std", "zeros")

    @property
    def noise(self) -> NoiseSpec:
        return NoiseSpec(uniform=self.action_size + 1, normal=self.action_size)

    def critics(self, observation: Any, action: tf.Tensor, training: bool) -> Sequence[tf.Tensor]:
        raise UsageError(
            f"{type(self).__name__} must define critics(observation, action, training)."
        )

    def q_values(self, observation: Any, action: tf.Tensor, training: bool = False) -> tf.Tensor:
        """Every critic's value `[critics, B]` for raw observations and flat actions."""
        if training:
            self.passes.note(lambda: self.q_values(observation, action, True), True)
        values = self.critics(self.encoder(observation), action, training)
        return tf.stack([tf.reshape(tf.cast(value, tf.float32), [-1]) for value in values])

    def run_all_layers(self, observation: Any, training: bool) -> Any:
        action = tf.zeros([leaves_of(observation)[0].shape[0], self.action_size])
        return self(observation, training=training), self.q_values(observation, action, training)

    def predict_q(self, obs: Any, action: Any = None) -> np.ndarray:
        """The lowest critic's Q `[batch]` in reward units, or a number for one observation.

        `action` is as the environment takes it; without one it is the policy's best.
        """
        if action is None:
            return self.step(obs, deterministic=True).value  # type: ignore[no-any-return]
        layout = self.spaces.action_layout
        checked, _ = observation_inputs(layout, action)
        scaled = to_policy_scale(self.spaces, layout.unflatten(list(checked.values())))
        actions = dict(zip(layout.names, layout.flatten(scaled), strict=True))
        return self._predict(self._q_in_reward_units, obs, extra=actions)

    def _q_in_reward_units(self, observation: Any, inputs: Tensors) -> tf.Tensor:
        action = flat_features([inputs[name] for name in self.spaces.action_layout.names])
        return tf.reduce_min(self.q_values(observation, action), 0) * self.value_scale

    def mean_and_log_std(self, observation: Any) -> tuple[tf.Tensor, tf.Tensor | None]:
        """The policy before its tanh, in inference mode; no `log_std` if it is deterministic."""
        outputs = self(observation, training=False)
        mean, log_std = outputs if isinstance(outputs, tuple | list) else (outputs, None)
        if mean.shape[1:] != [self.action_size]:
            raise UsageError(
                f"{type(self).__name__}.call must return actions of shape "
                f"(batch, {self.action_size}), got {mean.shape}."
            )
        return mean, None if log_std is None else tf.clip_by_value(log_std, *_LOG_STD_RANGE)

    def decide(self, observation: Any, inputs: Tensors, deterministic: bool) -> Decision:
        mean, log_std = self.mean_and_log_std(observation)
        action = best = tf.tanh(mean)
        noise = tf.zeros_like(mean) if deterministic else inputs["normal"]
        if log_std is not None:
            action, log_prob = squashed_sample(mean, log_std, noise)
        else:
            jitter = Gaussian(best, tf.math.log(self.noise_std + 1e-12))
            action = tf.clip_by_value(jitter.sample(noise), -1.0, 1.0)
            log_prob = jitter.log_prob(action)
        if "epsilon" in inputs:
            is_random = inputs["uniform"][:, :1] < inputs["epsilon"][:, None]
            action = tf.where(is_random, 2 * inputs["uniform"][:, 1:] - 1, action)
            log_prob = tf.where(is_random[:, 0], -self.action_size * math.log(2), log_prob)
        leaves = self.spaces.action_layout.leaves
        parts = tf.split(action, [leaf.size for leaf in leaves], -1)
        shaped = [tf.reshape(a, [-1, *leaf.shape]) for leaf, a in zip(leaves, parts, strict=True)]
        return Decision(shaped, tf.reduce_min(self.q_values(observation, best), 0), log_prob)


@keras.saving.register_keras_serializable(package="tfrl")
class ContinuousNetwork(ContinuousModel):
    """The stock policy and critics, each with its own torso. Dropout acts in the critics only."""

    def __init__(
        self,
        spaces: Spaces,
        *,
        torso: UserTorso | None = None,
        critics: int = 2,
        stochastic: bool = False,
        renormalized: bool = False,
        name: str | None = None,
        **torso_options: Any,
    ) -> None:
        super().__init__(spaces, name=name, dtype="float32")
        first, *others = user_torsos(torso, 1 + critics)
        self.torso = Torso(spaces, layer=first, name="policy_torso", **torso_options)
        self.mean = head(self.action_size, None, "mean")
        self.log_std = head(self.action_size, None, "log_std") if stochastic else None
        # A user's torso sees only the observation, so dense layers mix the action in after it.
        self.critic_features = [layer for layer in others if layer is not None]
        features = Spaces(gym.Box(0, 1), spaces.action) if self.critic_features else spaces
        self.critic_torsos = [
            Torso(
                features, name=f"critic_torso_{index}", renormalized=renormalized, **torso_options
            )
            for index in range(critics)
        ]
        self.critic_heads = [head(1, None, f"critic_{index}") for index in range(critics)]
        self._adopt_torsos(torso, [first, *others])

    def call(self, observation: Any, training: bool = False) -> Any:
        features = self.torso(observation, training=training)
        mean = self.mean(features)
        return mean if self.log_std is None else (mean, self.log_std(features))

    def critics(self, observation: Any, action: tf.Tensor, training: bool) -> Sequence[tf.Tensor]:
        inputs = [layer(observation, training=training) for layer in self.critic_features]
        inputs = inputs or [observation] * len(self.critic_heads)
        parts = zip(inputs, self.critic_torsos, self.critic_heads, strict=True)
        return [output(torso(x, extra=action, training=training)) for x, torso, output in parts]
