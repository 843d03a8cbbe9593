"""Observations and actions as named quantities, which can be read and replaced one by one."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from tfrl.errors import UsageError, suggest
from tfrl.logs.log import listed
from tfrl.serving.names import action_names, feature_matrices
from tfrl.spaces.actions import box_scale
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import CANDIDATES, MISSING, candidates_leaf
from tfrl.spaces.leaf import Leaf, key_of
from tfrl.spaces.ranges import feature_names

MEMORY = "memory"
# A larger array counts as one input, as an image does. A log's features never do.
_MAX_SPLIT = 512
_MASK = -2

Names = Sequence[str] | Mapping[str, str] | None


@dataclasses.dataclass(frozen=True)
class States:
    """N moments of acting: the observation's leaves, then the mask, then the player's memory."""

    arrays: list[np.ndarray]

    @property
    def count(self) -> int:
        return len(self.arrays[0])

    def take(self, rows: Any) -> Self:
        return type(self)([array[rows] for array in self.arrays])

    def with_own_memory(self) -> Self:
        """To act on. A memory may hold the user's objects, which acting changes."""
        *shown, memory = self.arrays
        if memory.dtype == object:
            memory = np.array([copy.deepcopy(row) for row in memory])
        return type(self)([*shown, memory])


@dataclasses.dataclass(frozen=True)
class Input:
    """One number or category of the observation, or a whole array that is not taken apart.

    Attributes:
        array: Its place in `States.arrays`.
        index: Its place in one observation's array, or in one item's row.
        items: For a feature of each item of a set, or of each candidate: the set's name.
        marks: The place of the array that tells its items from padding, if it has any.
        labels: For a category, the text of those values that have any; `None` for a number.
        leaf: Its part of the space; `None` for the memory.
    """

    name: str
    array: int
    index: tuple[int, ...] = ()
    items: str | None = None
    marks: int | None = None
    labels: Mapping[int, str] | None = None
    leaf: Leaf | None = None
    is_whole: bool = False

    @property
    def is_single(self) -> bool:
        """Whether each state has one value for it."""
        return not self.is_whole and self.items is None

    def read(self, states: States) -> np.ndarray:
        """A value for each state, or for each real item of each state."""
        return states.arrays[self.array][self._places(states)]  # type: ignore[no-any-return]

    def numbers(self, states: States) -> np.ndarray:
        """`read` in float64, with NaN where a log has no value."""
        values = self.read(states).astype(np.float64)
        return np.where(values > MISSING / 2, values, np.nan)

    def write(self, states: States, values: Any) -> None:
        states.arrays[self.array][self._places(states)] = values

    def replaced(self, states: States, values: Any) -> States:
        changed = States(list(states.arrays))
        changed.arrays[self.array] = states.arrays[self.array].copy()
        self.write(changed, values)
        return changed

    def _places(self, states: States) -> tuple[Any, ...]:
        if self.items is None:
            return (slice(None), *self.index)
        every: Any = np.ones(states.arrays[self.array].shape[:2])
        real = every if self.marks is None else states.arrays[self.marks][:, : every.shape[1]]
        return (*np.nonzero(real), *self.index)


@dataclasses.dataclass(frozen=True)
class Output:
    """One number or choice of the action.

    Attributes:
        labels: For a choice, the text of those values that have any; `None` for a number.
        span: From its lowest value to its highest, or `None` if it is unbounded or a choice.
    """

    name: str
    leaf: str
    index: tuple[int, ...]
    labels: Mapping[int, str] | None
    span: float | None

    def read(self, action: Mapping[str, np.ndarray]) -> np.ndarray:
        place: Any = (slice(None), *self.index)
        return action[self.leaf][place].astype(np.float64)


Named = TypeVar("Named", Input, Output)


