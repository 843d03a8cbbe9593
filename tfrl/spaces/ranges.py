"""The lowest and highest value of each feature of an observation. NumPy only."""

from collections.abc import Collection, Mapping
from typing import Any, Self

import numpy as np

from tfrl.spaces.description import Spaces
from tfrl.spaces.features import CANDIDATES, MISSING, candidates_leaf, state_leaves
from tfrl.spaces.leaf import Leaf, key_of

Arrays = Mapping[str, np.ndarray]


class Ranges:
    """The ranges of the numbers in a Box, but for images, ids, masks and a graph's edges.

    The items of a set, and candidates, share one range for each of their features. Their padding
    and missing values lie in no range and outside none.

    Attributes:
        limits: The lowest and the highest values of each leaf that `widen` has had. A feature
            that never had a value spans from infinity down to minus infinity.
    """

    def __init__(self, spaces: Spaces) -> None:
        layout = spaces.observation_layout
        self._spaces, self._candidates = spaces, candidates_leaf(spaces)
        self._item_masks = {x.name: own.mask for own in layout.sets for x in own.columns}
        masks = [*spaces.mask_leaves, *(own.mask for own in layout.sets)]
        self._leaves = {
            leaf.name: leaf
            for leaf in layout.leaves
            if (leaf.is_measured or (leaf.is_box and leaf.kind == "raw")) and leaf.item_axes < 2
            if not any(leaf is mask for mask in masks)
        }
        self.limits: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    @classmethod
    def from_dict(cls, spaces: Spaces, stored: Mapping[str, Any]) -> Self:
        ranges = cls(spaces)
        for name, leaf in ranges._leaves.items():
            if name in stored:
                low, high = (np.array(stored[name][end], leaf.dtype) for end in ("low", "high"))
                never = np.isnan(low)
                ranges.limits[name] = np.where(never, np.inf, low), np.where(never, -np.inf, high)
        return ranges

    def to_dict(self, leaves: Collection[str] | None = None) -> dict[str, Any]:
        """As JSON, for all leaves or for these. A feature that never had a value has `None`."""
        return {
            name: {"low": _as_json(low), "high": _as_json(high)}
            for name, (low, high) in self.limits.items()
            if leaves is None or name in leaves
        }

    @property
    def names(self) -> list[str]:
        """Of the features, in the order of the columns of `outside`."""
        return [x for name in self.limits for x in feature_names(self._spaces, self._leaves[name])]

    def by_feature(self) -> dict[str, tuple[float, float]]:
        """`(low, high)` by the feature's name."""
        ends = (zip(low.flat, high.flat, strict=True) for low, high in self.limits.values())
        pairs = [(_shortest(low), _shortest(high)) for own in ends for low, high in own]
        return dict(zip(self.names, pairs, strict=True))

    def widen(self, arrays: Arrays) -> None:
        """Takes in observations `[B, ...]` by leaf. Leaves may be left out."""
        for name, leaf in self._leaves.items():
            if name in arrays:
                values = self._known(leaf, arrays)
                axes = (0, 1) if _has_items(leaf) else 0
                low, high = self.limits.get(name, (np.inf, -np.inf))
                self.limits[name] = (
                    np.asarray(np.fmin(low, np.fmin.reduce(values, axes, initial=np.inf))),
                    np.asarray(np.fmax(high, np.fmax.reduce(values, axes, initial=-np.inf))),
                )

    def outside(self, arrays: Arrays) -> np.ndarray:
        """Which features of the observations `[B, ...]` lie outside their range, as `[B, F]`."""
        parts = []
        for name, (low, high) in self.limits.items():
            values = self._known(self._leaves[name], arrays)
            outside = (values < low) | (values > high)
            if outside.ndim > low.ndim + 1:
                outside = np.asarray(outside.any(axis=1))
            parts.append(outside.reshape(len(values), -1))
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def within_declared_bounds(self) -> list[str]:
        """The leaves whose space declares bounds, and whose ranges lie within them."""
        leaves = [self._leaves[name] for name in self.limits]
        return [
            leaf.name
            for leaf, (low, high) in zip(leaves, self.limits.values(), strict=True)
            if not _has_items(leaf)  # Their padding may be anything.
            if (leaf.space.bounded_below | leaf.space.bounded_above).any()
            if (low >= leaf.space.low.astype(leaf.dtype)).all()
            if (high <= leaf.space.high.astype(leaf.dtype)).all()
        ]

    def _known(self, leaf: Leaf, arrays: Arrays) -> np.ndarray:
        """The leaf as the network gets it, with NaN for padding and for what is missing."""
        values = arrays[leaf.name].astype(leaf.dtype, copy=False)
        if leaf is self._candidates:
            values = np.where(values.any(axis=-1, keepdims=True), values, np.nan)
        elif mask := self._item_masks.get(leaf.name):
            is_item = np.expand_dims(arrays[mask.name] != 0, tuple(range(2, values.ndim)))
            values = np.where(is_item, values, np.nan)
        return np.where(values > MISSING / 2, values, np.nan) if self._spaces.features else values


def feature_names(spaces: Spaces, leaf: Leaf) -> list[str]:
    """A log's names for the numbers of `leaf`, or else such as `speed` and `position[1]`.

    For a set or for candidates, these are the numbers of one item.
    """
    shape = leaf.shape[1:] if _has_items(leaf) else leaf.shape
    key, size = key_of(leaf.path) or "observation", int(np.prod(shape))
    schema = (spaces.features or {}).get("schema", {})
    if leaf is candidates_leaf(spaces) and len(schema.get("action_features") or ()) == size:
        return [f"{key}.{feature['name']}" for feature in schema["action_features"]]
    is_whole_state = [own.name for own in state_leaves(spaces)] == [leaf.name]
    if is_whole_state and len(schema.get("features", ())) == size:
        return [feature["name"] for feature in schema["features"]]
    return [key] if size == 1 else [f"{key}{list(index)}" for index in np.ndindex(shape)]


def _has_items(leaf: Leaf) -> bool:
    return bool(leaf.item_axes) or leaf.path == (CANDIDATES,)


def _shortest(number: np.floating[Any]) -> float:
    """0.05, not its float32 neighbour in full."""
    return float(str(number))


def _as_json(values: np.ndarray) -> Any:
    numbers = [_shortest(value) if np.isfinite(value) else None for value in values.flat]
    return np.array(numbers, object).reshape(values.shape).tolist()
