"""Turns rows of named raw features into a model's inputs, as its log was read. NumPy only."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.errors import UsageError
from tfrl.logs import dsjson
from tfrl.logs.row_features import FeatureFinder, Row, as_flags, as_list, is_list, is_nested, shown
from tfrl.logs.schema import Feature, Schema, plain_name
from tfrl.logs.spaces import first_action
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import CANDIDATES, MISSING, candidates_leaf, state_columns, state_leaves

_MASK = "action_mask"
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
        self._state = FeatureFinder(
            self.schema.features,
            optional=statistics["missing"] if statistics else (),
            allows_missing=bool(statistics),
            columns=roles.get("state", ()),
            other_columns=others,
            mask_names=in_state,
        )
        described = self.schema.action_features or ()
        self._action = FeatureFinder(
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
        if not (is_list(candidates) and len(candidates)):
            raise UsageError(f"{where}: {CANDIDATES} must be a list with at least one entry.")
        if self.table is not None:
            maps: list[Any] = [dict(enumerate(own)) if is_list(own) else own for own in candidates]
            matrix = self.action_features(maps, f"{where}, candidate")
            found = [self._table_rows.get(tuple(row), -1) for row in matrix.tolist()]
        elif any(map(is_nested, candidates)):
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
            raise UsageError(f"{where} must map feature names to values, got {shown(row)}.")
        rest, candidates, mask = {}, None, None
        for key, value in row.items():
            if (name := plain_name(str(key))) in self._list_keys:
                candidates = as_list(value)
            elif name in self._mask_keys:
                mask = as_list(value)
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
        return rest, candidates, None if mask is None else as_flags(mask, where)

    def _offers(self, candidates: Sequence[Sequence[Row]], count: int) -> dict[str, np.ndarray]:
        if len(candidates) != count or not all(is_list(row) and len(row) for row in candidates):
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
