"""The stock Q-model with a memory."""

from typing import Any

import keras
import tensorflow as tf

from tfrl.models.q import QNetwork
from tfrl.models.recurrence import make_cell, remember, state_size_of
from tfrl.spaces.description import Spaces


@keras.saving.register_keras_serializable(package="tfrl")
class RecurrentQNetwork(QNetwork):
    """`QNetwork` with an LSTM or a GRU between its torso and its head."""

    def __init__(
        self,
        spaces: Spaces,
        *,
        recurrent: str,
        recurrent_size: int = 64,
        previous_action: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(spaces, **options)
        self.cell = make_cell(recurrent, recurrent_size)
        self._set_memory(state_size_of([self.cell]), previous_action)

    @property
    def takes_sequences(self) -> bool:
        return type(self) is RecurrentQNetwork

    def call(  # type: ignore[override]
        self,
        observation: Any,
        state: tf.Tensor | None = None,
        training: bool = False,
        keep: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """With `keep [T, N]`, the rows are T steps of N sequences; see `remember`."""
        features, *items = self.torso(observation, training=training, with_items=True)
        state = self.recall(features, state)[1]["state"]
        (features,), state = remember([self.cell], [features], state, keep)
        return self._from_features(features, items), state
