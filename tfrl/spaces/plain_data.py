"""A Gymnasium space as data that JSON can hold, and back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces as gym


class _IgnoredSpace(gym.Space[Any]):
    """Stands for a stored space, such as a Text, of which tfrl keeps only the name."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def __repr__(self) -> str:
        return self.name


def space_as_data(space: Any) -> dict[str, Any]:
    """Equal for equal spaces, whatever the order of a Dict's keys."""
    if isinstance(space, gym.Dict):
        return {
            "type": "Dict",
            "items": [[key, space_as_data(space[key])] for key in sorted(space.spaces)],
        }
    if isinstance(space, gym.Tuple):
        return {"type": "Tuple", "items": [space_as_data(part) for part in space.spaces]}
    if isinstance(space, gym.MultiBinary):
        return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
    if isinstance(space, gym.Box):
        bounds = {"low": _bound_as_data(space.low), "high": _bound_as_data(space.high)}
        return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}
    if isinstance(space, gym.Sequence):
        return {
            "type": "Sequence",
            "item": space_as_data(space.feature_space),
            "stack": space.stack,
        }
    if isinstance(space, gym.Graph):
        edge = None if space.edge_space is None else space_as_data(space.edge_space)
        return {"type": "Graph", "node": space_as_data(space.node_space), "edge": edge}
    if not isinstance(space, gym.Discrete | gym.MultiDiscrete):
        name = space.name if isinstance(space, _IgnoredSpace) else type(space).__name__
        return {"type": "Ignored", "name": name}
    is_single = isinstance(space, gym.Discrete)
    return {
        "type": "Discrete" if is_single else "MultiDiscrete",
        "n": np.asarray(getattr(space, "n" if is_single else "nvec")).tolist(),
        "start": np.asarray(space.start).tolist(),
        "dtype": str(space.dtype),
    }


def _bound_as_data(bound: np.ndarray) -> list[Any]:
    """One entry if all are equal. Infinities are text, because JSON has none."""
    values = bound.ravel()
    kept = values[:1] if np.all(values == values[0]) else values
    return [value if np.isfinite(value) else str(value) for value in kept.tolist()]


def space_from_data(data: Mapping[str, Any]) -> gym.Space[Any]:
    kind = data["type"]
    if kind == "Dict":
        return gym.Dict({key: space_from_data(part) for key, part in data["items"]})
    if kind == "Tuple":
        return gym.Tuple([space_from_data(part) for part in data["items"]])
    if kind == "MultiBinary":
        return gym.MultiBinary(data["n"])
    if kind == "Sequence":
        return gym.Sequence(space_from_data(data["item"]), stack=data["stack"])
    if kind == "Graph":
        return gym.Graph(
            space_from_data(data["node"]), data["edge"] and space_from_data(data["edge"])
        )
    if kind == "Ignored":
        return _IgnoredSpace(data["name"])
    dtype: Any = np.dtype(data["dtype"])
    if kind == "Box":
        low, high = (
            np.resize(
                np.array([float(x) if isinstance(x, str) else x for x in data[side]], dtype),
                data["shape"],
            )
            for side in ("low", "high")
        )
        return gym.Box(low, high, tuple(data["shape"]), dtype)
    if kind == "Discrete":
        return gym.Discrete(data["n"], start=data["start"], dtype=dtype)
    return gym.MultiDiscrete(data["n"], start=data["start"], dtype=dtype)
