"""The memory of the stock off-policy actor-critics."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.models.base import Model
from tfrl.models.history import Role
from tfrl.models.recurrence import make_cell, remember, state_size_of
from tfrl.models.torsos import Torso
from tfrl.ops.control import merge_leading
from tfrl.spaces.batch import Batch
from tfrl.spaces.description import Spaces
from tfrl.spaces.layout import map_structure


class Memories(keras.layers.Layer):
    """A memory for the policy and one for the critics, each behind a torso of its own.

    The critics' loss would crowd out the policy's in a shared one. Ni et al. 2022,
    arXiv:2110.05038. Their outputs join the present observation in the layers that follow.

    Args:
        layers: The user's torso for each of the two, or `None`s.
    """

    def __init__(
        self, spaces: Spaces, kind: str, units: int, layers: Sequence[Any], **torso_options: Any
    ) -> None:
        super().__init__(name="memories", dtype="float32")
        options: dict[str, Any] = torso_options | {"hidden": (units,)}
        self.torsos = [Torso(spaces, layer=layer, **options) for layer in layers]
        self.cells = [make_cell(kind, units) for _ in layers]
        self.size = state_size_of(self.cells)

    def build(self, observation_shape: Any) -> None:
        """Its layers build when they are first called."""

    def call(
        self, observation: Any, state: tf.Tensor, training: bool, running: int | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The output `[B, H]` for the policy, and the next state. `running` is `remember`'s."""
        features = [torso(observation, training=training) for torso in self.torsos]
        outputs, state = remember(self.cells, features, state, running=running)
        return outputs[0], state

    def for_critics(self, observation: Any, state: tf.Tensor, training: bool) -> tf.Tensor:
        """The output `[B, H]` for the critics. It runs none of the policy's layers."""
        return self._run(Role.CRITIC, observation, state, training, None)[0]

    def along(
        self, observation: Any, state: tf.Tensor, keep: tf.Tensor, role: Role | None
    ) -> tf.Tensor:
        """The state after each step, as `remember` gives it. With a `role`, only that one moves."""
        half = self.size // 2
        parts = [
            self._run(own, observation, state, False, keep)[1][:, :half]
            if role in (own, None)
            else state[:, own * half : (own + 1) * half]
            for own in Role
        ]
        return tf.concat([*parts, state[:, self.size :]], -1)

    def _run(
        self, role: Role, observation: Any, state: tf.Tensor, training: bool, keep: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        half = self.size // 2
        own = tf.concat([state[:, role * half : (role + 1) * half], state[:, self.size :]], -1)
        features = self.torsos[role](observation, training=training)
        (output,), after = remember([self.cells[role]], [features], own, keep)
        return output, after


class MemoriesModel(Model):
    """A stock model that may have `Memories`. Without them, each output of a memory is `None`."""

    def states_after(self, steps: Batch, role: Role | None = None) -> tf.Tensor:
        raw, action, state = map_structure(
            merge_leading, (steps.observation, steps.action, steps.state)
        )
        observation, keep = self._call_inputs(raw), tf.cast(steps.continues, tf.float32)
        after = self.memories.along(observation, state, keep, role)
        return tf.reshape(self.with_action(after, action), steps.state.shape)

    def _add_memories(
        self, kind: str, units: int, previous_action: bool, layers: Sequence[Any], **options: Any
    ) -> None:
        self.memories = Memories(self.spaces, kind, units, layers, **options)
        self._set_memory(self.memories.size, previous_action)

    def _policy_memory(
        self, observation: Any, state: tf.Tensor | None, training: bool
    ) -> tuple[tf.Tensor | None, list[tf.Tensor]]:
        """The output for the policy, and what `call` returns last: the next state, or nothing."""
        if not self.state_size:
            return None, []
        state = self.recall(observation, state)[1]["state"]
        output, after = self.memories(
            observation, state, training=training, running=self._running_cells
        )
        return output, [after]

    def _critics_memory(
        self, observation: Any, state: tf.Tensor | None, training: bool
    ) -> tf.Tensor | None:
        if not self.state_size:
            return None
        state = self.recall(observation, state)[1]["state"]
        # The state goes on from step to step, so it must not hold what acting may lack.
        return self.memories.for_critics(self.encoder.for_policy(observation), state, training)
