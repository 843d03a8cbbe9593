"""Finds a log's features in one row of Python values, however they are spelled or nested."""

import ast
import contextlib
import json
import math
import numbers
import re
import reprlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tfrl.errors import UsageError, suggest
from tfrl.logs.limits import MAX_FEATURES, MAX_LINE_BYTES
from tfrl.logs.log import listed
from tfrl.logs.schema import FLAG_WORDS, MISSING_WORDS, Feature, as_spellings, plain_name
from tfrl.spaces.features import MISSING

Row = Mapping[str, Any]
_MAX_VALUE = -MISSING / 2


class FeatureFinder:
    """Finds features by name in a row, and looks only inside lists and maps that hold some.

    Args:
        features: What to find.
        optional: The positions of those that may be left out.
        allows_missing: Whether a value may be missing.
        is_open: Whether any unknown name is passed over.
        columns: Those of the log that held the features, if that is known.
        other_columns: Those that are passed over.
        mask_names: The names of an action mask, or of its entries, among the features.
    """

    def __init__(
        self,
        features: Sequence[Feature],
        *,
        optional: Collection[int],
        allows_missing: bool = True,
        is_open: bool = False,
        columns: Sequence[str] = (),
        other_columns: Sequence[str] = (),
        mask_names: Sequence[str] = (),
    ) -> None:
        self._features, self._allows_missing = features, allows_missing
        self._names = names = [*(feature.name for feature in features), *mask_names]
        self._required = set(range(len(features))) - set(optional)
        self._position = {plain_name(name): index for index, name in enumerate(names)}
        self._position |= {name: index for index, name in enumerate(names)}
        self._groups = {
            plain_name(name[:end]) for name in names for end, c in enumerate(name) if c == "."
        }
        self.top_names = {plain_name(feature.name.partition(".")[0]) for feature in features}
        nested = {plain_name(name) for name in columns if name not in names}
        self._skipped = {plain_name(name) for name in other_columns} - nested
        # The features of a lone list or map do not carry the column's name.
        self._lone = next(iter(nested)) if nested and len(columns) == 1 else None
        # A sparse map may gain keys, which mean nothing to the model.
        self._skipped |= nested if optional else set()
        self._is_open = is_open or self._lone in self._skipped

    def matrix(self, rows: Sequence[Row], what: str) -> np.ndarray:
        """Float64 `[n, F]`, with NaN for a missing value."""
        matrix = np.full((len(rows), len(self._features)), np.nan)
        for number, row in enumerate(rows):
            where = f"{what} {number + 1}"
            cells = self._cells(row, where)
            values = {
                index: self._encoded(self._features[index], value, where)
                for index, value in cells.items()
                if index < len(self._features)
            }
            if absent := [self._names[i] for i in sorted(self._required - values.keys())]:
                raise UsageError(f"{where} lacks the feature {listed([*map(repr, absent)])}.")
            matrix[number, list(values)] = list(values.values())
        return matrix

    def mask(self, row: Row, where: str) -> list[Any] | None:
        """The entries of the action mask among the row's features, if it has one there."""
        places = range(len(self._features), len(self._names))
        cells = self._cells(row, where) if places else {}
        entries = [cells[index] for index in places if index in cells]
        return as_list(entries[0]) if len(entries) == 1 else entries or None

    def texts(self, row: Row) -> dict[int, str]:
        return {
            index: as_spellings(value)[0]
            for index, value in self._cells(row, "A row").items()
            if index < len(self._features) and self._features[index].categories is not None
        }

    def _cells(self, row: Any, where: str) -> dict[int, Any]:
        """The row's values as they came, by their positions in `_names`."""
        if not isinstance(row, Mapping):
            raise UsageError(f"{where} must map feature names to values, got {shown(row)}.")
        cells: dict[int, Any] = {}
        self._collect(row, (), where, cells)
        return cells

    def _collect(
        self, group: Any, path: tuple[str, ...], where: str, cells: dict[int, Any]
    ) -> None:
        if len(group) > 2 * MAX_FEATURES:
            raise UsageError(f"{where} holds {shown(group)}, more than any log has features.")
        is_map = isinstance(group, Mapping)
        for key, value in group.items() if is_map else enumerate(group):
            own = (*path, str(key))
            name = ".".join(own[1:] if path and plain_name(path[0]) == self._lone else own)
            known = name if name in self._position else plain_name(name)
            index = self._position.get(known)
            is_group = (index is None or is_nested(value)) and (
                plain_name(known) in self._groups or (not path and known == self._lone)
            )
            if is_group:
                if is_nested(inner := _parsed(value)):
                    self._collect(inner, own, where, cells)
                elif not _is_missing(value):
                    raise UsageError(
                        f"{where}: {name!r} must be a list or map, got {shown(value)}."
                    )
            elif index in cells:
                raise UsageError(f"{where} gives the feature {self._names[index]!r} twice.")
            elif index is not None:
                cells[index] = value
            elif not is_map:
                raise UsageError(
                    f"{where}: {'.'.join(path)!r} is {shown(group)}, longer than in the log."
                )
            elif not (self._is_open or plain_name(own[0]) in self._skipped):
                names = self._names
                hint = suggest(name[:60], names) or f" The features are {listed(names)}."
                raise UsageError(f"{where} has the unknown feature {name[:60]!r}.{hint}")

    def _encoded(self, feature: Feature, value: Any, where: str) -> float:
        number = math.inf
        if not is_nested(value):
            with contextlib.suppress(TypeError, ValueError, OverflowError):
                number = _number(value) if feature.categories is None else feature.code(value)
        if abs(number) >= _MAX_VALUE:
            kind = "a finite number" if feature.categories is None else "text or a number"
            raise UsageError(f"{where}: {feature.name!r} must be {kind}, got {shown(value)}.")
        if math.isnan(number) and not self._allows_missing:
            raise UsageError(
                f"{where}: {feature.name!r} is missing, but no value was in the policy's log."
            )
        return number


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def is_nested(value: Any) -> bool:
    return not isinstance(value, str | float | int) and (
        is_list(value) or isinstance(value, Mapping)
    )


