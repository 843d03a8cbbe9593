"""Names the arrays that format 1 listed by position.

The list went through a learner's parts in the order of their creation. The order and grouping
within each kind of part are written down here, however that part is kept today.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.errors import UsageError

Arrays = dict[str, np.ndarray]
# For each stored array, the names of the values that lie in it one after another.
Groups = list[list[str]]
_MAX_FLAT_SIZE = 16_384
_LOSS_SCALE = ("loss_scale", "loss_scale_steps")
# By the first part of their names. Within each kind, the order is that of the spaces' leaves.
_REPLAY_ORDER = [
    *("reward", "terminated", "starts", "action", "extras", "frame", "current", "next"),
    *("frames", "frames_written", "priorities", "written", "dropped", "top_priority", "open"),
    "last",
]
_MISFIT = (
    "The stored weights do not fit this model. Use the model and network settings that the run "
    "was trained with."
)


class Part(NamedTuple):
    """One part of the learner that will load an old state.

    Attributes:
        state: Its present arrays by name. They give the shapes, and what an old state lacks.
        weights: For an optimiser or a target network, the shapes of its weights, in their order.
    """

    state: Mapping[str, Any]
    weights: Mapping[str, tuple[int, ...]] = {}


def name_weights(stored: Sequence[np.ndarray], policy: Mapping[str, Any]) -> Arrays:
    """A `stored` policy under the names of a present `policy`."""
    names = [name for name, value in policy.items() if not isinstance(value, dict)]
    if len(names) != len(stored):
        raise UsageError(_MISFIT)
    return dict(zip(names, map(np.asarray, stored), strict=True))


def name_variables(stored: Sequence[np.ndarray], parts: Mapping[str, Part]) -> dict[str, Arrays]:
    """The state of each of the `parts`, from a checkpoint's `stored` list."""
    left, named = list(stored), {}
    for name, part in parts.items():
        if part.weights:
            named[name], count = _ungrouped(left, part)
        else:
            order = _replay_order(part) if "starts" in part.state else list(part.state)
            named[name], count = dict(zip(order, left, strict=False)), len(order)
        if count > len(left):
            raise UsageError(_MISFIT)
        del left[:count]
    if left:
        raise UsageError(_MISFIT)
    return named


def _replay_order(replay: Part) -> list[str]:
    def place(name: str) -> int:
        kind = name.partition("/")[0]
        return _REPLAY_ORDER.index(kind if kind in _REPLAY_ORDER else "action")

    return sorted(replay.state, key=place)


def _ungrouped(stored: Sequence[np.ndarray], part: Part) -> tuple[Arrays, int]:
    """An optimiser's or a target's arrays from the front of `stored`, and how many they took."""
    is_target = "iteration" not in part.state
    names = [name for name in part.state if name not in _LOSS_SCALE]
    grouped = _grouped(part.weights) if is_target else _grouped_slots(names, part.weights)
    # Only an optimiser that treats every element alike had its weights grouped. The sizes tell.
    for groups in ([[name] for name in names], grouped):
        sizes = [[np.size(part.state[name]) for name in group] for group in groups]
        if [array.size for array in stored[: len(groups)]] == list(map(sum, sizes)):
            named = {
                name: piece.reshape(np.shape(part.state[name]))
                for group, own, array in zip(groups, sizes, stored, strict=False)
                for name, piece in zip(group, np.split(array.ravel(), np.cumsum(own)), strict=False)
            }
            return named, len(groups)
    raise UsageError(_MISFIT)


def _grouped(weights: Mapping[str, tuple[int, ...]]) -> Groups:
    """Each large weight alone, and then the smallest ones in one vector."""
    sizes = {name: math.prod(shape) for name, shape in weights.items()}
    ascending = sorted(sizes, key=sizes.__getitem__)
    totals = itertools.accumulate(sizes[name] for name in ascending)
    small = {name for name, total in zip(ascending, totals, strict=True) if total <= _MAX_FLAT_SIZE}
    if len(small) < 2:
        return [[name] for name in weights]
    return [*([name] for name in weights if name not in small), [n for n in weights if n in small]]


def _grouped_slots(names: Sequence[str], weights: Mapping[str, tuple[int, ...]]) -> Groups:
    """The counters, then one kind of slot after another. Adam alternated its two moments."""
    slots = [name.rpartition("/") for name in names]
    kinds = list(dict.fromkeys(kind for weight, _, kind in slots if weight in weights))
    blocks = [[kind] for kind in kinds]
    if ("momentum", "velocity") in itertools.pairwise(kinds):
        at = kinds.index("momentum")
        blocks[at : at + 2] = [["momentum", "velocity"]]
    return [[name] for name in names if name.rpartition("/")[0] not in weights] + [
        [f"{weight}/{kind}" for weight in group]
        for block in blocks
        for group in _grouped(weights)
        for kind in block
    ]
