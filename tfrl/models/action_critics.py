"""Actor-critics that also have Q-critics of an observation and an action of any kind."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import keras
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.models.actor_critic import ActorCriticModel
from tfrl.models.dense import head
from tfrl.models.pointer import action_head
from tfrl.models.torsos import Torso, UserTorso
from tfrl.models.user_torsos import user_torsos
from tfrl.spaces.description import Spaces
from tfrl.spaces.layout import leaves_of


class ActionCriticModel(ActorCriticModel):
    """Subclass this for IQL. `call(observation)` returns `(logits, value)`, as for PPO.

    Also write `critics(observation, action, training)`, which gets the action as `encode_action`
    gives it, and returns a list of Q-values, each `[B]` or `[B, 1]`.

    Args:
        spaces: `env.spaces`.
        **kwargs: As for `ActorCriticModel`.

    Examples:
        >>> class Linear(tfrl.ActionCriticModel):
        ...     def __init__(self, spaces):
        ...         super().__init__(spaces)
        ...         self.logits = keras.layers.Dense(self.logits_size)
        ...         self.v, self.q = keras.layers.Dense(1), keras.layers.Dense(1)
        ...
        ...     def call(self, observation):
        ...         return self.logits(observation), self.v(observation)
        ...
        ...     def critics(self, observation, action, training):
        ...         return [self.q(tf.concat([observation, action], -1))]
        >>> agent = tfrl.IQL(tfrl.make_env("CartPole-v1").spaces, model=Linear)
    """

    def critics(self, observation: Any, action: tf.Tensor, training: bool) -> Sequence[tf.Tensor]:
        raise UsageError(
            f"{type(self).__name__} must define critics(observation, action, training)."
        )

    def q_values(self, observation: Any, action: Any, training: bool = False) -> tf.Tensor:
        """Every critic's value `[critics, B]` for a batch's raw observations and its actions."""
        if training:
            self.passes.note(lambda: self.q_values(observation, action, True), True)
        values = self.critics(self.encoder(observation), self.encode_action(action), training)
        return tf.stack([tf.reshape(tf.cast(value, tf.float32), [-1]) for value in values])

    def run_all_layers(self, observation: Any, training: bool) -> Any:
        layout = self.spaces.action_layout
        action = layout.unflatten(layout.zeros(leaves_of(observation)[0].shape[0]))
        return self(observation, training=training), self.q_values(observation, action, training)


@keras.saving.register_keras_serializable(package="tfrl")
class ActionCriticNetwork(ActionCriticModel):
    """The stock `ActionCriticModel`: a policy, a value and Q-critics, each with its own torso.

    Args:
        spaces: `env.spaces`.
        torso: The user's layers, as for an agent.
        critics: How many Q-critics.
        name: As for `keras.Model`.
        **torso_options: What an agent's `torso_options` gives, such as `hidden`.

    Examples:
        >>> model = tfrl.ActionCriticNetwork(tfrl.make_env("CartPole-v1").spaces, hidden=(32,))
    """

    def __init__(
        self,
        spaces: Spaces,
        *,
        torso: UserTorso | None = None,
        critics: int = 2,
        name: str | None = None,
        **torso_options: Any,
    ) -> None:
        super().__init__(spaces, name=name, dtype="float32")
        layers = user_torsos(torso, 2 + critics)
        self.torsos = [Torso(spaces, layer=layer, **torso_options) for layer in layers[:2]]
        self.logits = action_head(spaces, self.logits_size, 0.01, "logits")
        self.critic = head(1, None, "value")
        # A user's torso sees only the observation, so dense layers mix the action in after it.
        self.q_features = [layer for layer in layers[2:] if layer is not None]
        features = Spaces(gymnasium.spaces.Box(0, 1), spaces.action) if self.q_features else spaces
        self.q_torsos = [Torso(features, **torso_options) for _ in range(critics)]
        self.q_heads = [head(1, None, f"q_{index}") for index in range(critics)]
        self._adopt_torsos(torso, layers)

    def call(self, observation: Any, training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        logits = self.logits(*self.torsos[0](observation, training=training, with_items=True))
        return logits, self.critic(self.torsos[1](observation, training=training))

    def critics(self, observation: Any, action: tf.Tensor, training: bool) -> Sequence[tf.Tensor]:
        inputs = [layer(observation, training=training) for layer in self.q_features]
        parts = zip(
            inputs or [observation] * len(self.q_heads), self.q_torsos, self.q_heads, strict=True
        )
        return [output(torso(x, extra=action, training=training)) for x, torso, output in parts]