def _is_missing(value: Any) -> bool:
    return value is None or value != value or str(value).strip().lower() in MISSING_WORDS


def shown(value: Any) -> str:
    """A value for a message, however large it is."""
    if is_nested(value) and len(value) > reprlib.aRepr.maxlist:
        return f"a {'list' if is_list(value) else 'map'} of {len(value):,} entries"
    return reprlib.repr(value)


def _parsed(value: Any) -> Any:
    """The list or map that a cell's text spells, as JSON or as Python prints it; else `value`."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        for parse in (json.loads, ast.literal_eval) if len(value) <= MAX_LINE_BYTES else ():
            with contextlib.suppress(
                ValueError, SyntaxError, TypeError, RecursionError, MemoryError
            ):
                return parse(value.strip())
    return value


def as_list(value: Any) -> Any:
    """A cell that holds a list, which text may spell as `a|b|c`; `None` if it holds nothing."""
    if is_nested(value := _parsed(value)):
        return value
    return re.split(r"[|;,]", text) if (text := as_spellings(value)[0]) else None


def as_flags(entries: Any, where: str) -> Any:
    """A mask as numbers. It may be written in words."""
    try:
        is_text = any(isinstance(entry, str) for entry in entries[:1])
        return np.array([*map(_number, entries)] if is_text else entries, np.float32)
    except (TypeError, ValueError, LookupError, OverflowError):
        raise UsageError(f"{where}: action_mask must hold 0 and 1, got {shown(entries)}.") from None


def _number(value: Any) -> float:
    if isinstance(value, str):
        word = value.strip().lower().replace("\N{MINUS SIGN}", "-")
        return math.nan if word in MISSING_WORDS else float(FLAG_WORDS.get(word, word))
    if value is None or isinstance(value, numbers.Number | np.generic | np.ndarray):
        return math.nan if value is None else float(value)  # type: ignore[arg-type]
    raise TypeError
