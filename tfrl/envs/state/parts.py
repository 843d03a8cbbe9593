"""The objects that an environment is made of, each named by the path that leads to it.

A part's content is written back into the object itself, so whoever else refers to it still does.
"""

import abc
import collections
import enum
import io
import logging
import pickle
import random
import sys
import threading
import types
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper

from tfrl.envs.state import simulators


class Game(abc.ABC):  # noqa: B024
    """Matches PettingZoo's environments and wrappers, without importing them."""

    @classmethod
    def __subclasshook__(cls, kind: type) -> bool:
        return any(
            base.__name__ in ("AECEnv", "ParallelEnv") and package_of(base) == "pettingzoo"
            for base in kind.__mro__
        )


ENVIRONMENTS = (gymnasium.Env, VectorEnv, Game)
SCALARS = (type(None), bool, int, float, str)
# Items of a longer container are stored with it, and come back as new objects.
_MAX_ITEMS = 64
_MAX_PARTS = 10_000
_DICTS = (dict, collections.defaultdict, collections.OrderedDict)
_CONTAINERS = (*_DICTS, list, set, collections.deque)
_CODE = (type, types.FunctionType, types.MethodType, types.BuiltinFunctionType, types.ModuleType)
_STATELESS = (
    *_CODE,
    gymnasium.Space,
    logging.Logger,
    np.memmap,
    type(threading.Lock()),
    type(threading.RLock()),
)
# Their objects draw or predict, and no step changes them.
_STATELESS_PACKAGES = {"tfrl", "keras", "tensorflow", "torch", "matplotlib"}
_TENSORS = ("Tensor", "EagerTensor")
_CONNECTION_PACKAGES = {"asyncio", "concurrent", "multiprocessing", "subprocess", "threading"}
# How Gymnasium built, describes and draws an environment.
_NOT_STATE = {
    *("spec", "_cached_spec", "_saved_kwargs", "_ezpickle_args", "_ezpickle_kwargs", "metadata"),
    *("render_mode", "mujoco_renderer", "closed", "__orig_class__"),
}


class Kind(enum.Enum):
    OWN_STATE = enum.auto()  # An environment with `state_dict` and `load_state_dict`.
    OBJECT = enum.auto()  # Its state is its attributes.
    CONTAINER = enum.auto()
    ARRAY = enum.auto()
    GENERATOR = enum.auto()
    MUJOCO = enum.auto()
    ATARI = enum.auto()
    STATELESS = enum.auto()
    CONNECTION = enum.auto()  # A file, socket, thread or process: its state is elsewhere.
    VALUE = enum.auto()  # Anything else, which is stored whole as its class pickles it.


def kind_of(value: Any) -> Kind:
    kind = type(value)
    if kind in SCALARS or kind is tuple:
        return Kind.VALUE
    if kind in _CONTAINERS:
        return Kind.CONTAINER
    if kind is np.ndarray:
        return Kind.VALUE if value.dtype.hasobject else Kind.ARRAY
    if isinstance(value, ENVIRONMENTS):
        has_own = hasattr(kind, "state_dict") and hasattr(kind, "load_state_dict")
        return Kind.OWN_STATE if has_own else Kind.OBJECT
    if kind in (np.random.Generator, np.random.RandomState, random.Random):
        return Kind.GENERATOR
    package = package_of(kind)
    if package == "mujoco" and kind.__name__ in ("MjModel", "MjData"):
        return Kind.MUJOCO
    if package == "ale_py" and kind.__name__ == "ALEInterface":
        return Kind.ATARI
    if isinstance(value, _STATELESS) or _is_tool(value):
        return Kind.STATELESS
    is_handle = hasattr(kind, "fileno") and not isinstance(value, io.StringIO | io.BytesIO)
    if is_handle or package in _CONNECTION_PACKAGES:
        return Kind.CONNECTION
    is_plain = (
        kind.__new__ is object.__new__
        and (kind.__reduce_ex__, kind.__reduce__) == (object.__reduce_ex__, object.__reduce__)
        and kind.__getstate__ is object.__getstate__  # type: ignore[comparison-overlap]
        and not getattr(kind, "__slots__", ())
        and package not in sys.stdlib_module_names
        and not hasattr(kind, "thisown")  # SWIG's wrappers of native objects.
    )
    has_attributes = (is_plain or kind is types.SimpleNamespace) and hasattr(value, "__dict__")
    return Kind.OBJECT if has_attributes else Kind.VALUE


def _is_tool(value: Any) -> bool:
    """Whether it is a library's network, figure or window, and not data such as a Rect."""
    kind = type(value)
    packages = {*map(package_of, kind.__mro__)}
    if "pygame" in packages and kind.__new__ is not object.__new__:
        try:
            pickle.dumps(value)
        except Exception:
            return True
    return bool(packages & _STATELESS_PACKAGES) and kind.__name__ not in _TENSORS


def package_of(kind: type) -> str:
    # SWIG's classes have no module.
    return str(getattr(kind, "__module__", "builtins")).partition(".")[0]


