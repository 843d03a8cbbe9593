"""Reads the NumPy archives of Stable-Baselines and `imitation`. Nothing is ever unpickled."""

import contextlib
import functools
import math
import os
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.logs.columns import is_known_name
from tfrl.logs.log import NO_ACTION, Log, listed
from tfrl.logs.precision import narrowest
from tfrl.logs.schema import Feature, Schema

_KEYS = ("obs", "actions", "acts", "rewards", "rews", "episode_starts", "indices", "terminal")


def is_archive(source: Any) -> bool:
    """Whether `source` is for `read_archive`. Arrays with a row for each step are a table."""
    if isinstance(source, Mapping):
        return "obs" in source and ("episode_starts" in source or "indices" in source)
    if not isinstance(source, str | os.PathLike) or Path(source).suffix.lower() != ".npz":
        return False
    path = Path(source).expanduser()
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        names = {name.removesuffix(".npy") for name in archive.namelist()}
        has_other_role = any(map(is_known_name, names - set(_KEYS)))
        return bool(names & {"episode_starts", "indices"}) or (
            "obs" in names and not has_other_role
        )
    return True


def read_archive(source: Any, time_limit: int | None) -> Log:
    """Reads an `.npz` file or a mapping of its arrays."""
    if isinstance(source, Mapping):
        name = "the demonstrations' mapping"
        return _from_arrays(name, _given_arrays(name, source), time_limit)
    return _from_arrays(str(source), _load_arrays(Path(source).expanduser()), time_limit)


def _from_arrays(path: str, arrays: dict[str, np.ndarray], time_limit: int | None) -> Log:
    with_final_states = "indices" in arrays
    if "obs" not in arrays or not (with_final_states or "episode_starts" in arrays):
        raise UsageError(
            f"{path} needs the array obs, with episode_starts (Stable-Baselines) or indices "
            f"(imitation). It has {listed(list(arrays)) or 'none of them'}."
        )
    states = narrowest(_flat(arrays["obs"]))
    lengths = _lengths(path, arrays, len(states))
    count, ends = int(lengths.sum()), np.cumsum(lengths) - 1
    keys = {"state": "obs", "action": "actions", "reward": "rewards"}
    if with_final_states:
        keys.update(action="acts", reward="rews")
    for key in (keys["action"], keys["reward"]):
        if key in arrays and len(arrays[key]) != count:
            raise UsageError(f"{path}: {key} has {len(arrays[key]):,} rows for {count:,} steps.")
    last = np.isin(np.arange(count), ends)
    state_index = np.arange(count) + with_final_states * (np.cumsum(last) - last)
    has_next = ~last | with_final_states

    notes = []
    if time_limit is None and (lengths == lengths.max()).sum() > 1:
        time_limit = int(lengths.max())
        notes.append(f"Inferred a time limit of {time_limit:,} steps.")
    terminated = np.zeros(count, bool)
    # `imitation` marks an episode as terminal at a time limit too.
    terminated[ends] = (arrays.get("terminal", 1) != 0) & (lengths < (time_limit or math.inf))

    action, action_schema = _actions(_flat(arrays.get(keys["action"], np.zeros((count, 0)))))
    discrete = action.ndim == 1
    return Log(
        schema=Schema(
            features=tuple(Feature(str(index)) for index in range(states.shape[1])), **action_schema
        ),
        states=states,
        possible=None,
        action_table=None,
        state_index=state_index,
        next_state_index=state_index + has_next,
        has_next=has_next,
        action=action,
        action_slot=action if discrete else np.zeros(count, np.int64),
        next_action=np.where(last, NO_ACTION, np.roll(action, -1) if discrete else NO_ACTION),
        reward=_flat(arrays.get(keys["reward"], np.zeros(count))).sum(axis=1, dtype=np.float64),
        propensity=None,
        terminated=terminated,
        truncated=last & ~terminated,
        time_gap=np.ones(count, np.float32),
        source=path,
        columns={role: (key,) for role, key in keys.items() if key in arrays},
        notes=tuple(notes),
        breaks=0,
    )


def _load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Loads the known arrays only: `imitation` keeps pickled infos beside them."""
    arrays, read = {}, functools.partial(np.lib.format.read_array, allow_pickle=False)
    try:
        with zipfile.ZipFile(path) as archive:
            for key in (key for key in _KEYS if f"{key}.npy" in archive.namelist()):
                with archive.open(f"{key}.npy") as member:
                    arrays[key] = _checked(path, key, read, member)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise UsageError(
            f"{path} is not a whole NumPy archive. Pickles are never loaded: save the arrays "
            "with numpy.savez."
        ) from None
    return arrays


def _given_arrays(name: str, source: Mapping[str, Any]) -> dict[str, np.ndarray]:
    return {key: _checked(name, key, source.__getitem__, key) for key in _KEYS if key in source}


def _checked(path: object, key: str, read: Callable[[Any], Any], what: Any) -> np.ndarray:
    """`read(what)`, if that is an array of finite numbers."""
    try:
        array = np.atleast_1d(np.asarray(read(what)))
    except (ValueError, MemoryError) as error:
        raise UsageError(
            f"{path}: {key} is not a plain array ({error}). Pickled objects are never loaded: "
            "save it as an array of numbers."
        ) from None
    if array.dtype.kind not in "biuf":
        raise UsageError(f"{path}: {key} holds {array.dtype} values, not numbers.")
    if not (finite := np.isfinite(_flat(array)).all(axis=1)).all():
        raise UsageError(f"{path}: {key}[{finite.argmin()}] is not finite.")
    return array


def _flat(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), math.prod(array.shape[1:]))


def _lengths(path: str, arrays: dict[str, np.ndarray], num_states: int) -> np.ndarray:
    if "indices" in arrays:
        key, starts = "indices", arrays["indices"].astype(np.int64).ravel()
        count = num_states - len(starts) - 1
    else:
        key, starts = "episode_starts", np.flatnonzero(arrays["episode_starts"].ravel()[1:]) + 1
        count = num_states if arrays[key].size == num_states else 0
    lengths = np.diff(starts, prepend=0, append=count)
    if (lengths <= 0).any() or arrays.get("terminal", lengths).shape != lengths.shape:
        raise UsageError(
            f"{path}: {key} does not divide its {num_states:,} observations into episodes."
        )
    return lengths


def _actions(actions: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
    if actions.dtype.kind == "f" or actions.shape[1] != 1:
        return actions.astype(np.float32), {"action_size": actions.shape[1]}
    names, index = np.unique(actions[:, 0].astype(np.int64), return_inverse=True)
    return index, {"action_names": tuple(names.tolist())}
