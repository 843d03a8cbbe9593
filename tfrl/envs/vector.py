"""The one vector interface, with one meaning of an episode's end."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Self

import gymnasium
import numpy as np

from tfrl.envs.access import EnvAccess, Query
from tfrl.envs.infos import Info, number_at
from tfrl.envs.state.contents import pack_unpickled
from tfrl.errors import EnvError, UsageError, describe_error
from tfrl.formats.environments import unpickle_environments
from tfrl.spaces.actions import flatten_mask
from tfrl.spaces.description import Spaces
from tfrl.spaces.sets import TooManyItemsError

_STEP_FIELDS = ("reward", "terminated", "truncated", "valid", "mask", "next_mask")
# Who last reset each of the user's objects, by the object's id.
_OWNERS: weakref.WeakValueDictionary[int, "Envs"] = weakref.WeakValueDictionary()


class StepArrays:
    """What N environments last handed over, copied into arrays `[N, ...]` of tfrl's own.

    `next_observation` and `next_mask` are the step's own result. `observation` and `mask` are
    what to act on next, which after an episode's end is the reset. Observations are lists of
    leaves. Without masks, the masks have no columns. `info` has the numbers that `Envs.record_info`
    asked for, as `number_at` gives them.
    """

    def __init__(self, spaces: Spaces, count: int) -> None:
        self.observation = spaces.observation_layout.zeros(count)
        self.next_observation = spaces.observation_layout.zeros(count)
        self.mask = np.ones((count, spaces.mask_size * spaces.masked), bool)
        self.next_mask = self.mask.copy()
        self.reward = np.zeros(count)
        self.terminated = np.zeros(count, bool)
        self.truncated = np.zeros(count, bool)
        self.valid = np.ones(count, bool)
        self.info: dict[str, np.ndarray] = {}

    def all(self) -> list[np.ndarray]:
        flags = [self.terminated, self.truncated, self.valid, self.mask, self.next_mask]
        return [*self.observation, *self.next_observation, self.reward, *flags, *self.info.values()]

    def write_info(self, index: int, info: Any) -> None:
        for key, column in self.info.items():
            column[index] = number_at(info, key)


class Envs(EnvAccess):
    """`num_envs` environments that step together and reset themselves. `make_env` builds them.

    `reset` and `step` write into `arrays`, always the same ones.
    """

    spaces: Spaces
    num_envs: int
    arrays: StepArrays
    # Whether they are stepped by tensor operations, inside the compiled update.
    in_graph = False
    # The seed of a reset that no step has followed yet.
    fresh_seed: int | None = None
    # How often the episodes were cut: by `reset`, or by other `Envs` that step the same objects.
    interruptions = 0
    wrapper_names: Sequence[str] = ()
    # Where environments in this process give their masks: "observation", "info" or "method".
    mask_source: str | None = None
    # What `make_env` was given: the environment, and the options apart from number and seed.
    recipe: tuple[Any, dict[str, Any]] | None = None
    _infos: tuple[()] | list[tuple[int, Info]] = ()

    @property
    def objects(self) -> Sequence[Any]:
        """The innermost environments, if they live in this process."""
        return ()

    def reset(self, seed: int) -> None:
        """Starts new episodes; environment i gets `seed + i`."""
        if seed != self.fresh_seed:
            self._claim_objects()
            self._reset(seed)
        self.fresh_seed, self._infos = seed, ()
        self.interruptions += 1

    def take_infos(self) -> Sequence[tuple[int, Info]]:
        """For each episode that ended since the last call: its environment, and its last `info`."""
        infos, self._infos = self._infos, ()
        return infos

    def record_info(self, keys: Sequence[str]) -> None:
        """From now on, `step` writes these numbers of its own `info` into `arrays.info`."""
        self.arrays.info = {key: np.zeros(self.num_envs, np.float32) for key in keys}

    def step(self, action: Sequence[np.ndarray], active: np.ndarray | None = None) -> None:
        """Takes the action's leaves `[N, ...]`. Those not `active` may be left where they are."""
        raise NotImplementedError

    def state_dict(self, failure: str | None = None) -> dict[str, Any]:
        """State by name, without any code. `failure` says what went wrong in the last steps."""
        try:
            each, reason = self.save_each(failure is not None)
        except Exception as error:
            each, reason = {}, f"its state could not be read ({describe_error(error)})"
        return {
            "arrays": {
                name: array.copy()
                for name, array in arrays_by_name(self.arrays, self.spaces).items()
            },
            "fresh_seed": None if failure else self.fresh_seed,
            "restart_reason": failure or reason,
            "each": each,
            "changes": self.changes_state(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> str | None:
        """Puts `state` into these very environments. Returns why, if they now need a `reset`."""
        if "pickled" in state:
            state = unpickle_environments(state["pickled"], pack_unpickled)
        reason: str | None = state["restart_reason"]
        # First, so that a value which has moved on since it was set is the stored one.
        self.load_changes(state["changes"])
        if reason and state["fresh_seed"] is not None:
            self.reset(state["fresh_seed"])
            return None
        self._claim_objects()
        self.fresh_seed, self._infos = None, ()
        found = self.try_to_load_each(state["each"]) if state["each"] else None
        if reason or found:
            self.load_changes(state["changes"])
            return reason or found
        arrays = arrays_by_name(self.arrays, self.spaces)
        if any(np.shape(state["arrays"].get(name)) != arrays[name].shape for name in arrays):
            return "its observations or masks have changed their shape"
        for name, array in arrays.items():
            array[...] = state["arrays"][name]
        return None

    def save_each(self, failed: bool) -> tuple[dict[str, Any], str | None]:
        """Each environment's state by its number, and why episodes will restart, if they will."""
        return {}, "its backend cannot save them"

    def try_to_load_each(self, states: Mapping[str, Any]) -> str | None:
        """Returns why they do not load. A question to the user is raised."""
        try:
            return self._load_each(states)
        except UsageError:
            raise
        except Exception as error:
            return f"its saved state does not load ({describe_error(error)})"

    def close(self) -> None:
        raise NotImplementedError

    def _reset(self, seed: int) -> None:
        raise NotImplementedError

    def _load_each(self, states: Mapping[str, Any]) -> str | None:
        return None

    def _remember(self, index: int, query: Query) -> None:
        super()._remember(index, query)
        # The next `reset` must really happen, to see the change.
        self.fresh_seed = None

    def _add_info(self, index: int, info: Info) -> None:
        self._infos = self._infos or []
        self._infos.append((index, info))

    def _claim_objects(self) -> None:
        for env in self.objects:
            if (owner := _OWNERS.get(id(env), self)) is not self:
                owner.fresh_seed = None
                owner.interruptions += 1
            _OWNERS[id(env)] = self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def arrays_by_name(arrays: StepArrays, spaces: Spaces) -> dict[str, np.ndarray]:
    named = {name: getattr(arrays, name) for name in _STEP_FIELDS}
    for role in ("observation", "next_observation"):
        leaves = zip(spaces.observation_layout.names, getattr(arrays, role), strict=True)
        named |= {f"{role}/{name}": leaf for name, leaf in leaves}
    return named


def spaces_of(env: Any, encode: Any, prefix: str = "") -> Spaces:
    """An environment's spaces. For a vector environment, `prefix` is "single_"."""
    found: list[Any] = []
    for name in (f"{prefix}observation_space", f"{prefix}action_space"):
        found.append(getattr(env, name, None))
        if not isinstance(found[-1], gymnasium.Space):
            raise UsageError(
                f"The environment's {name} must be one of gymnasium.spaces, got {found[-1]!r:.60}. "
                "Set it in its constructor."
            )
    return Spaces(found[0], found[1], encode=encode)


def copy_observation(spaces: Spaces, value: Any, into: list[np.ndarray], row: Any) -> None:
    """Copies an environment's observation to `into[leaf][row]`, refusing what only broadcasts."""
    layout = spaces.observation_layout
    try:
        parts = layout.flatten(value)
    except TooManyItemsError as error:
        raise EnvError(str(error)) from None
    except UsageError as error:
        raise EnvError(f"The environment broke its own space. {error}") from None
    for leaf, part, target in zip(layout.leaves, parts, into, strict=True):
        expected = target[row].shape
        try:
            array = np.asarray(part)
            if array.dtype.kind not in "biuf":
                array = np.array(array.tolist(), np.float64)
        except (TypeError, ValueError):
            raise EnvError(f"The environment's {leaf.name} is not numeric: {part!r:.80}.") from None
        if array.shape != expected:
            raise EnvError(
                f"The environment's {leaf.name} has shape {array.shape}, "
                f"but its space promises {expected}."
            )
        is_narrowed = target.dtype.kind != "f" and not np.can_cast(array.dtype, target.dtype)
        if is_narrowed:
            limits = np.iinfo(target.dtype)
            wrong = ~((array >= limits.min) & (array <= limits.max))
            # Resizing leaves harmless fractions, but an image scaled to 0..1 would turn black.
            if array.dtype.kind == "f" and not (leaf.is_image and array.max() > 1):
                wrong |= array % 1 != 0
            if wrong.any():
                raise EnvError(
                    f"The environment's {leaf.name} holds {array[wrong].flat[0]}, "
                    "outside its space."
                )
        target[row] = array


def copy_mask(spaces: Spaces, mask: Any, into: np.ndarray, row: Any) -> None:
    if mask is None:
        raise EnvError("The environment gave an action mask at first, but not for every step.")
    try:
        into[row] = flatten_mask(mask, spaces.mask_size, into[row].shape[:-1])
    except UsageError as error:
        raise EnvError(f"The environment's mask does not fit its action space. {error}") from None
