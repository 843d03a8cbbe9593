"""Frozen, validated settings: the one source of keyword arguments, flags, help and docs."""

import contextlib
import dataclasses
import functools
import math
import numbers
import types
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from tfrl.errors import UsageError, suggest

# The key of a field's metadata that holds its default for each size of task.
BY_SIZE = "by_size"
_TYPE_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a finite number",
    str: "text",
    dict: "a mapping",
}


def setting(
    default: Any,
    help: str,
    *,
    minimum: float | None = None,
    above: float | None = None,
    maximum: float | None = None,
    below: float | None = None,
    choices: Sequence[str] | None = None,
) -> Any:
    """Declares a field of a config.

    Args:
        default: Its value unless the user gives one.
        help: One line, for `--help`.
        minimum: The least allowed value.
        above: Values must exceed this.
        maximum: The largest allowed value.
        below: Values must stay under this.
        choices: The allowed texts.

    Returns:
        A dataclass field.

    Examples:
        >>> from tfrl.configs.agent import JointLossConfig
        >>> @dataclasses.dataclass(frozen=True, kw_only=True)
        ... class MyConfig(JointLossConfig):
        ...     epochs: int = setting(20, "Gradient steps on each batch.", minimum=1)
    """
    limits = {"minimum": minimum, "above": above, "maximum": maximum, "below": below}
    return _field(default, {"help": help, "choices": choices, **limits})


def override(config: type["Config"], name: str, default: Any) -> Any:
    """Redeclares an inherited field with another default, keeping its help and range."""
    return _field(default, config.fields()[name].metadata)


def _field(default: Any, metadata: Mapping[str, Any]) -> Any:
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Base of all settings. Subclasses are frozen dataclasses whose fields use `setting`.

    Field types are `bool`, `int`, `float`, `str`, `dict[str, Any]`, `tuple[X, ...]`, or one of
    these `| None`.
    """

    def __post_init__(self) -> None:
        for name in self.fields():
            object.__setattr__(self, name, self.checked(name, getattr(self, name)))
        with self.standing_in(self.open_defaults("small")):
            self.validate()

    def validate(self) -> None:
        """Checks rules that span several fields; raises `UsageError`."""

    @classmethod
    def fields(cls) -> dict[str, dataclasses.Field[Any]]:
        return {field.name: field for field in dataclasses.fields(cls)}

    @classmethod
    @functools.cache
    def types(cls) -> dict[str, Any]:
        return typing.get_type_hints(cls)

    @classmethod
    def coerce(cls, name: str, value: Any) -> Any:
        """`value` in the type of the field `name`."""
        if value is None and BY_SIZE in cls.__dataclass_fields__[name].metadata:
            return None
        return _coerce(name, value, cls.types()[name])

    @classmethod
    def checked(cls, name: str, value: Any) -> Any:
        """`value` in the type of the field `name`, if it is within that field's range."""
        value = cls.coerce(name, value)
        for item in value if isinstance(value, tuple) else [value]:
            _check_range(name, item, cls.__dataclass_fields__[name].metadata)
        return value

    @classmethod
    def real_settings(cls) -> list[str]:
        """The names of those that hold a real number, and so can be a rate or follow a schedule."""
        return [name for name in cls.fields() if unwrap_optional(cls.types()[name])[0] is float]

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Builds the config, naming any setting that it does not have."""
        known = cls.fields()
        for name in values:
            if name not in known:
                owner = cls.__name__.removesuffix("Config")
                raise UsageError(f"{owner} has no setting {name!r}.{suggest(name, known)}")
        return cls(**values)

    @classmethod
    def default_text(cls, name: str) -> str:
        """A field's default as it would be typed in a flag, or those for each size of task."""
        field = cls.fields()[name]
        if field.default is None and BY_SIZE in field.metadata:
            texts = [_flag_text(value) for value in field.metadata[BY_SIZE].values()]
            return " / ".join(texts if len(set(texts)) > 1 else texts[:1])
        return _flag_text(field.default)

    def open_defaults(self, size: str) -> dict[str, Any]:
        """For a task of this `size`, the settings that were left to follow it."""
        return {
            name: field.metadata[BY_SIZE][size]
            for name, field in self.fields().items()
            if BY_SIZE in field.metadata and getattr(self, name) is None
        }

    def sized(self, size: str) -> Self:
        """With the `open_defaults` filled in."""
        return self.replace(**self.open_defaults(size))

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.fields()}

    def replace(self, **changes: Any) -> Self:
        return self.from_dict({**self.to_dict(), **changes})

    @contextlib.contextmanager
    def standing_in(self, values: Mapping[str, Any]) -> Iterator[None]:
        """A block in which some settings read as `values`, such as the tensors of a schedule."""
        own = {name: getattr(self, name) for name in values}
        vars(self).update(values)
        try:
            yield
        finally:
            vars(self).update(own)


def unwrap_optional(kind: Any) -> tuple[Any, bool]:
    """Splits `X | None` into `(X, True)`; any other type gives `(kind, False)`."""
    if isinstance(kind, types.UnionType):
        (inner,) = (option for option in typing.get_args(kind) if option is not types.NoneType)
        return inner, True
    return kind, False


def _flag_text(default: Any) -> str:
    if default is dataclasses.MISSING:
        return "{}"
    if isinstance(default, tuple):
        return ",".join(map(str, default)) or "empty"
    return default if isinstance(default, str) else str(default).lower()


def _coerce(name: str, value: Any, kind: Any) -> Any:
    kind, optional = unwrap_optional(kind)
    if value is None and optional:
        return None
    if typing.get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_coerce(name, item, typing.get_args(kind)[0]) for item in items)
    kind = typing.get_origin(kind) or kind
    if kind in (int, float):
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if is_number and math.isfinite(value) and (kind is float or value == int(value)):
            return kind(value)
    elif isinstance(value, kind):
        return kind(value)
    raise UsageError(f"{name} must be {_TYPE_NAMES[kind]}, got {value!r}.")


def _check_range(name: str, value: Any, limits: Mapping[str, Any]) -> None:
    if value is None:
        return
    choices = limits.get("choices")
    if choices is not None and value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")
    for key, words, holds in (
        ("minimum", "at least", lambda limit: value >= limit),
        ("above", "above", lambda limit: value > limit),
        ("maximum", "at most", lambda limit: value <= limit),
        ("below", "below", lambda limit: value < limit),
    ):
        if limits.get(key) is not None and not holds(limits[key]):
            raise UsageError(f"{name} must be {words} {limits[key]}, got {value!r}.")
