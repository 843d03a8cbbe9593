"""Format 1 pickled tfrl's vector of environments whole, with the code of a script's classes."""

import io
import pickle
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfrl.errors import describe_error

State = dict[str, Any]
_STEP_FIELDS = ("reward", "terminated", "truncated", "valid", "mask", "next_mask")
_CARRIED = ("recurrent_state", "held_noise", "episode_returns", "episode_lengths")
# cloudpickle's functions that rebuild a class, and the place of the argument by which they find,
# and then overwrite, a class that this process has pickled before.
_TRACKING_ID_PLACES = {"_make_skeleton_class": 4, "_make_skeleton_enum": 4}


def migrate_rollouts(state: Mapping[str, Any]) -> State:
    """`Rollouts.state_dict` from its format-1 form. The environments stay `pickled`.

    They are unpickled where they are stepped, which may be another process.
    """
    snapshot = state["environments"]
    absent = _restarting("the checkpoint does not hold its state")
    return {
        "rng": state["rng"],
        "steps": state["steps"],
        **dict(zip(_CARRIED, state["carried"], strict=True)),
        "environments": absent if snapshot is None else {"pickled": snapshot},
    }


def unpickle_environments(snapshot: np.ndarray, state_of: Callable[[Any], State]) -> State:
    """`Envs.state_dict`, given a function from one of the user's environments to its state."""
    stored_classes: list[type] = []
    try:
        return _environments(snapshot.tobytes(), state_of, stored_classes)
    except Exception as error:
        return _restarting(f"its saved state does not load ({describe_error(error)})")
    finally:
        for kind in stored_classes:
            # They hold the old code, and must never be taken for the user's of the same name.
            kind.__name__ = kind.__qualname__ = f"Stored{kind.__name__}"


def _restarting(reason: str | None) -> State:
    return {"arrays": {}, "each": {}, "changes": {}, "fresh_seed": None, "restart_reason": reason}


def _environments(
    snapshot: bytes, state_of: Callable[[Any], State], stored_classes: list[type]
) -> State:
    stored = _Unpickler(snapshot, stored_classes).load()
    # The async backend stored a pickle for each worker.
    is_list = isinstance(stored, list)
    vectors = [_Unpickler(part, stored_classes).load() for part in stored] if is_list else [stored]
    if hasattr(vectors[0], "envs"):
        envs = [env for vector in vectors for env in vector.envs]
        each = {str(index): state_of(env) for index, env in enumerate(envs)}
    else:
        each = {"vector": state_of(stored.env)}
        if stored.fresh_seed is not None:
            stored.arrays.terminated[:] = stored.arrays.truncated[:] = False
    columns = list(map(_arrays_by_name, vectors))
    arrays = {name: np.concatenate([one[name] for one in columns]) for name in columns[0]}
    return _restarting(None) | {"arrays": arrays, "each": each}


def _arrays_by_name(vector: Any) -> dict[str, np.ndarray]:
    named = {name: getattr(vector.arrays, name) for name in _STEP_FIELDS}
    names = vector.spaces.observation_layout.names
    for role in ("observation", "next_observation"):
        leaves = zip(names, getattr(vector.arrays, role), strict=True)
        named |= {f"{role}/{name}": leaf for name, leaf in leaves}
    return named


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
