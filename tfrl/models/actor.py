"""The actor: a model's policy, called quickly on one batch size."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfrl.models.base import Model
from tfrl.models.inputs import POLICY_SCALE
from tfrl.models.sublayers import sublayers
from tfrl.programs.actor import FastActor


class Actor(FastActor):
    """`act` calls `model.serve` on `batch` rows, given as arrays in the order of `input_names`.

    It returns arrays in the order of `output_names`: the action's leaves for the environment;
    when sampling, those in the policy's scale, `log_prob` and the `extras`; then `state`.
    With `explore`, sampling takes the agent's `epsilon` as the last input.
    """

    def __init__(
        self,
        model: Model,
        batch: int,
        *,
        masked: bool,
        sample: bool,
        explore: bool = True,
        extras: Sequence[str] = (),
        eager: bool = False,
        calls: int = 1,
    ) -> None:
        self.model = model
        self._sample = sample
        example = model.example_inputs(batch, masked=masked, sample=sample)
        if sample and explore:
            example["epsilon"] = np.full(batch, 0.5, np.float32)
        self.input_names = list(example)
        actions = model.spaces.action_layout.names
        recorded = [*(POLICY_SCALE + name for name in actions), "log_prob", *extras]
        self.output_names = [*actions, *(recorded if sample else [])]
        self.output_names += ["state"] if model.state_size else []
        super().__init__(self._serve, list(example.values()), eager=eager, calls=calls)
        self._trace_model()

    def sync(self, values: Sequence[np.ndarray] | None = None) -> None:
        """Takes new weights, or traces anew if a constant such as a vocabulary has changed."""
        if self._revision == self.model.revision:
            super().sync(values)
        else:
            self._trace_model()

    def _trace_model(self) -> None:
        self._revision: int = self.model.revision
        self.build(sublayers(self.model), [embedding.table for embedding in self.model.embeddings])

    def _serve(self, *inputs: tf.Tensor) -> list[tf.Tensor]:
        named = dict(zip(self.input_names, inputs, strict=True))
        outputs = self.model.serve(named, deterministic=not self._sample)
        return [outputs[name] for name in self.output_names]
