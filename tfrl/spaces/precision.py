"""Chooses the leaves of an observation that stay in float64 until their mean is subtracted."""

from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.spaces.layout import Layout
from tfrl.spaces.leaf import NO_BOUND, Leaf

# From here on, float32 rounds whole numbers.
_LARGEST_EXACT = 2**24
# A float64 value of this size may be an offset, beside which float32 would blur small changes.
_LARGE = 1000


def precise_leaves(layout: Layout, first_observation: Any = None) -> list[str]:
    """The names of the leaves whose space allows large numbers that float32 would round.

    Float64 is slower, and most simulators that declare it have no need of it. So there are none if
    an environment's `first_observation`, one or a batch, and its bounds show no large value.
    """
    measured = [leaf for leaf in layout.leaves if leaf.is_measured]
    wide = [leaf for leaf in measured if _may_be_large(leaf)]
    if first_observation is None:
        return [leaf.name for leaf in wide]
    try:
        parts = layout.by_name(first_observation)
        large = [leaf for leaf in measured if _is_large(leaf, np.asarray(parts[leaf.name]))]
    except (UsageError, TypeError, ValueError):
        return []  # Copying this observation gives the better message.
    if not large and not any(map(_has_large_bounds, wide)):
        return []
    return sorted({leaf.name for leaf in (*wide, *large)})


def _may_be_large(leaf: Leaf) -> bool:
    is_open = np.abs([leaf.space.low, leaf.space.high], dtype=float).max() >= NO_BOUND
    return not np.can_cast(leaf.space.dtype, np.float32) and (is_open or _has_large_bounds(leaf))


def _large_from(leaf: Leaf) -> float:
    return _LARGE if leaf.space.dtype == np.float64 else _LARGEST_EXACT


def _is_large(leaf: Leaf, values: np.ndarray) -> bool:
    """Also where the space says float32, as it does by default, and the values are wider."""
    is_wide = not np.can_cast(values.dtype, np.float32)
    return is_wide and bool((np.abs(values, dtype=float) > _large_from(leaf)).any())


def _has_large_bounds(leaf: Leaf) -> bool:
    """Large in themselves, or for the distance between them."""
    low, high = np.clip(np.array([leaf.space.low, leaf.space.high], float), -NO_BOUND, NO_BOUND)
    size = np.maximum(-low, high)
    is_narrow = (low < high) & (size > _LARGE * (high - low))
    return bool(((size < NO_BOUND) & (is_narrow | (size > _large_from(leaf)))).any())
