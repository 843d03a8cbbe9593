"""State by name: what checkpoints hold, whatever its grouping in memory."""

import collections
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np

from tfrl.errors import UsageError
from tfrl.formats.positions import Part

State = dict[str, Any]
Shapes = Mapping[str, tuple[int, ...]]


class Stateful(Protocol):
    """Anything that a checkpoint holds. State is numbers, text, lists, dicts and arrays."""

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: Mapping[str, Any]) -> None: ...


class NamedVariables:
    """Variables whose state is one array for each name.

    `contents[i]` gives the names and shapes of the arrays that lie in `variables[i]`, one after
    another. There are several where small weights are kept as one vector.
    """

    def __init__(self, variables: Sequence[Any], contents: Sequence[Shapes]) -> None:
        self.variables, self.contents = list(variables), list(contents)

    @classmethod
    def of(cls, variables: Mapping[str, Any]) -> Self:
        """With one name for each variable."""
        contents = [{name: shape} for name, shape in shapes_of(variables).items()]
        return cls(list(variables.values()), contents)

    def state_dict(self) -> State:
        return split_by_name([np.array(v.numpy()) for v in self.variables], self.contents)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        require_fit({name: s for shapes in self.contents for name, s in shapes.items()}, state)
        for variable, shapes in zip(self.variables, self.contents, strict=True):
            values = np.concatenate([state[name] for name in shapes], axis=None)
            variable.assign(values.reshape(variable.shape))


def load_parts(parts: Mapping[str, Stateful], state: Mapping[str, Any]) -> None:
    """Gives each part the state that is stored under its name."""
    if differing := set(parts) ^ set(state):
        raise UsageError(
            f"The stored state does not fit: only one of the two has {min(differing)}. Use the "
            "algorithm and the settings that the run was trained with."
        )
    for name, part in parts.items():
        part.load_state_dict(state[name])


def describe_parts(parts: Mapping[str, Stateful]) -> dict[str, Part]:
    """What `tfrl.formats` needs to know of the parts that will load an old state."""
    return {
        name: Part(part.state_dict(), shapes_of(getattr(part, "named_weights", {})))
        for name, part in parts.items()
    }


def shapes_of(variables: Mapping[str, Any]) -> Shapes:
    return {name: tuple(variable.shape) for name, variable in variables.items()}


def split_by_name(arrays: Iterable[np.ndarray], contents: Sequence[Shapes]) -> State:
    """Cuts each array into the named arrays that its entry of `contents` lists."""
    state = {}
    for array, shapes in zip(arrays, contents, strict=True):
        ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
        pieces = np.split(np.ravel(array), ends[:-1])
        for (name, shape), piece in zip(shapes.items(), pieces, strict=True):
            state[name] = piece.reshape(shape)
    return state


def require_fit(expected: Shapes, state: Mapping[str, Any]) -> None:
    """Refuses stored arrays that differ from the `expected` ones in a name or a shape."""
    for name in {**expected, **state}:
        ours = expected.get(name, "nothing")
        stored = np.shape(state[name]) if name in state else "nothing"
        if ours != stored:
            raise UsageError(
                f"The stored weights do not fit this model: as {name}, it has {ours} where they "
                f"have {stored}. Use the model and network settings that the run was trained with."
            )


def distinct_names(names: Iterable[str]) -> list[str]:
    """Drops Keras's counters, which depend on what the process built earlier, and numbers repeats.

    `["kernel", "variable_17", "kernel"]` gives `["kernel", "variable", "kernel_1"]`.
    """
    seen: collections.Counter[str] = collections.Counter()
    distinct = []
    for name in names:
        stem = re.sub(r"(_\d+)+$", "", name)
        distinct.append(f"{stem}_{seen[stem]}" if seen[stem] else stem)
        seen[stem] += 1
    return distinct
