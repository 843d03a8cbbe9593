"""The stock model of SAC for discrete actions."""

from typing import Any

import keras
import tensorflow as tf

from tfrl.models.actor_critic import ActorCriticModel
from tfrl.models.history import Role
from tfrl.models.memories import MemoriesModel
from tfrl.models.pointer import action_head
from tfrl.models.torsos import Torso, UserTorso
from tfrl.models.user_torsos import user_torsos
from tfrl.spaces.description import Spaces


@keras.saving.register_keras_serializable(package="tfrl")
class DiscreteCriticsNetwork(MemoriesModel, ActorCriticModel):
    """A policy and several Q-critics, each with its own torso. `call` gives the lowest Q."""

    def __init__(
        self,
        spaces: Spaces,
        *,
        torso: UserTorso | None = None,
        critics: int = 2,
        recurrent: str | None = None,
        recurrent_size: int = 64,
        previous_action: bool = True,
        name: str | None = None,
        **torso_options: Any,
    ) -> None:
        super().__init__(spaces, name=name, dtype="float32")
        layers = user_torsos(torso, 1 + critics + 2 * bool(recurrent))
        self.torso = Torso(spaces, layer=layers[0], name="policy_torso", **torso_options)
        self.logits = action_head(spaces, self.logits_size, 0.01, "logits")
        self.critic_torsos = [
            Torso(spaces, layer=layer, name=f"critic_torso_{index}", **torso_options)
            for index, layer in enumerate(layers[1 : 1 + critics])
        ]
        self.critic_heads = [
            action_head(spaces, self.logits_size, None, f"critic_{index}")
            for index in range(critics)
        ]
        if recurrent:
            self._add_memories(
                recurrent, recurrent_size, previous_action, layers[-2:], **torso_options
            )
        self._adopt_torsos(torso, layers)

    def call(
        self, observation: Any, training: bool = False, state: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, ...]:
        remembered, after = self._policy_memory(observation, state, training)
        features = self.torso(observation, extra=remembered, training=training, with_items=True)
        # Always in inference mode, so that a step of the policy moves no critic's statistics.
        lowest = tf.reduce_min(self._critics(observation, False, state), 0)
        return self.logits(*features), lowest, *after

    def each_critic(self, observation: Any, training: bool = False) -> tf.Tensor:
        observation, memory = self.recall(observation, role=Role.CRITIC)

        def critics() -> tf.Tensor:
            return self._critics(self.encoder(observation), training, memory.get("state"))

        if training:
            self.passes.note(critics, True)
        return critics()

    def run_all_layers(self, observation: Any, training: bool) -> Any:
        policy = super().run_all_layers(observation, training)
        return policy, self.each_critic(observation, training)

    def _critics(self, encoded: Any, training: bool, state: tf.Tensor | None) -> tf.Tensor:
        remembered = self._critics_memory(encoded, state, training)
        pairs = zip(self.critic_torsos, self.critic_heads, strict=True)
        return tf.stack(
            [
                q(*torso(encoded, extra=remembered, training=training, with_items=True))
                for torso, q in pairs
            ]
        )
