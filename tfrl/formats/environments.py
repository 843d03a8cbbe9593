"""Format 1 pickled tfrl's vector of environments whole, with the code of a script's classes."""

import io
import pickle
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfrl.envs.state.contents import pack, read_contents
from tfrl.envs.state.parts import Kind, find_parts, kind_of, read_attributes
from tfrl.envs.vector import arrays_by_name, describe_error

_CARRIED = ("recurrent_state", "held_noise", "episode_returns", "episode_lengths")
# cloudpickle's functions that rebuild a class, and the place of the argument by which they find,
# and then overwrite, a class that this process has pickled before.
_TRACKING_ID_PLACES = {"_make_skeleton_class": 4, "_make_skeleton_enum": 4}


def migrate_rollouts(state: Mapping[str, Any]) -> dict[str, Any]:
    """`Rollouts.state_dict` from its format-1 form. This unpickles the stored environments."""
    environments: dict[str, Any] = {"arrays": {}, "each": {}, "changes": {}, "fresh_seed": None}
    if state["environments"] is None:
        environments["restart_reason"] = "the checkpoint does not hold its state"
    else:
        stored_classes: list[type] = []
        try:
            environments |= _environments(state["environments"].tobytes(), stored_classes)
        except Exception as error:
            reason = f"its saved state does not load ({describe_error(error)})"
            environments["restart_reason"] = reason
        for kind in stored_classes:
            # They hold the old code, and must never be taken for the user's of the same name.
            kind.__name__ = kind.__qualname__ = f"Stored{kind.__name__}"
    return {
        "rng": state["rng"],
        "steps": state["steps"],
        **dict(zip(_CARRIED, state["carried"], strict=True)),
        "environments": environments,
    }


def _environments(snapshot: bytes, stored_classes: list[type]) -> dict[str, Any]:
    stored = _Unpickler(snapshot, stored_classes).load()
    # The async backend stored a pickle for each worker.
    is_list = isinstance(stored, list)
    vectors = [_Unpickler(part, stored_classes).load() for part in stored] if is_list else [stored]
    if hasattr(vectors[0], "envs"):
        envs = [env for vector in vectors for env in vector.envs]
        each = {str(index): _one_environment(env) for index, env in enumerate(envs)}
    else:
        each = {"vector": _one_environment(stored.env)}
        if stored.fresh_seed is not None:
            stored.arrays.terminated[:] = stored.arrays.truncated[:] = False
    columns = [arrays_by_name(vector.arrays, vector.spaces) for vector in vectors]
    return {
        "arrays": {name: np.concatenate([one[name] for one in columns]) for name in columns[0]},
        "each": each,
        "restart_reason": None,
    }


def _one_environment(env: Any) -> dict[str, Any]:
    # Which arrays and lists the constructor made is not known, so they come back as new ones.
    by_value = (Kind.ARRAY, Kind.CONTAINER)
    parts = {path: p for path, p in find_parts(env).items() if kind_of(p) not in by_value}
    own = {path: part for path, part in parts.items() if kind_of(part) is Kind.OWN_STATE}
    # Format 1 never called `state_dict`, so all that such an environment holds is its state.
    contents = read_contents({path: part for path, part in parts.items() if path not in own})
    contents |= {path: read_attributes(part) for path, part in own.items()}
    stored, unsaved = pack(contents, parts)
    return {**stored, "generators": {}, "unsaved": unsaved}


class _Unpickler(pickle.Unpickler):
    """Gives tfrl's objects as bare attributes, and a script's classes as new ones of their own."""

    def __init__(self, data: bytes, stored_classes: list[type]) -> None:
        super().__init__(io.BytesIO(data))
        self._stored_classes = stored_classes

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "tfrl":
            return types.new_class(name)
        found = super().find_class(module, name)
        if module.startswith("cloudpickle") and name in _TRACKING_ID_PLACES:
            return self._untracked(found, _TRACKING_ID_PLACES[name])
        return found

    def _untracked(self, make_class: Callable[..., type], place: int) -> Callable[..., type]:
        def make(*arguments: Any) -> type:
            kind = make_class(*arguments[:place], None, *arguments[place + 1 :])
            self._stored_classes.append(kind)
            return kind

        return make