def layers_of(env: Any) -> list[Any]:
    """The wrappers from the outermost inwards, then the environment itself."""
    layers = [env]
    while isinstance(layers[-1], gymnasium.Wrapper | VectorWrapper):
        layers.append(layers[-1].env)
    while isinstance(layers[-1], Game) and (inner := _wrapped_game(layers[-1])) is not None:
        layers.append(inner)
    return layers


def _wrapped_game(game: Any) -> Any:
    held = (vars(game).get(name) for name in ("env", "aec_env"))
    return next((inner for inner in held if isinstance(inner, Game)), None)


def find_parts(env: Any) -> dict[str, Any]:
    """By path: `env` is the innermost environment, and a wrapper has its class's name."""
    innermost, *wrappers = reversed(layers_of(env))
    roots = {"env": innermost}
    for wrapper in wrappers:
        name = type(wrapper).__name__
        while name in roots:
            name += "_"
        roots[name] = wrapper
    parts: dict[str, Any] = {}
    queue, seen = collections.deque(roots.items()), set()
    while queue and len(parts) < _MAX_PARTS:
        path, value = queue.popleft()
        if type(value) in SCALARS or id(value) in seen:
            continue
        seen.add(id(value))
        if (kind := kind_of(value)) is not Kind.VALUE:
            parts[path] = value
        queue.extend(_children(path, value, kind))
    return parts


def _children(path: str, value: Any, kind: Kind) -> Iterator[tuple[str, Any]]:
    if kind is Kind.OBJECT:
        yield from ((f"{path}.{name}", item) for name, item in read_attributes(value).items())
    if isinstance(value, gymnasium.Wrapper | VectorWrapper):
        yield f"{path}.env", value.env
    yield from ((name, value[key]) for name, key in item_names(path, value).items())
    is_sequence = type(value) in (list, tuple)
    if is_sequence and (len(value) <= _MAX_ITEMS or isinstance(value[0], ENVIRONMENTS)):
        yield from ((f"{path}[{index}]", item) for index, item in enumerate(value))


def item_names(path: str, value: Any) -> dict[str, Any]:
    """The keys of a small dict at `path`, by the paths of their items. Anything else has none."""
    if type(value) not in _DICTS or len(value) > _MAX_ITEMS:
        return {}
    return {f"{path}[{key!r}]": key for key in value if type(key) in SCALARS}


def read_attributes(value: Any) -> dict[str, Any]:
    left_out = _NOT_STATE if isinstance(value, ENVIRONMENTS) else set()
    if isinstance(value, gymnasium.Wrapper | VectorWrapper):
        left_out = left_out | {"env"}
    return {name: item for name, item in vars(value).items() if name not in left_out}


def read_fields(part: Any) -> dict[str, Any]:
    """What a user may set on a part: its attributes, or a MuJoCo model's fields."""
    if type(part).__name__ == "MjModel":
        return simulators.read_mujoco(part)
    return read_attributes(part) if kind_of(part) in (Kind.OBJECT, Kind.OWN_STATE) else {}


def read_part(part: Any) -> dict[str, Any]:
    """A part's content by name. One that is not made of attributes has only the name ""."""
    match kind_of(part):
        case Kind.OWN_STATE:
            return {"": part.state_dict()}
        case Kind.OBJECT:
            return read_attributes(part)
        case Kind.CONTAINER:
            return {"": dict(part) if isinstance(part, dict) else list(part)}
        case Kind.ARRAY:
            return {"": part.view()}
        case Kind.GENERATOR:
            return {"": generator_state(part)}
        case Kind.MUJOCO:
            return simulators.read_mujoco(part)
        case Kind.ATARI:
            return simulators.read_atari(part)
    return {}


def write_part(part: Any, content: Mapping[str, Any]) -> None:
    match kind_of(part):
        case Kind.OWN_STATE if "" in content:
            part.load_state_dict(content[""])
        case Kind.OWN_STATE | Kind.OBJECT:
            if "" in content:
                raise TypeError(f"{type(part).__name__} has no load_state_dict any more")
            vars(part).update(content)
        case Kind.CONTAINER:
            part.clear()
            (part.update if isinstance(part, dict | set) else part.extend)(content[""])
        case Kind.ARRAY if part.flags.writeable:
            part[...] = content[""]
        case Kind.GENERATOR:
            set_generator_state(part, content[""])
        case Kind.MUJOCO:
            simulators.write_mujoco(part, content)
        case Kind.ATARI:
            simulators.write_atari(part, content)


def generator_state(generator: Any) -> Any:
    """Also of the modules `random` and `numpy.random`, which have a generator's methods."""
    if hasattr(generator, "getstate"):
        version, words, spare = generator.getstate()
        return [version, np.array(words, np.uint32), spare]
    if hasattr(generator, "get_state"):
        return generator.get_state(legacy=False)
    return generator.bit_generator.state


def set_generator_state(generator: Any, state: Any) -> None:
    if hasattr(generator, "setstate"):
        generator.setstate((state[0], tuple(state[1].tolist()), state[2]))
    elif hasattr(generator, "set_state"):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state
