"""Checks the static shapes of a function's arguments. It adds nothing to a traced graph."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Shape = tuple[int | None, ...]
# For each axis name and for "...": its sizes, and the argument that they came from.
_Known = dict[str, tuple[_Shape, str]]


class _Rule(NamedTuple):
    argument: str
    patterns: list[str]
    broadcasts: bool


def shapes(*rules: str) -> Callable[[_Function], _Function]:
    """Makes a function refuse arguments of other shapes than its `rules` give.

    In `"reward, value: [T, ...] or []"`, a name stands for one size throughout the call, a number
    for itself, and `...` for the same axes, of any number. A rule that ends in `broadcast` also
    allows size 1 for any axis. `self.mean` names an attribute. Arguments that are `None`, and sizes
    that are unknown while tracing, pass.
    """
    parsed = [rule for text in rules for rule in _parse(text)]

    def decorate(function: _Function) -> _Function:
        signature = inspect.signature(function)

        @tf.autograph.experimental.do_not_convert
        def check(*args: Any, **kwargs: Any) -> None:
            given = signature.bind(*args, **kwargs)
            given.apply_defaults()
            known: _Known = {}
            for rule in parsed:
                name, *attributes = rule.argument.split(".")
                shape = _static_shape(functools.reduce(getattr, attributes, given.arguments[name]))
                if shape is not None and not any(
                    _matches(shape, pattern, rule, known) for pattern in rule.patterns
                ):
                    raise UsageError(_message(function.__qualname__, rule, shape, known))

        @functools.wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            check(*args, **kwargs)
            return function(*args, **kwargs)

        return checked  # type: ignore[return-value]

    return decorate


def _parse(text: str) -> Iterator[_Rule]:
    arguments, patterns = text.removesuffix(" broadcast").split(": ")
    for argument in arguments.split(", "):
        yield _Rule(argument, patterns.split(" or "), text.endswith(" broadcast"))


def _axes(pattern: str) -> list[str]:
    return pattern.strip("[]").replace(",", " ").split()


def _static_shape(value: Any) -> _Shape | None:
    if value is None:
        return None
    shape = tf.TensorShape(value.shape if hasattr(value, "shape") else np.shape(value))
    return None if shape.rank is None else tuple(shape)


def _matches(shape: _Shape, pattern: str, rule: _Rule, known: _Known) -> bool:
    """Whether `shape` fits `pattern` and the `known` sizes. If so, its sizes become known."""
    axes = _axes(pattern)
    spare = len(shape) - len(axes)
    if spare < -1 if "..." in axes else spare != 0:
        return False
    found, start = dict(known), 0
    for axis in axes:
        sizes = shape[start : start + (spare + 1 if axis == "..." else 1)]
        start += len(sizes)
        if rule.broadcasts:
            sizes = tuple(None if size == 1 else size for size in sizes)
        expected, source = found.get(axis, ((int(axis),) if axis.isdigit() else sizes, ""))
        if not tf.TensorShape(expected).is_compatible_with(sizes):
            return False
        found[axis] = tuple(tf.TensorShape(expected).merge_with(sizes)), source or rule.argument
    known.update(found)
    return True


def _message(function: str, rule: _Rule, shape: _Shape, known: _Known) -> str:
    axes = [axis for axis in _axes(rule.patterns[0]) if axis in known and not axis.isdigit()]
    facts = [
        f"{axis} is {list(known[axis][0]) if axis == '...' else known[axis][0][0]}" for axis in axes
    ]
    sources = " and ".join(dict.fromkeys(known[axis][1] for axis in axes))
    where = f", where {' and '.join(facts)} as in {sources}" if facts else ""
    ones = " (any axis may be 1)" if rule.broadcasts else ""
    return (
        f"{function} expects {rule.argument} to have the shape {' or '.join(rule.patterns)}{ones}"
        f"{where}, but got {list(shape)}."
    )
