"""Tells an environment's settings from its state, so that a resume does not undo an edit.

A setting is an attribute that no reset, step or callback has changed since it was handed in. Where
one differs from the checkpoint's, the user has edited it or the constructor draws it at random.
Building the environment several times shows which.
"""

import enum
import inspect
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from tfrl.envs.state.parts import (
    SCALARS,
    Kind,
    find_parts,
    item_names,
    kind_of,
    layers_of,
    package_of,
    read_fields,
)
from tfrl.errors import UsageError, describe_error

_MAX_ITEMS = 256
_MAX_ARRAY_BYTES = 1 << 20
_MAX_DEPTH = 3
# The `repr` of their values says all that they hold.
_SELF_DESCRIBING_PACKAGES = ("datetime", "decimal", "fractions", "pathlib", "pygame")
# A fair coin gives the same side this often in a row once in 32,768 times.
_BUILDS = 16


class Draws:
    """Finds the attributes that differ from one build of an environment to the next.

    Args:
        make: Runs the environment's constructor. Without it, tfrl must know its arguments.
    """

    def __init__(self, env: Any, make: Callable[[], Any] | None) -> None:
        self._env, self._make = env, make
        self._builds: list[dict[str, str]] = []

    def among(self, names: Sequence[str]) -> list[str]:
        """Builds until all of them have varied, or else `_BUILDS` times."""
        while len(self._builds) < _BUILDS and not all(map(self._varies, names)):
            try:
                self._builds.append(self._build())
            except Exception as error:
                raise _question(names, describe_error(error)) from None
            # The keys of a dict may be drawn too, so a new one need not have the same items.
            if unmade := [x for x in names if x not in self._builds[0] and not x.endswith("]")]:
                raise _question(unmade, "a new one lacks that attribute")
        return list(filter(self._varies, names))

    @property
    def sees_all_changes(self) -> bool:
        """False for an instance, on which a value may have been set by hand over a drawn one."""
        return self._make is not None

    def _varies(self, name: str) -> bool:
        return len({build.get(name) for build in self._builds}) > 1

    def _build(self) -> dict[str, str]:
        built = self._make() if self._make else self._env
        # A function may return the same instance every time.
        if layers_of(built)[-1] is layers_of(self._env)[-1]:
            built = _built_like(self._env)
        found = settings_of(find_parts(built))
        built.close()
        return found


def fingerprints(parts: Mapping[str, Any]) -> dict[str, str]:
    """Short text for each attribute that holds plain data, by `path.name`."""
    # An environment with its own `state_dict` has said what its state is.
    stored = {path: part for path, part in parts.items() if kind_of(part) is not Kind.OWN_STATE}
    return {f"{path}.{name}": text for (path, name), text in field_fingerprints(stored).items()}


def settings_of(parts: Mapping[str, Any]) -> dict[str, str]:
    """`fingerprints`, and those of each dict's items: one may be drawn and another edited."""
    found = fingerprints(parts)
    for path, part in parts.items():
        for name, key in item_names(path, part).items():
            if (text := _text(part[key])) is not None:
                found[name] = _checksum(text)
    return found


def field_fingerprints(parts: Mapping[str, Any]) -> dict[tuple[str, str], str]:
    found = {}
    for path, part in parts.items():
        for name, value in read_fields(part).items():
            if (text := _text(value)) is not None:
                found[path, name] = "array " * isinstance(value, np.ndarray) + _checksum(text)
    return found


def _built_like(env: Any) -> Any:
    """A new `env`, with those of its wrappers whose arguments are known."""
    innermost, *wrappers = reversed(layers_of(env))
    kind, own = type(innermost), vars(innermost)
    if "_ezpickle_args" in own:
        built = kind(*own["_ezpickle_args"], **own["_ezpickle_kwargs"])
    elif isinstance(innermost, gymnasium.Env) and innermost.spec and innermost.spec.entry_point:
        built = gymnasium.make(innermost.spec).unwrapped
    elif inspect.signature(kind).parameters:
        raise TypeError(f"the arguments of this {kind.__name__} are unknown")
    else:
        built = kind()
    for wrapper in wrappers:
        arguments = vars(wrapper).get("_saved_kwargs")
        if arguments is not None or len(inspect.signature(type(wrapper)).parameters) == 1:
            built = type(wrapper)(built, **arguments or {})
    return built


def _question(names: Sequence[str], obstacle: str) -> UsageError:
    return UsageError(
        f"The environment differs from the stored one in {', '.join(names[:5])}. If you changed "
        "that, the run should go on with your value; if the constructor draws it at random, with "
        f"the stored one. tfrl tells by building more of them, and cannot ({obstacle}). Give env= "
        "a function that makes a new one each time, as in env=lambda: MyEnv(...), or give the "
        "environment state_dict and load_state_dict methods."
    )


def _text(value: Any, depth: int = 0) -> str | None:
    """`None` for anything but a small amount of plain data."""
    if type(value) in SCALARS or isinstance(value, np.generic | enum.Enum):
        return repr(value)
    if package_of(type(value)) in _SELF_DESCRIBING_PACKAGES and kind_of(value) is Kind.VALUE:
        return repr(value)
    if type(value) is np.ndarray and value.nbytes <= _MAX_ARRAY_BYTES:
        return None if value.dtype.hasobject else f"{value.shape}{zlib.crc32(value.tobytes())}"
    if type(value) in (list, tuple, dict, set) and len(value) <= _MAX_ITEMS and depth < _MAX_DEPTH:
        items = [*value, *value.values()] if isinstance(value, dict) else value
        texts = []
        for item in items:
            if (text := _text(item, depth + 1)) is None:
                return None
            texts.append(text)
        return f"{type(value).__name__}{sorted(texts) if type(value) is set else texts}"
    return None


def _checksum(text: str) -> str:
    return f"{zlib.crc32(ascii(text).encode()):08x}"
