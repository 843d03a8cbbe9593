"""The numbers in an `info`: all those of an episode's last step, and chosen ones of each step."""

import logging
import math
from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np

Info = dict[str, float]
SUCCESS = "is_success"
_EPISODE_COLUMNS = ("step", "return", "length", "seconds", "")
# The mask, and what Gymnasium's RecordEpisodeStatistics and vector environments add.
_LEFT_OUT = ("action_mask", "episode", "final_obs", "final_info")
_MAX_KEYS = 256
_LARGEST = float(np.finfo(np.float32).max)
_ABSENT = object()


class InfoTable:
    """The infos of numbered episodes, by key. Keys may come and go."""

    def __init__(self, arrays: Mapping[str, np.ndarray] | None = None) -> None:
        self._columns = {key: array("d", values.tolist()) for key, values in (arrays or {}).items()}
        self._has_warned = False

    def add(self, episode: int, info: Info) -> None:
        """Episodes come in rising order, and may be skipped."""
        for key, value in info.items():
            if key in self._columns or self._has_room():
                column = self._columns.setdefault(key, array("d"))
                column.extend([*[np.nan] * (episode - len(column)), value])

    def arrays(self, count: int) -> dict[str, np.ndarray]:
        """`[count]` for each key, with NaN where an episode lacks it."""
        return {
            key: np.pad(np.array(column), (0, count - len(column)), constant_values=np.nan)
            for key, column in self._columns.items()
        }

    def columns(self, first: int, end: int) -> dict[str, list[float | None]]:
        """Those episodes by `column_name`, with `None` where one lacks a key that another has."""
        found = {}
        for key, column in self._columns.items():
            cells = [None if math.isnan(value) else value for value in column[first:end]]
            if cells.count(None) < len(cells):
                found[column_name(key)] = cells + [None] * (end - first - len(cells))
        return found

    def _has_room(self) -> bool:
        if len(self._columns) == _MAX_KEYS and not self._has_warned:
            message = "Only the first %d keys of the environment's info are recorded."
            logging.getLogger("tfrl").warning(message, _MAX_KEYS)
            self._has_warned = True
        return len(self._columns) < _MAX_KEYS


def numbers_in(info: Any, prefix: str = "") -> Info:
    """Its numbers and booleans by key. Those of a nested dict are named `outer.inner`."""
    found: Info = {}
    for key, value in info.items() if isinstance(info, Mapping) else ():
        if isinstance(value, Mapping):
            found |= {} if key in _LEFT_OUT else numbers_in(value, f"{prefix}{key}.")
        elif isinstance(value, int | float):
            found[f"{prefix}{key}"] = float(value)
        elif _is_one_number(value) and key != "action_mask":
            found[f"{prefix}{key}"] = float(value.item())
    return found


def number_at(info: Any, key: str) -> float:
    """The number under `key` or `outer.inner`: NaN if there is no such key, inf if it is no number.

    Faults travel as these two values, so a worker reports them in the array that it sends anyway.
    """
    value = _value_at(info, key)
    if value is _ABSENT:
        return math.nan
    try:
        number = np.asarray(value)
    except (TypeError, ValueError):
        return math.inf
    is_number = number.size == 1 and number.dtype.kind in "biuf"
    return float(number.item()) if is_number and abs(number.item()) <= _LARGEST else math.inf


def describe_fault(key: str, value: float) -> str:
    """What was wrong with an `info` for which `number_at` gave NaN or inf."""
    if math.isnan(value):
        return f"an info without {key!r}, which step_info or cost_limits names,"
    return f"an info whose {key!r}, which step_info or cost_limits names, is not one finite number"


def column_name(key: str) -> str:
    """A key as a table's column: on one line, and apart from those that every episode has."""
    name = " ".join(key.replace("\0", " ").split())
    return f"info.{name}" if name in _EPISODE_COLUMNS else name


def row_of(info: Mapping[Any, Any], index: Any) -> dict[str, Any]:
    """One environment's part of a vector's `info`, where `_key` says which of them have `key`."""
    row: dict[str, Any] = {}
    for key, column in info.items():
        if str(key).startswith("_") and key[1:] in info:
            continue
        if f"_{key}" in info and not info[f"_{key}"][index]:
            continue
        if isinstance(column, Mapping):
            row[key] = row_of(column, index)
        elif isinstance(column, list) or (isinstance(column, np.ndarray) and column.ndim):
            row[key] = column[index] if index < len(column) else None
        elif isinstance(column, tuple):
            row[key] = tuple(row_of(dict(enumerate(column)), index).values())
    return row


def _value_at(info: Any, key: str) -> Any:
    if not isinstance(info, Mapping):
        return _ABSENT
    if key in info:
        return info[key]
    for name, inner in info.items():
        if str(name) == key:
            return inner
        is_inside = key.startswith(f"{name}.")
        if is_inside and (value := _value_at(inner, key.removeprefix(f"{name}."))) is not _ABSENT:
            return value
    return _ABSENT


def _is_one_number(value: Any) -> bool:
    is_numpy = isinstance(value, np.generic | np.ndarray)
    return is_numpy and value.size == 1 and value.dtype.kind in "biuf"
