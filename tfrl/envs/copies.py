"""Faithful copies of a user's environment, in this process or for a worker."""

import contextlib
import functools
import inspect
import io
import pickle
import random
import sys
import types
from collections.abc import Iterator
from typing import Any

import cloudpickle
import gymnasium
import numpy as np
from gymnasium.utils import EzPickle

from tfrl.envs.in_process import InProcessEnvs
from tfrl.envs.state import edits, simulators
from tfrl.envs.state.contents import global_generators_kept, pack, read_contents, unpack_into
from tfrl.envs.state.parts import ENVIRONMENTS, Kind, find_parts, kind_of, package_of
from tfrl.envs.vector import Envs
from tfrl.errors import UsageError, describe_error
from tfrl.spaces.actions import box_scale

_STEPS_TO_FIND_A_CHANGE, _STEPS_TO_FIND_SHARING = 64, 4


class UnpicklableError(UsageError):
    """An environment of which there can be no copy at all, not even a wrong one."""


def faithful_copy(env: Any, encode: Any = None) -> Any:
    """A second `env` that steps as it does, or a `UsageError` that asks for a function."""
    if isinstance(env, Envs):
        raise UnpicklableError(_refusal("it did not come from make_env"))
    require_copyable(env, several=True, encode=encode)
    return copy_of(env)


def copy_of(env: Any) -> Any:
    """Unchecked. It shares the classes and functions of `env`, and so their globals."""
    file = io.BytesIO()
    shared: dict[int, Any] = {}
    try:
        # Not deepcopy: if that fails half-way, its copies of pipes close the real ones.
        _LocalPickler(file, env, shared).dump(env)
        return _LocalUnpickler(io.BytesIO(file.getvalue()), shared).load()
    except Exception as error:
        raise UnpicklableError(_refusal(describe_error(error))) from None


def dumps_for_worker(value: Any, what: str, remedy: str) -> bytes:
    """Like `cloudpickle.dumps`, but an environment keeps the changes made after it was built."""
    file = io.BytesIO()
    if script := sys.modules.get("__mp_main__"):  # A script's name in a child of `multiprocessing`.
        cloudpickle.register_pickle_by_value(script)
    try:
        _Pickler(file).dump(value)
    except Exception as error:
        raise UsageError(f"{what} cannot be sent to another process ({error}). {remedy}") from None
    return file.getvalue()


@contextlib.contextmanager
def restored_afterwards(env: Any) -> Iterator[None]:
    """Puts back as much of the state of `env` as a checkpoint can hold."""
    parts = find_parts(env)
    before, _ = pack(read_contents(parts), parts)
    try:
        yield
    finally:
        unpack_into(parts, before)


def require_copyable(env: Any, *, several: bool, encode: Any = None) -> None:
    """Refuses `env` if a copy steps otherwise, or if `several` copies would disturb each other."""
    original, first = _innermost(env), _innermost(copy_of(env))
    if original is None:
        return
    play = functools.partial(_play, encode=encode)
    with global_generators_kept():
        if _may_differ(original, first):
            with restored_afterwards(original):
                plays = [play([one], _STEPS_TO_FIND_A_CHANGE) for one in (original, first)]
            # Only an environment that repeats itself can show a difference.
            is_lost = plays[0] != plays[1] and plays[1] == play(
                [copy_of(original)], _STEPS_TO_FIND_A_CHANGE
            )
            if is_lost:
                raise UsageError(_refusal("its copy steps otherwise, so a change would be lost"))
        if several and package_of(type(original)) not in ("gymnasium", "ale_py"):
            alone = [play([copy_of(original)], _STEPS_TO_FIND_SHARING) for _ in range(2)]
            together = play([copy_of(original), copy_of(original)], _STEPS_TO_FIND_SHARING)
            if alone[0] == alone[1] and together != alone[0] * 2:
                raise UsageError(
                    _refusal("its copies disturb each other, as clients of one simulator do")
                )


def _refusal(reason: str) -> str:
    return f"The environment cannot be copied ({reason}). Give a function that makes one."


def _innermost(env: Any) -> Any:
    """The first single environment without its wrappers, if there is one."""
    single = (part for part in find_parts(env).values() if isinstance(part, gymnasium.Env))
    return next((part.unwrapped for part in single), None)


def _may_differ(original: Any, copied: Any) -> bool:
    """Whether the environment's own way of pickling left something out."""
    if _is_rebuilt(original):
        return len(_copyable_attributes(original)) < len(_built_attributes(original))
    if type(original).__getstate__ is object.__getstate__:  # type: ignore[comparison-overlap]
        return False
    return edits.fingerprints(find_parts(original)) != edits.fingerprints(find_parts(copied))


def _play(envs: list[Any], steps: int, encode: Any) -> list[bytes]:
    """What each gives for the same seed and actions, when they take turns."""
    seen = [b""] * len(envs)
    # An error is for training to report, with its traceback.
    with contextlib.suppress(Exception):
        vectors = []
        for env in envs:
            _seed_global_generators(0)
            vectors.append(InProcessEnvs([env], 0, encode))
        for step in range(steps):
            for index, vector in enumerate(vectors):
                _seed_global_generators(step)
                vector.step(_random_action(vector, np.random.default_rng(step)), np.ones(1, bool))
                seen[index] += b"".join(array.tobytes() for array in vector.arrays.all())
    return seen