def describe(spaces: Spaces, has_memory: bool, names: Names) -> tuple[list[Input], list[Output]]:
    """All that a policy reads but its masks and a graph's edges, and all that it answers.

    `names` lists the observation's inputs in order, or maps any default name to a better one.
    """
    inputs, outputs = _inputs(spaces), _outputs(spaces)
    if isinstance(names, str):
        raise UsageError(f"names must be a list or a mapping, got {names!r}.")
    renaming = names if isinstance(names, Mapping) else _in_order(inputs, names)
    for name in renaming:
        find([*inputs, *outputs], name)  # type: ignore[type-var]
    inputs, outputs = _renamed(inputs, renaming), _renamed(outputs, renaming)
    if has_memory:
        is_taken = any(x.name == MEMORY for x in inputs)
        inputs.append(Input("own " * is_taken + MEMORY, -1, is_whole=True))
    return inputs, outputs


def find(known: Sequence[Named], name: str, what: str = "input") -> Named:
    for item in known:
        if item.name == name:
            return item
    names = [item.name for item in known]
    hint = suggest(str(name), names) or f" There are: {listed(names) or 'none'}."
    raise UsageError(f"There is no {what} {name!r}.{hint}")


def _in_order(inputs: list[Input], names: Sequence[str] | None) -> dict[str, str]:
    """The new name of each input. `names` may be an array, such as a table's columns."""
    if names is None or not len(names):
        return {}
    if len(names) != len(inputs):
        own = listed([x.name for x in inputs])
        raise UsageError(f"names lists {len(names)}, but there are {len(inputs)}: {own}.")
    return {x.name: name for x, name in zip(inputs, names, strict=True)}


def _renamed(items: list[Named], names: Mapping[str, str]) -> list[Named]:
    new = [str(names.get(item.name, item.name)) for item in items]
    if len(set(new)) < len(new):
        raise UsageError(f"names gives {max(new, key=new.count)!r} twice.")
    return [dataclasses.replace(item, name=name) for item, name in zip(items, new, strict=True)]


def _inputs(spaces: Spaces) -> list[Input]:
    layout, features = spaces.observation_layout, feature_matrices(spaces)
    fixed = {x.name for x in (*spaces.mask_leaves, *(own.mask for own in layout.sets)) if x}
    sets: dict[str, tuple[str, int | None]] = {
        leaf.name: (key_of(own.path), layout.names.index(own.mask.name) if own.mask else None)
        for own in layout.sets
        for leaf in own.columns
    }
    if offered := candidates_leaf(spaces):
        sets.setdefault(offered.name, (CANDIDATES, _MASK if spaces.masked else None))
    inputs = []
    for place, leaf in enumerate(layout.leaves):
        if leaf.name in fixed or leaf.item_axes > 1:
            continue
        if leaf.shows_image or (leaf.size > _MAX_SPLIT and leaf.name not in {*features, *sets}):
            inputs.append(Input(key_of(leaf.path) or "observation", place, is_whole=True))
            continue
        items, marks = sets.get(leaf.name, (None, None))
        indices = np.ndindex(leaf.shape if items is None else leaf.shape[1:])
        for index, name in zip(indices, feature_names(spaces, leaf), strict=True):
            labels: dict[int, str] | None = {} if leaf.holds_codes else None
            if leaf.name in features and (texts := features[leaf.name][index[-1]].categories):
                labels = {-1: "other", **dict(enumerate(texts))}
            inputs.append(Input(name, place, index, items, marks, labels, leaf))
    return inputs


def _outputs(spaces: Spaces) -> list[Output]:
    outputs, parts = [], (spaces.features or {}).get("action_parts", ())
    for leaf in spaces.action_layout.leaves:
        key, scale = key_of(leaf.path) or "action", box_scale(leaf) if leaf.is_box else None
        for index in np.ndindex(leaf.shape):
            name = key if leaf.size == 1 else f"{key}{list(index)}"
            if len(parts) == leaf.size == spaces.action_size and len(index) == 1:
                name = parts[index[0]]
            texts = map(str, action_names(spaces) or ())
            labels = None if scale else dict(enumerate(texts, int(leaf.start[index])))
            span = 2 * float(scale.radius[index]) if scale and scale.bounded[index] else None
            outputs.append(Output(name, leaf.name, index, labels, span))
    return outputs


def label_of(item: Input | Output, value: float) -> str:
    """A category's or a choice's text, or else its number."""
    return "missing" if np.isnan(value) else (item.labels or {}).get(int(value), str(int(value)))
