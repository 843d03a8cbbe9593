"""The content of an environment's parts, in the form that a checkpoint holds."""

import contextlib
import copy
import random
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from tfrl.envs.state import pickles
from tfrl.envs.state.parts import (
    SCALARS,
    Kind,
    find_parts,
    item_names,
    kind_of,
    read_attributes,
    read_part,
    write_part,
)

Contents = dict[str, dict[str, Any]]
# A larger array is a map or a data set, which would cost too much to copy at every episode.
_MAX_COPIED_BYTES = 1 << 20


def pack(
    contents: Contents, parts: Mapping[str, Any], max_bytes: float = np.inf
) -> tuple[dict[str, Any], list[str]]:
    """The stored form, and the names of what cannot be stored.

    Numbers, text and an environment's own `state_dict` are kept as they are. The rest shares one
    pickle, so that two attributes that refer to one object still do when they come back.
    """
    plain: Contents = {}
    rest: dict[tuple[str, str], Any] = {}
    known = set(map(id, parts.values()))
    for path, content in contents.items():
        is_own = kind_of(parts[path]) is Kind.OWN_STATE
        for name, value in content.items():
            if type(value) in SCALARS or (is_own and not name and _is_plain(value)):
                plain.setdefault(path, {})[name] = copy.deepcopy(value)
            elif id(value) in known or not pickles.is_left_out(value):
                rest[path, name] = value
    unsaved: list[tuple[str, str]] = []
    try:
        pickled = pickles.dumps(rest, parts, max_bytes, whole=True) if rest else None
    except pickles.TooLargeError:
        raise
    except Exception:
        unsaved = [key for key, value in rest.items() if not _pickles(value, parts)]
        pickled = pickles.dumps({k: v for k, v in rest.items() if k not in unsaved}, parts)
    return {"values": plain, "pickle": pickled}, [_joined(*key) for key in unsaved]


def read_contents(parts: Mapping[str, Any], *, finite_only: bool = False) -> Contents:
    contents = {path: read_part(part) for path, part in parts.items()}
    if finite_only:
        for path, content in contents.items():
            contents[path] = {name: value for name, value in content.items() if _is_finite(value)}
    return contents


def unpack_into(
    parts: Mapping[str, Any], stored: Mapping[str, Any], keep: Collection[str] = ()
) -> None:
    """Writes what `pack` gave into `parts`, except for the attributes and items to `keep`."""
    targets = dict(parts)
    contents: Contents = copy.deepcopy(stored["values"])
    if stored["pickle"] is not None:
        for (path, name), value in pickles.loads(stored["pickle"], targets).items():
            if value is not pickles.Missing:
                contents.setdefault(path, {})[name] = value
    inside_kept = tuple(f"{name}[" for name in keep)
    # An environment's own `load_state_dict` comes last, when all that it refers to is filled.
    for path in sorted(contents, key=lambda path: kind_of(targets.get(path)) is Kind.OWN_STATE):
        content = {k: v for k, v in contents[path].items() if _joined(path, k) not in keep}
        if content and path in targets and not path.startswith(inside_kept):
            part = targets[path]
            kept = {key: part[key] for name, key in item_names(path, part).items() if name in keep}
            write_part(part, content)
            for key, value in kept.items():
                part[key] = value


def pack_unpickled(env: Any) -> dict[str, Any]:
    """A `StateKeeper`'s state, from an environment that came out of a pickle of all of it."""
    # Which arrays and lists the constructor made is not known, so they come back as new ones.
    by_value = (Kind.ARRAY, Kind.CONTAINER)
    parts = {path: p for path, p in find_parts(env).items() if kind_of(p) not in by_value}
    own = {path: part for path, part in parts.items() if kind_of(part) is Kind.OWN_STATE}
    # Nobody called `state_dict` before pickling, so all that such an environment holds is state.
    contents = read_contents({path: part for path, part in parts.items() if path not in own})
    contents |= {path: read_attributes(part) for path, part in own.items()}
    stored, unsaved = pack(contents, parts)
    return {**stored, "generators": {}, "unsaved": unsaved, "recorded_steps": []}


@contextlib.contextmanager
def global_generators_kept() -> Iterator[None]:
    states = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


@contextlib.contextmanager
def changes_undone(env: Any) -> Iterator[None]:
    """Undoes what a few calls do to `env`. Nothing is pickled, so no object is replaced."""
    before = [
        (part, _snapshot(part))
        for part in find_parts(env).values()
        if kind_of(part) is not Kind.ATARI
    ]
    try:
        with global_generators_kept():
            yield
    finally:
        for part, content in before:
            if kind_of(part) is Kind.OBJECT:
                for added in read_attributes(part).keys() - content.keys():
                    del vars(part)[added]
            if content:
                write_part(part, content)


def _snapshot(part: Any) -> dict[str, Any]:
    content, kind = read_part(part), kind_of(part)
    if kind in (Kind.ARRAY, Kind.MUJOCO):
        small = {k: v for k, v in content.items() if getattr(v, "nbytes", 0) <= _MAX_COPIED_BYTES}
        return {name: copy.copy(value) for name, value in small.items()}
    return copy.deepcopy(content) if kind is Kind.OWN_STATE else content


def _joined(path: str, name: str) -> str:
    return f"{path}.{name}" if name else path


def _pickles(value: Any, parts: Mapping[str, Any]) -> bool:
    try:
        pickles.dumps(value, parts, whole=True)
    except Exception:
        return False
    return True


def _is_plain(value: Any) -> bool:
    """Whether a checkpoint gives `value` back with the same types."""
    if type(value) is dict:
        return all(type(key) is str and _is_plain(item) for key, item in value.items())
    if type(value) is list:
        return all(map(_is_plain, value))
    return type(value) in SCALARS or (type(value) is np.ndarray and not value.dtype.hasobject)


def _is_finite(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_finite, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_finite, value))
    is_float = isinstance(value, float | np.floating) or (
        isinstance(value, np.ndarray) and value.dtype.kind == "f"
    )
    return not is_float or bool(np.isfinite(value).all())
