"""Turns rows of named raw features into a model's inputs, as its log was read. NumPy only."""

import ast
import contextlib
import functools
import json
import math
import numbers
import re
import reprlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.errors import UsageError, suggest
from tfrl.logs import dsjson
from tfrl.logs.limits import MAX_FEATURES, MAX_LINE_BYTES
from tfrl.logs.log import listed
from tfrl.logs.schema import (
    FLAG_WORDS,
    MISSING_WORDS,
    Feature,
    Schema,
    as_spellings,
    plain_name,
)
from tfrl.logs.spaces import first_action
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import CANDIDATES, MISSING, candidates_leaf, state_columns, state_leaves

Row = Mapping[str, Any]
_MASK = "action_mask"
_MAX_VALUE = -MISSING / 2
# The parts of a `Log.reading` that describe its rows. The others, such as paths, stay with the run.
_OF_ROWS = ("columns", "unused", "mask_in_state", "layout", "time_limit")


class Requests(NamedTuple):
    """n rows of features, with the candidates and the mask that each held, if they held any."""

    rows: list[Any]
    candidates: list[Any] | None
    masks: list[Any] | None


class RowEncoder:
    """Encodes `{feature: value}` rows for a model that learned from a log.

    Names are matched in any spelling, and may be nested as they were in the log. The log's other
    columns may be present. `None` is a missing value, and a feature may be left out if it was ever
    missing in the log. Anything else that does not fit raises `UsageError`, which names it.

    Attributes:
        table: The features `[M, G]` of the policy's fixed actions, if its log listed them as
            candidates without names.

    Example:
        >>> encoder = RowEncoder(model.spaces)
        >>> inputs = encoder([{"age": 31, "country": "br"}])
        >>> model.action_value(inputs["observation"])
    """

    def __init__(self, spaces: Spaces) -> None:
        fitted = spaces.features or {}
        if "schema" not in fitted:
            raise UsageError("This policy did not learn from a log, so its inputs have no names.")
        self._spaces, self.schema = spaces, log_schema(spaces)
        reading, statistics = request_reading(spaces), fitted.get("preprocessing")
        roles = reading.get("columns", {})
        others = [*reading.get("unused", ()), *(name for own in roles.values() for name in own)]
        in_state = reading.get("mask_in_state", ())
        self._reads_events = reading.get("layout") == dsjson.LAYOUT
        self._state = _Features(
            self.schema.features,
            optional=statistics["missing"] if statistics else (),
            allows_missing=bool(statistics),
            columns=roles.get("state", ()),
            other_columns=others,
            mask_names=in_state,
        )
        described = self.schema.action_features or ()
        self._action = _Features(
            described, optional=range(len(described)), is_open=self._reads_events
        )
        # Each goes by its column's name, and by tfrl's own unless the log uses that otherwise.
        taken = {*map(plain_name, others), *self._state.top_names}
        lists, masks = roles.get("possible_actions", ()), {*roles.get(_MASK, ())} - {*in_state}
        self._list_keys = {*map(plain_name, lists)}
        if lists or candidates_leaf(spaces):
            self._list_keys |= {CANDIDATES} - taken
        self._mask_keys = {*map(plain_name, masks)} | ({plain_name(_MASK)} - taken)
        is_listed = lists and spaces.is_discrete and self.schema.action_names is None
        table = fitted.get("action_table") if is_listed else None
        self.table = None if table is None else np.array(table, np.float32)

    def __call__(
        self, rows: Sequence[Row], candidates: Sequence[Sequence[Row]] | None = None
    ) -> dict[str, np.ndarray]:
        """The observation's arrays `[n, ...]` for n rows, by their names in an export.

        With each row's `candidates`, there are also their features `[n, K, G]` and an
        `action_mask [n, K]`. K is the longest list, or the model's number of slots if that is more.
        """
        matrix = np.nan_to_num(self._state.matrix(rows, "Row"), nan=MISSING)
        inputs = split_state(self._spaces, matrix)
        return inputs if candidates is None else inputs | self._offers(candidates, len(rows))

    def split(self, rows: Sequence[Any]) -> Requests:
        """Takes the candidates and the masks out of rows that hold them as the log's rows did."""
        parts = [self._split(row, f"Row {index + 1}") for index, row in enumerate(rows)]
        features, lists, masks = ([part[index] for part in parts] for index in range(3))
        return Requests(features, all_or_none(lists, CANDIDATES), all_or_none(masks, _MASK))

    def action_features(self, rows: Sequence[Row], what: str = "Candidate") -> np.ndarray:
        """The raw features `[n, G]` of n actions."""
        if not self.schema.action_features:
            raise UsageError("The actions in this policy's log had no features.")
        matrix = self._action.matrix(rows, what)
        if self.schema.action_names is None:
            # Actions that are known only by their features have 0 for an absent number.
            numeric = [feature.categories is None for feature in self.schema.action_features]
            matrix[np.isnan(matrix) & numeric] = 0
        return np.nan_to_num(matrix, nan=MISSING).astype(np.float32)

    def action_numbers(self, candidates: Any, where: str) -> list[int]:
        """Which of the policy's fixed actions each candidate is, counted from 0."""
        if not (_is_list(candidates) and len(candidates)):
            raise UsageError(f"{where}: {CANDIDATES} must be a list with at least one entry.")
        if self.table is not None:
            maps: list[Any] = [dict(enumerate(own)) if _is_list(own) else own for own in candidates]
            matrix = self.action_features(maps, f"{where}, candidate")
            found = [self._table_rows.get(tuple(row), -1) for row in matrix.tolist()]
        elif any(map(_is_nested, candidates)):
            raise UsageError(f"This policy takes no {CANDIDATES} with features, only their names.")
        else:
            found = [int(np.nan_to_num(self._names.code(own), nan=-1)) for own in candidates]
        if -1 in found:
            raise UsageError(
                f"{where}: candidate {found.index(-1) + 1} is none of the "
                f"{self._spaces.mask_size:,} actions that this policy learned. To rank new ones, "
                "train parametric_dqn on a log whose candidates have features and vary."
            )
        return found

    def texts(self, row: Row, *, of_candidate: bool = False) -> dict[int, str]:
        """The text that `row` gives for each categorical feature, by the feature's position."""
        return (self._action if of_candidate else self._state).texts(row)

    def _split(self, row: Any, where: str) -> tuple[Any, Any, Any]:
        if not isinstance(row, Mapping):
            raise UsageError(f"{where} must map feature names to values, got {_shown(row)}.")
        rest, candidates, mask = {}, None, None
        for key, value in row.items():
            if (name := plain_name(str(key))) in self._list_keys:
                candidates = _as_list(value)
            elif name in self._mask_keys:
                mask = _as_list(value)
            else:
                rest[key] = value
        context = rest.get("c", rest.get("context")) if self._reads_events else rest.get("c")
        context = context if isinstance(context, Mapping) else rest
        # Policies of tfrl 0.2 do not say that their log was DSJSON.
        if self._reads_events or (self._list_keys and "_multi" in context):
            try:
                offered = dsjson.candidates({} if context is rest else rest, context)
                rest, candidates = dsjson.features(context), offered or candidates
            except (TypeError, AttributeError):
                raise UsageError(f"{where} is no DSJSON event, nor the context of one.") from None
        mask = self._state.mask(rest, where) if mask is None else mask
        return rest, candidates, None if mask is None else _flags(mask, where)

    def _offers(self, candidates: Sequence[Sequence[Row]], count: int) -> dict[str, np.ndarray]:
        if len(candidates) != count or not all(_is_list(row) and len(row) for row in candidates):
            raise UsageError("candidates must hold a list of at least one candidate for each row.")
        leaf, lengths = candidates_leaf(self._spaces), np.array([len(row) for row in candidates])
        mask = np.arange(lengths.max(initial=leaf.shape[0] if leaf else 0)) < lengths[:, None]
        offered = np.zeros((*mask.shape, len(self.schema.action_features or ())), np.float32)
        for index, row in enumerate(candidates):
            offered[index, : len(row)] = self.action_features(row, f"Row {index + 1}, candidate")
        return {leaf.name if leaf else CANDIDATES: offered, "action_mask": mask}

    @functools.cached_property
    def _table_rows(self) -> dict[tuple[float, ...], int]:
        assert self.table is not None
        return {tuple(row): index for index, row in enumerate(self.table.tolist())}

    @functools.cached_property
    def _names(self) -> Feature:
        """The actions' names, which match as categories do."""
        names, count = self.schema.action_names or (), self._spaces.mask_size
        start = first_action(self._spaces)
        own = names if len(names) == count else range(start, start + count)
        return Feature("action", tuple(map(str, own)))


