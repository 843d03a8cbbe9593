"""Matches a log's features and actions, by name, to those that a model was made for."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.logs.log import NO_ACTION, Log, listed
from tfrl.logs.schema import OTHER_CATEGORY, Feature, Schema, plain_name, plain_text
from tfrl.logs.spaces import first_action, schema_for
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import MISSING, candidates_leaf, logged_leaves

_log = logging.getLogger("tfrl")


def matched_actions(log: Log, schema: Schema) -> np.ndarray | None:
    """The log's distinct actions `[M, G]`, with the action features of `schema`."""
    if log.action_table is None or not (log.schema.action_features and schema.action_features):
        return log.action_table
    match = FeatureMatching(log.source, log.schema.action_features, schema.action_features, 0)
    return np.nan_to_num(match(log.action_table), nan=MISSING)


def action_numbers(log: Log, spaces: Spaces, schema: Schema) -> tuple[np.ndarray, Any, Any]:
    """The model's number for each distinct action or -1; the log's actions; the model's."""
    count, start = spaces.mask_size, first_action(spaces)
    ours: Sequence[Any] = log.schema.action_names or ()
    theirs: Sequence[Any] = range(start, start + count)
    stored = schema.action_names or ()
    if len(stored) == count and (spaces.features or not isinstance(stored[0], int)):
        theirs = stored
    if not ours:
        ours = [tuple(row) for row in np.array(matched_actions(log, schema), np.float32).tolist()]
        table = (spaces.features or {}).get("action_table") or ours
        theirs = [tuple(row) for row in np.array(table, np.float32).tolist()]
    # A run may have stored as numbers the actions that another log has as text, beside a word.
    exact = {name: index for index, name in enumerate(theirs) if len(theirs) == count}
    plain = {plain_text(str(name)): index for name, index in exact.items()}
    numbers = [exact.get(name, plain.get(plain_text(str(name)), NO_ACTION)) for name in ours]
    return np.array(numbers), ours, theirs


def _is_unnamed(features: Sequence[Feature]) -> bool:
    return all(feature.name.isdecimal() for feature in features)


def wanted_schema(log: Log, spaces: Spaces) -> Schema:
    """That of the model's own log. Where either log has no names, the observation's keys decide."""
    if not spaces.features:
        return schema_for(log, spaces)
    stored = Schema.from_dict(spaces.features["schema"])
    given, size = log.schema.features, len(stored.features)
    is_unnamed = _is_unnamed(given) or _is_unnamed(stored.features)
    if is_unnamed and len(given) == size and len(logged_leaves(spaces, size)) > 1:
        return dataclasses.replace(stored, features=schema_for(log, spaces).features)
    return stored


class FeatureMatching:
    """Turns a matrix of the `given` features into one of the `wanted` features."""

    def __init__(
        self, source: str, given: Sequence[Feature], wanted: Sequence[Feature], absent: float
    ) -> None:
        self._same, self._absent = tuple(given) == tuple(wanted), absent
        position = {plain_name(feature.name): index for index, feature in enumerate(given)}
        exact = {feature.name: index for index, feature in enumerate(given)}
        self._columns = [exact.get(f.name, position.get(plain_name(f.name), -1)) for f in wanted]
        found = sum(column >= 0 for column in self._columns)
        unnamed = _is_unnamed(given) or _is_unnamed(wanted)
        if not found and unnamed and len(given) == len(wanted):
            self._columns = list(range(len(wanted)))
        elif 2 * found < min(len(given), len(wanted)) or (wanted and not found):
            ours, theirs = (listed([f.name for f in features]) for features in (given, wanted))
            raise UsageError(f"{source} has the features {ours}, but the model's are {theirs}.")
        self._codes = {}
        for index, (column, feature) in enumerate(zip(self._columns, wanted, strict=True)):
            own = given[column].categories if column >= 0 else feature.categories
            if (own is None) != (feature.categories is None):
                raise UsageError(
                    f"{feature.name!r} is categorical in only one of {source} and the model's log. "
                    "Read both with the same columns."
                )
            if own != feature.categories:
                codes = [feature.code(text) for text in own or ()]
                self._codes[index] = np.array([*codes, OTHER_CATEGORY], np.float32)

    def __call__(self, matrix: np.ndarray) -> np.ndarray:
        if self._same or not self._columns:
            return matrix[:, : len(self._columns)]
        result = np.where(np.array(self._columns) >= 0, matrix[:, self._columns], self._absent)
        for index, codes in self._codes.items():
            known = ~np.isnan(result[:, index])
            result[known, index] = codes[result[known, index].astype(int)]
        return result.astype(matrix.dtype)


def fitting_part(log: Log, spaces: Spaces) -> Log:
    """`log` without the transitions that the schema in `spaces`, an earlier log's, cannot hold.

    Those have an action that the model has no output for, or a missing value where it takes none.
    """
    schema, usable = wanted_schema(log, spaces), np.ones(len(log.states), bool)
    if "preprocessing" not in (spaces.features or {}):
        match = FeatureMatching(log.source, log.schema.features, schema.features, np.nan)
        usable = ~np.isnan(match(log.states)).any(axis=1)
    kept = usable[log.state_index] & usable[log.next_state_index]
    if spaces.is_discrete and not (log.continuous or candidates_leaf(spaces)):
        known = action_numbers(log, spaces, schema)[0] != NO_ACTION
        kept &= known[log.action]
        log = log if known.all() else _with_actions(log, known)
    if log.possible is not None:
        kept &= log.terminated | (log.possible[log.next_state_index] != NO_ACTION).any(axis=1)
    if not kept.any():
        raise UsageError(f"No row of {log.source} has the features and actions of the run's log.")
    if kept.all():
        return log
    counts = f"{(~kept).sum():,} of the {len(log):,} transitions in {log.source}"
    _log.warning("Dropped %s: their action, or a missing value, is new.", counts)
    return log.keeping(kept)


def _with_actions(log: Log, known: np.ndarray) -> Log:
    """`log` with only the `known [M]` among its distinct actions. The others become -1."""
    number = np.append(np.where(known, np.cumsum(known) - 1, NO_ACTION), NO_ACTION)
    names: Any = log.schema.action_names and tuple(
        itertools.compress(log.schema.action_names, known)
    )
    return dataclasses.replace(
        log,
        schema=dataclasses.replace(log.schema, action_names=names),
        action_table=None if log.action_table is None else log.action_table[known],
        possible=None if log.possible is None else number[log.possible],
        action=number[log.action],
        action_slot=number[log.action] if log.possible is None else log.action_slot,
        next_action=number[log.next_action],
        offer_order=None,
    )
