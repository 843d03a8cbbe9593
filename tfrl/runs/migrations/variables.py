"""Gives names to a format-1 learner's variables, which were listed by position.

The list went through the learner's parts in the order of their creation. Each function here knows
the order and grouping within one kind of part as they were, however that part is kept today.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from tfrl.errors import UsageError
from tfrl.optim.grouping import Grouping, Weights
from tfrl.optim.optimizer import Optimizer
from tfrl.optim.slots import named_slots
from tfrl.optim.target import Target
from tfrl.replay.buffer import Replay
from tfrl.sequence.replay import DecoderReplay
from tfrl.state import State, Stateful, split_by_name

Arrays = Iterator[np.ndarray]
_MAX_FLAT_SIZE = 16_384
# By the first part of their names. Within each kind, the order is that of the spaces' leaves.
_REPLAY_ORDER = [
    *("reward", "terminated", "starts", "action", "extras", "frame", "current", "next"),
    *("frames", "frames_written", "priorities", "written", "dropped", "top_priority", "open"),
    "last",
]


def name_variables(parts: Mapping[str, Stateful], stored: Sequence[np.ndarray]) -> State:
    """The state of each part, from the `stored` list."""
    arrays = iter(stored)
    try:
        state = {name: _state_of(part, arrays) for name, part in parts.items()}
        if next(arrays, None) is None:
            return state
    except ValueError:
        pass  # There are too few arrays, or one has another size.
    raise UsageError(
        "The stored weights do not fit this model. Use the model and network settings that the "
        "run was trained with."
    )


@functools.singledispatch
def _state_of(part: Any, arrays: Arrays) -> State:
    """Variables that were tracked one by one, in the order that they still have."""
    return _take(list(part.state_dict()), arrays)


@_state_of.register
def _optimizer(part: Optimizer, arrays: Arrays) -> State:
    live, weights = part.steppers[0].optimizer, part.named_weights
    was_grouped = (
        type(live) in (keras.optimizers.Adam, keras.optimizers.RMSprop, keras.optimizers.SGD)
        and part.steppers[0].may_group
        and all(w.constraint is None and w.dtype == "float32" for w in weights.values())
        and not (live.weight_decay or live.clipnorm or live.use_ema)
    )
    groups = _grouping(weights) if was_grouped else Grouping(weights, [False] * len(weights))
    twin, stepped = type(live).from_config(live.get_config()), groups.group_variables()
    twin.build(stepped)
    return _split(named_slots(twin, stepped, groups.contents).contents, arrays)


@_state_of.register
def _target(part: Target, arrays: Arrays) -> State:
    return _split(_grouping(part.weights).contents, arrays)


@_state_of.register
def _replay(part: Replay, arrays: Arrays) -> State:
    def place(name: str) -> int:
        kind = name.partition("/")[0]
        return _REPLAY_ORDER.index(kind if kind in _REPLAY_ORDER else "action")

    return _take(sorted(part.named_variables, key=place), arrays)


@_state_of.register
def _decoder_replay(part: DecoderReplay, arrays: Arrays) -> State:
    return _take(list(part.named_variables), arrays)


def _grouping(weights: Weights) -> Grouping:
    sizes = np.array([math.prod(weight.shape) for weight in weights.values()], int)
    order = np.argsort(sizes, kind="stable")
    smallest = order[np.cumsum(sizes[order]) <= _MAX_FLAT_SIZE].tolist()
    return Grouping(weights, [len(smallest) > 1 and i in smallest for i in range(len(sizes))])


def _split(contents: Sequence[Any], arrays: Arrays) -> State:
    return split_by_name(itertools.islice(arrays, len(contents)), contents)


def _take(names: Sequence[str], arrays: Arrays) -> State:
    return dict(zip(names, itertools.islice(arrays, len(names)), strict=True))