def _random_action(envs: Envs, rng: np.random.Generator) -> list[Any]:
    scores = rng.random((envs.num_envs, envs.spaces.mask_size))
    scores += envs.arrays.mask if envs.spaces.masked else 0
    choices = iter(np.split(scores, np.cumsum(envs.spaces.mask_counts)[:-1].astype(int), axis=1))
    action = []
    for leaf in envs.spaces.action_layout.leaves:
        shape = (envs.num_envs, *leaf.shape)
        if leaf.is_box:
            scale = box_scale(leaf)
            drawn = scale.centre + scale.radius * rng.uniform(-1, 1, shape)
            action.append(np.clip(drawn, scale.low, scale.high))
        else:
            picked = np.stack([next(choices).argmax(1) for _ in range(leaf.size)], 1)
            action.append(picked.reshape(shape) + leaf.start)
    return action


def _seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Gymnasium's `EzPickle` stores only the constructor's arguments. This adds the attributes."""

    def reducer_override(self, value: Any) -> Any:
        if _is_rebuilt(value):
            arguments = type(value), value._ezpickle_args, value._ezpickle_kwargs
            return _construct, arguments, _copyable_attributes(value), None, None, _set_attributes
        if _is_wrapper_that_copies_whole(value):
            # Its own way of pickling may leave something out, as ArrayConversion's does.
            return object.__new__, (type(value),), vars(value), None, None, _set_attributes
        if package_of(type(value)) == "multiprocessing" and hasattr(value, "fileno"):
            raise pickle.PicklingError(f"it holds a {type(value).__name__}")
        return super().reducer_override(value)


class _LocalPickler(_Pickler):
    """Puts code and networks into `shared`. Unpickling a class here would overwrite the user's."""

    def __init__(self, file: io.BytesIO, env: Any, shared: dict[int, Any]) -> None:
        super().__init__(file)
        self._shared = shared
        kinds = (Kind.OBJECT, Kind.OWN_STATE)
        self._objects = {id(part) for part in find_parts(env).values() if kind_of(part) in kinds}

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, types.FunctionType):
            used = _used_by(value)
            others = [item for item in used if id(item) not in self._objects]
            # A function that reads the environment is copied with it, to read the copy.
            self._shared |= {id(item): item for item in others if len(others) < len(used)}
            is_shared = len(others) == len(used)
        else:
            is_code = isinstance(value, type | types.ModuleType)
            is_network = package_of(type(value)) in ("tfrl", "keras", "torch")
            is_shared = is_code or (is_network and kind_of(value) is Kind.STATELESS)
        if is_shared:
            self._shared[id(value)] = value
        return id(value) if id(value) in self._shared else None


class _LocalUnpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, shared: dict[int, Any]) -> None:
        super().__init__(file)
        self._shared = shared

    def persistent_load(self, key: int) -> Any:
        return self._shared[key]


def _used_by(function: types.FunctionType) -> list[Any]:
    """The values of its closure, its globals and its defaults."""
    try:
        names = inspect.getclosurevars(function)
    except ValueError:
        return []
    return [*names.nonlocals.values(), *names.globals.values(), *(function.__defaults__ or ())]


def _is_rebuilt(value: Any) -> bool:
    is_env = isinstance(value, ENVIRONMENTS)
    return is_env and type(value).__getstate__ is EzPickle.__getstate__  # type: ignore[comparison-overlap]


def _is_wrapper_that_copies_whole(value: Any) -> bool:
    if not isinstance(value, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        return False
    own = [item for name, item in vars(value).items() if name != "env"]
    return hasattr(type(value), "__setstate__") and _pickles_without(own, value)


def _built_attributes(env: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(env).items() if name != "mujoco_renderer"}


def _copyable_attributes(env: Any) -> dict[str, Any]:
    """A MuJoCo struct comes as its fields, to be written into the one that the copy has."""
    attributes = {}
    for name, value in _built_attributes(env).items():
        if kind_of(value) is Kind.MUJOCO:
            attributes[name] = simulators.read_mujoco(value, everything=True)
        elif _pickles_without(value, env):
            attributes[name] = value
    return attributes


def _pickles_without(value: Any, env: Any) -> bool:
    class Trial(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, item: Any) -> int | None:
            return 0 if item is env or isinstance(item, type) else None

    try:
        Trial(io.BytesIO()).dump(value)
    except Exception:
        return False
    return True


def _construct(kind: type, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return kind(*arguments, **keywords)


def _set_attributes(env: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        own = vars(env).get(name)
        if kind_of(own) is Kind.MUJOCO:
            simulators.write_mujoco(own, value, everything=True)
        elif isinstance(own, np.ndarray) and own.base is not None and own.shape == np.shape(value):
            # It may be a view of the simulator's memory.
            own[...] = value
        else:
            vars(env)[name] = value