def log_schema(spaces: Spaces) -> Schema:
    """The features and actions of the log that a policy learned from; empty without a log."""
    return Schema.from_dict(spaces.features["schema"]) if spaces.features else Schema(features=())


def request_reading(spaces: Spaces) -> dict[str, Any]:
    """The part of a `Log.reading` after which requests name their fields; empty without a log.

    A policy that learned from what another one served takes the same requests as that one.
    """
    reading = (spaces.features or {}).get("reading", {})
    return {key: value for key, value in reading.get("served", reading).items() if key in _OF_ROWS}


def all_or_none(column: list[Any], name: str) -> list[Any] | None:
    """The values of the field `name` in a batch of rows, or `None` if no row has one."""
    lacks = [value is None for value in column]
    if any(lacks) and not all(lacks):
        raise UsageError(f"Row {lacks.index(True) + 1} lacks {name}, which others have.")
    return None if all(lacks) else column


def split_state(spaces: Spaces, matrix: np.ndarray, dtype: Any = None) -> dict[str, np.ndarray]:
    """Features `[n, F]` as the observation's state leaves, by name. No features give one zero."""
    if not matrix.shape[1]:
        matrix = np.zeros((len(matrix), 1))
    leaves, columns = state_leaves(spaces), state_columns(spaces, matrix.shape[1])
    matrix = matrix if columns is None else matrix[:, columns]
    parts = np.split(matrix, np.cumsum([leaf.size for leaf in leaves])[:-1], axis=1)
    return {
        leaf.name: part.reshape(-1, *leaf.shape).astype(dtype or leaf.dtype, copy=False)
        for leaf, part in zip(leaves, parts, strict=True)
    }


