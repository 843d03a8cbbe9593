"""Pickles that hold no code: they refer to a part by its path, and to a class by its name."""

import collections
import io
import pickle
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfrl.envs.state.parts import SCALARS, Kind, kind_of, package_of

_PICKLED_PACKAGES = ("builtins", "gymnasium")


class TooLargeError(Exception):
    """The pickle passed the size that was allowed."""


class Missing:
    """Stands for a function, a window or a connection that the environment at hand lacks."""


def is_left_out(value: Any) -> bool:
    """Functions and spaces pickle by name and by value. Networks and windows do not."""
    is_stateless = kind_of(value) is Kind.STATELESS and not isinstance(value, type)
    return is_stateless and package_of(type(value)) not in _PICKLED_PACKAGES


def dumps(
    value: Any, parts: Mapping[str, Any], max_bytes: float = np.inf, *, whole: bool = False
) -> np.ndarray:
    """What is left out loads as `Missing`, or is an error if `value` must come back `whole`."""
    file = _LimitedFile(max_bytes)
    _Pickler(file, parts, whole).dump(value)
    return np.frombuffer(file.getvalue(), np.uint8)


def loads(data: np.ndarray, parts: dict[str, Any]) -> Any:
    """Adds an empty part to `parts` wherever the pickle refers to one that is not there."""
    return _Unpickler(io.BytesIO(data.tobytes()), parts).load()


class _LimitedFile(io.BytesIO):
    def __init__(self, max_bytes: float) -> None:
        self._max_bytes = max_bytes

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._max_bytes:
            raise TooLargeError
        return super().write(data.raw() if isinstance(data, pickle.PickleBuffer) else data)


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, parts: Mapping[str, Any], whole: bool) -> None:
        super().__init__(file, protocol=5)
        self._whole = whole
        self._paths = {id(part): path for path, part in parts.items()}

    def persistent_id(self, value: Any) -> Any:
        if type(value) in SCALARS:
            return None
        if isinstance(value, type) and package_of(value) != "builtins":
            return ("missing",) if package_of(value) == "tfrl" else ("class", *_class_name(value))
        kind = kind_of(value)
        if kind is Kind.CONNECTION:
            raise pickle.PicklingError(f"it holds a {type(value).__name__}")
        if (path := self._paths.get(id(value))) is not None:
            arguments = _empty_arguments(value, kind)
            name = None if arguments is None else _class_name(type(value))
            return "part", path, name, arguments
        if kind is not Kind.STATELESS or not is_left_out(value):
            return None
        if self._whole:
            raise pickle.PicklingError(f"it holds a {type(value).__name__}")
        return ("missing",)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, parts: dict[str, Any]) -> None:
        super().__init__(file)
        self._parts = parts
        self._classes = {type(part).__name__: type(part) for part in parts.values()}

    def persistent_load(self, reference: Any) -> Any:
        match reference:
            case ("class", module, name):
                return self._find_class(module, name)
            case ("part", path, None, None):
                return self._parts.get(path, Missing)
            case ("part", path, (module, name), arguments):
                if not _fits(self._parts.get(path), name, arguments):
                    kind = self._find_class(module, name)
                    is_object = not arguments and kind.__new__ is object.__new__
                    self._parts[path] = object.__new__(kind) if is_object else kind(*arguments)
                return self._parts[path]
        return Missing

    def _find_class(self, module: str, name: str) -> type:
        short_name = name.rpartition(".")[2]
        own = self._classes.get(short_name)
        if own is not None and own.__module__ == module:
            return own
        try:
            found = super().find_class(module, name)
        except (ImportError, AttributeError):
            found = None
        if isinstance(found, type):
            return found
        # It was made in a function, or in a script that a worker has only a copy of.
        named = [kind for kind in _subclasses(object) if kind.__name__ == short_name]
        if not named:
            raise pickle.UnpicklingError(f"the class {name} is gone")
        return max(reversed(named), key=lambda kind: getattr(kind, "__module__", "") == module)


def _class_name(kind: type) -> tuple[str, str]:
    return kind.__module__, kind.__qualname__


def _subclasses(base: type) -> Iterator[type]:
    kind: type
    for kind in type.__subclasses__(base):
        yield kind
        yield from _subclasses(kind)


def _empty_arguments(part: Any, kind: Kind) -> tuple[Any, ...] | None:
    """What the part's class takes to make an empty one, or `None` if it cannot."""
    if kind is Kind.ARRAY:
        return part.shape, part.dtype
    if isinstance(part, collections.deque):
        return (), part.maxlen
    if isinstance(part, collections.defaultdict):
        return (part.default_factory if isinstance(part.default_factory, type) else None,)
    if isinstance(part, np.random.Generator):
        return (part.bit_generator,)
    return () if kind in (Kind.OBJECT, Kind.CONTAINER, Kind.GENERATOR) else None


def _fits(part: Any, class_name: str, arguments: tuple[Any, ...]) -> bool:
    """Whether `part` can take the content of the stored one. A renamed class can."""
    if isinstance(part, np.ndarray):
        return (part.shape, part.dtype) == arguments
    if kind_of(part) in (Kind.OBJECT, Kind.OWN_STATE):
        return not arguments and class_name not in ("dict", "list", "set")
    return type(part).__qualname__ == class_name
