"""Turns rows of named raw features into a model's inputs, as its log was read. NumPy only."""

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfrl.errors import UsageError, suggest
from tfrl.logs.limits import check_nesting
from tfrl.logs.log import listed
from tfrl.logs.schema import FLAG_WORDS, MISSING_WORDS, Feature, Schema, plain_name
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import CANDIDATES, MISSING, candidates_leaf, state_columns, state_leaves

Row = Mapping[str, Any]
_MAX_VALUE = -MISSING / 2


class RowEncoder:
    """Encodes `{feature: value}` rows for a model that learned from a log.

    Names are matched in any spelling, and may be nested as they were in the log. The log's other
    columns may be present. `None` is a missing value, and a feature may be left out if it was ever
    missing in the log. Anything else that does not fit raises `UsageError`, which names it.

    Example:
        >>> encoder = RowEncoder(model.spaces)
        >>> inputs = encoder([{"age": 31, "country": "br"}])
        >>> model.action_value(inputs["observation"])
    """

    def __init__(self, spaces: Spaces) -> None:
        fitted = spaces.features or {}
        if "schema" not in fitted:
            raise UsageError("This policy did not learn from a log, so its inputs have no names.")
        self._spaces, self.schema = spaces, Schema.from_dict(fitted["schema"])
        reading, statistics = request_reading(spaces), fitted.get("preprocessing")
        roles = reading.get("columns", {})
        self._state = _Features(
            self.schema.features,
            optional=statistics["missing"] if statistics else (),
            allows_missing=bool(statistics),
            columns=roles.get("state"),
            other_columns=[*reading.get("unused", ()), *(n for v in roles.values() for n in v)],
        )
        described = self.schema.action_features or ()
        self._action = _Features(described, optional=range(len(described)), allows_missing=True)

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

    def action_features(self, rows: Sequence[Row], what: str = "Candidate") -> np.ndarray:
        """The raw features `[n, G]` of n actions."""
        if not self.schema.action_features:
            raise UsageError("The actions in this policy's log had no features.")
        matrix = self._action.matrix(rows, what)
        if self.schema.action_names is None:
            # Actions that are known only by their features have 0 for an absent number.
            numeric = [feature.categories is None for feature in self.schema.action_features]
            matrix[np.isnan(matrix) & numeric] = 0
        return np.nan_to_num(matrix, nan=MISSING)

    def _offers(self, candidates: Sequence[Sequence[Row]], count: int) -> dict[str, np.ndarray]:
        if len(candidates) != count or not all(_is_list(row) and len(row) for row in candidates):
            raise UsageError("candidates must hold a list of at least one candidate for each row.")
        leaf, lengths = candidates_leaf(self._spaces), np.array([len(row) for row in candidates])
        mask = np.arange(lengths.max(initial=leaf.shape[0] if leaf else 0)) < lengths[:, None]
        offered = np.zeros((*mask.shape, len(self.schema.action_features or ())), np.float32)
        for index, row in enumerate(candidates):
            offered[index, : len(row)] = self.action_features(row, f"Row {index + 1}, candidate")
        return {leaf.name if leaf else CANDIDATES: offered, "action_mask": mask}


def request_reading(spaces: Spaces) -> dict[str, Any]:
    """The `Log.reading` after which requests name their fields; empty without a log.

    A policy that learned from what another one served takes the same requests as that one.
    """
    reading = (spaces.features or {}).get("reading", {})
    return dict(reading.get("served", reading))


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
    """Finds features by name. `columns` are those of the log that held them, if that is known."""

    def __init__(
        self,
        features: Sequence[Feature],
        *,
        optional: Sequence[int],
        allows_missing: bool,
        columns: Sequence[str] | None = None,
        other_columns: Sequence[str] = (),
    ) -> None:
        self._features, self._allows_missing = features, allows_missing
        self._names = [feature.name for feature in features]
        self._required = set(range(len(features))) - set(optional)
        self._position = {plain_name(name): index for index, name in enumerate(self._names)}
        self._position |= {name: index for index, name in enumerate(self._names)}
        nested = {plain_name(name) for name in columns or () if name not in self._names}
        self._skipped = {plain_name(name) for name in other_columns} - nested
        # The features of a lone list or map do not carry the column's name.
        self._lone = next(iter(nested)) if nested and len(columns or ()) == 1 else None
        # A sparse map may gain keys, which mean nothing to the model.
        self._sparse = nested if optional else set()

    def matrix(self, rows: Sequence[Row], what: str) -> np.ndarray:
        """Float32 `[n, F]`, with NaN for a missing value."""
        matrix = np.full((len(rows), len(self._features)), np.nan)
        for index, row in enumerate(rows):
            where = f"{what} {index + 1}"
            if not isinstance(row, Mapping):
                raise UsageError(f"{where} must map feature names to values, got {row!r:.60}.")
            values = self._values(row, where)
            if absent := [self._names[i] for i in sorted(self._required - values.keys())]:
                raise UsageError(f"{where} lacks the feature {listed([*map(repr, absent)])}.")
            matrix[index, list(values)] = list(values.values())
        return matrix

    def _values(self, row: Row, where: str) -> dict[int, float]:
        values: dict[int, float] = {}
        for path, value in _leaves(row, (), where):
            is_inside = path[1:] and plain_name(path[0]) == self._lone
            name = ".".join(path[1:] if is_inside else path)
            index = self._position.get(name if name in self._position else plain_name(name))
            if index is None:
                column = plain_name(path[0])
                if column in self._skipped or column in self._sparse or self._lone in self._sparse:
                    continue
                hint = suggest(name, self._names) or f" The features are {listed(self._names)}."
                raise UsageError(f"{where} has the unknown feature {name[:60]!r}.{hint}")
            if index in values:
                raise UsageError(f"{where} gives the feature {self._names[index]!r} twice.")
            values[index] = self._encoded(self._features[index], value, where)
        return values

    def _encoded(self, feature: Feature, value: Any, where: str) -> float:
        try:
            number = _number(value) if feature.categories is None else feature.code(value)
        except (TypeError, ValueError, OverflowError):
            number = math.inf
        if abs(number) >= _MAX_VALUE:
            kind = "a finite number" if feature.categories is None else "text or a number"
            raise UsageError(f"{where}: {feature.name!r} must be {kind}, got {value!r:.60}.")
        if math.isnan(number) and not self._allows_missing:
            raise UsageError(
                f"{where}: {feature.name!r} is missing, but no value was in the policy's log."
            )
        return number


def _leaves(value: Any, path: tuple[str, ...], where: str) -> Iterator[tuple[tuple[str, ...], Any]]:
    if not (isinstance(value, Mapping) or _is_list(value)):
        yield path, value
        return
    check_nesting(where, len(path))
    for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from _leaves(item, (*path, str(key)), where)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _number(value: Any) -> float:
    if isinstance(value, str):
        word = value.strip().lower().replace("\N{MINUS SIGN}", "-")
        return math.nan if word in MISSING_WORDS else float(FLAG_WORDS.get(word, word))
    if value is None or isinstance(value, numbers.Number | np.generic | np.ndarray):
        return math.nan if value is None else float(value)  # type: ignore[arg-type]
    raise TypeError
