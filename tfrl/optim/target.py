"""Target networks, as copies of weights that stand in for the live ones."""

from typing import Any

import keras
import tensorflow as tf

from tfrl.ops.trust_region import flatten, unflatten
from tfrl.optim.grouping import Weights, group_smallest
from tfrl.programs.tracing import with_values
from tfrl.state import NamedVariables


class Target(NamedVariables):
    """A trailing copy of some of a model's weights. It is float32, or small steps would vanish."""

    def __init__(self, weights: Weights) -> None:
        self.named_weights = {name: w for name, w in weights.items() if "float" in w.dtype}
        self._groups = group_smallest(self.named_weights)
        copies = [tf.Variable(value, trainable=False) for value in self._live()]
        super().__init__(copies, self._groups.contents)

    def active(self) -> keras.StatelessScope:
        """A scope in which the model computes with the copy."""
        flat, apart = self._groups.flat, self._groups.apart
        values = self.variables[: len(apart)]
        if flat:
            values += unflatten(self.variables[-1], flat)
        return with_values([*apart, *flat], values)

    def follow(self, share: Any) -> None:
        """`copy = share * weights + (1 - share) * copy`."""
        for copy, value in zip(self.variables, self._live(), strict=True):
            copy.assign(share * value + (1 - share) * copy)

    def _live(self) -> list[tf.Tensor]:
        values = [tf.cast(tf.convert_to_tensor(w), tf.float32) for w in self._groups.apart]
        return [*values, flatten(self._groups.flat)] if self._groups.flat else values
