"""The memory of the stock off-policy actor-critics."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.models.recurrence import make_cell, remember, state_size_of
from tfrl.models.torsos import Torso
from tfrl.spaces.description import Spaces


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
        options = torso_options | {"hidden": (units,)}
        self.torsos = [Torso(spaces, layer=layer, **options) for layer in layers]
        self.cells = [make_cell(kind, units) for _ in layers]
        self.size = state_size_of(self.cells)

    def build(self, observation_shape: Any) -> None:
        """Its layers build when they are first called."""

    def call(
        self,
        observation: Any,
        state: tf.Tensor,
        training: bool,
        keep: tf.Tensor | None,
        running: int | None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The output `[B, H]` for the policy, and the next state. The rest is as for `remember`."""
        features = [torso(observation, training=training) for torso in self.torsos]
        outputs, state = remember(self.cells, features, state, keep, running)
        return outputs[0], state

    def for_critics(self, observation: Any, state: tf.Tensor, training: bool) -> tf.Tensor:
        """The output `[B, H]` for the critics. It runs none of the policy's layers."""
        features = self.torsos[1](observation, training=training)
        return remember(self.cells[1:], [features], state[:, self.size // 2 :])[0][0]