class _Features:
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
        return _as_list(entries[0]) if len(entries) == 1 else entries or None

    def texts(self, row: Row) -> dict[int, str]:
        return {
            index: as_spellings(value)[0]
            for index, value in self._cells(row, "A row").items()
            if index < len(self._features) and self._features[index].categories is not None
        }

    def _cells(self, row: Any, where: str) -> dict[int, Any]:
        """The row's values as they came, by their positions in `_names`."""
        if not isinstance(row, Mapping):
            raise UsageError(f"{where} must map feature names to values, got {_shown(row)}.")
        cells: dict[int, Any] = {}
        self._collect(row, (), where, cells)
        return cells

    def _collect(
        self, group: Any, path: tuple[str, ...], where: str, cells: dict[int, Any]
    ) -> None:
        if len(group) > 2 * MAX_FEATURES:
            raise UsageError(f"{where} holds {_shown(group)}, more than any log has features.")
        is_map = isinstance(group, Mapping)
        for key, value in group.items() if is_map else enumerate(group):
            own = (*path, str(key))
            name = ".".join(own[1:] if path and plain_name(path[0]) == self._lone else own)
            known = name if name in self._position else plain_name(name)
            index = self._position.get(known)
            is_group = (index is None or _is_nested(value)) and (
                plain_name(known) in self._groups or (not path and known == self._lone)
            )
            if is_group:
                if _is_nested(inner := _parsed(value)):
                    self._collect(inner, own, where, cells)
                elif not _is_missing(value):
                    raise UsageError(
                        f"{where}: {name!r} must be a list or map, got {_shown(value)}."
                    )
            elif index in cells:
                raise UsageError(f"{where} gives the feature {self._names[index]!r} twice.")
            elif index is not None:
                cells[index] = value
            elif not is_map:
                raise UsageError(
                    f"{where}: {'.'.join(path)!r} is {_shown(group)}, longer than in the log."
                )
            elif not (self._is_open or plain_name(own[0]) in self._skipped):
                names = self._names
                hint = suggest(name[:60], names) or f" The features are {listed(names)}."
                raise UsageError(f"{where} has the unknown feature {name[:60]!r}.{hint}")

    def _encoded(self, feature: Feature, value: Any, where: str) -> float:
        number = math.inf
        if not _is_nested(value):
            with contextlib.suppress(TypeError, ValueError, OverflowError):
                number = _number(value) if feature.categories is None else feature.code(value)
        if abs(number) >= _MAX_VALUE:
            kind = "a finite number" if feature.categories is None else "text or a number"
            raise UsageError(f"{where}: {feature.name!r} must be {kind}, got {_shown(value)}.")
        if math.isnan(number) and not self._allows_missing:
            raise UsageError(
                f"{where}: {feature.name!r} is missing, but no value was in the policy's log."
            )
        return number


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _is_nested(value: Any) -> bool:
    return not isinstance(value, str | float | int) and (
        _is_list(value) or isinstance(value, Mapping)
    )


def _is_missing(value: Any) -> bool:
    return value is None or value != value or str(value).strip().lower() in MISSING_WORDS


def _shown(value: Any) -> str:
    """A value for a message, however large it is."""
    if _is_nested(value) and len(value) > reprlib.aRepr.maxlist:
        return f"a {'list' if _is_list(value) else 'map'} of {len(value):,} entries"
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


def _as_list(value: Any) -> Any:
    """A cell that holds a list, which text may spell as `a|b|c`; `None` if it holds nothing."""
    if _is_nested(value := _parsed(value)):
        return value
    return re.split(r"[|;,]", text) if (text := as_spellings(value)[0]) else None


def _flags(entries: Any, where: str) -> Any:
    """A mask as numbers. It may be written in words."""
    try:
        is_text = any(isinstance(entry, str) for entry in entries[:1])
        return np.array([*map(_number, entries)] if is_text else entries, np.float32)
    except (TypeError, ValueError, LookupError, OverflowError):
        raise UsageError(f"{where}: {_MASK} must hold 0 and 1, got {_shown(entries)}.") from None


def _number(value: Any) -> float:
    if isinstance(value, str):
        word = value.strip().lower().replace("\N{MINUS SIGN}", "-")
        return math.nan if word in MISSING_WORDS else float(FLAG_WORDS.get(word, word))
    if value is None or isinstance(value, numbers.Number | np.generic | np.ndarray):
        return math.nan if value is None else float(value)  # type: ignore[arg-type]
    raise TypeError
