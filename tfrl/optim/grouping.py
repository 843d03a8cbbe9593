"""Keeps small weights as one vector, since an operation on each costs more than its arithmetic."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from tfrl.state import Shapes, shapes_of

Weights = Mapping[str, keras.Variable]
# Beyond this many numbers, XLA joins gradients more slowly than it steps them apart.
MAX_FLAT_SIZE = 16_384


class Grouping:
    """Divides named weights into those that stay `apart` and those in the `flat` vector.

    The groups are each weight that stays apart, and then the vector, if there is one.
    """

    def __init__(self, weights: Weights, is_flat: Sequence[bool]) -> None:
        self._is_flat = is_flat
        flat, apart = self.divide(list(weights.items()))
        self.flat, self.apart = ([weight for _, weight in side] for side in (flat, apart))
        groups = [[item] for item in apart] + [flat] * bool(flat)
        self.contents: list[Shapes] = [shapes_of(dict(group)) for group in groups]

    def divide(self, items: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """From one item for each weight: those of the flat weights, and those of the others."""
        pairs = list(zip(items, self._is_flat, strict=True))
        return [item for item, flat in pairs if flat], [item for item, flat in pairs if not flat]

    def group_variables(self) -> list[keras.Variable]:
        """A variable for each group: the weights that stay apart, and a new vector of zeros."""
        size = sum(math.prod(weight.shape) for weight in self.flat)
        vector = [keras.Variable(np.zeros(size, np.float32), name="flat_step")] if self.flat else []
        return [*self.apart, *vector]


def group_smallest(weights: Weights) -> Grouping:
    """Puts the smallest weights without a constraint into the vector, up to `MAX_FLAT_SIZE`."""
    sizes = np.array([math.inf if w.constraint else math.prod(w.shape) for w in weights.values()])
    order = np.argsort(sizes, kind="stable")
    is_flat = np.zeros(len(sizes), bool)
    is_flat[order] = np.cumsum(sizes[order]) <= MAX_FLAT_SIZE
    return Grouping(weights, (is_flat & (is_flat.sum() > 1)).tolist())
