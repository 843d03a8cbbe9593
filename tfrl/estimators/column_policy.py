"""Reads a policy that is given as probabilities, in a column of the log or in an array."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.errors import UsageError, suggest
from tfrl.estimators.policies import ColumnPolicy
from tfrl.logs import Log, values
from tfrl.logs.actions import read_actions
from tfrl.logs.columns import matches, parse_spec
from tfrl.logs.log import NO_ACTION, listed
from tfrl.logs.native import read_header
from tfrl.logs.sources import load_table
from tfrl.logs.table import Table, is_list

# Probabilities in a text file are often rounded to two decimals.
_ROUNDING_EACH = 0.005


def from_column(log: Log, source: Any, reading: Mapping[str, Any], name: str) -> ColumnPolicy:
    """The policy in a column of the `source` from which `read_log(**reading)` made `log`."""
    spec = parse_spec(reading.get("columns"))
    table = load_table(source, spec, reading.get("encoding"), reading.get("missing_reward"))
    names = table.rows.column_names
    found = [name] if name in names else [own for own in names if matches(own, [name])]
    if len(found) != 1:
        hint = suggest(name, names) or f" It has {listed(names, most=20)}."
        raise UsageError(f"{table.source} has no single column {name!r} for the policy.{hint}")
    column = values.decoded(table.column(found[0]))
    if is_list(column.type):
        items, lengths = values.list_items(column)
        probabilities = _in_slot_order(log, table, values.padded(values.numbers(items), lengths, 0))
    else:
        probabilities = values.numbers(column, remedy=" or a list of numbers")
    bad = np.zeros(len(table), bool)
    bad[log.state_index], problem = _check(log, probabilities[log.state_index])
    column.refuse(bad, problem)
    return _policy(log, probabilities[log.state_index])


def from_array(log: Log, array: Any, *, by_transition: bool) -> ColumnPolicy:
    """`array` has a row for each of the log's transitions, or else for each row of its source."""
    # A table that holds next states has two rows of `states` for each of its own.
    rows = len(log) if by_transition else len(log.states) // (1 + ("next_state" in log.columns))
    try:
        probabilities = np.array(list(array), np.float64)
    except (TypeError, ValueError):
        raise UsageError("A policy's probabilities must be numbers, or equal lists.") from None
    if probabilities.ndim > 2 or len(probabilities) != rows:
        raise UsageError(
            f"A policy's probabilities must have shape ({rows},) or ({rows}, actions), one row "
            f"for each of {log.source}; got {probabilities.shape}."
        )
    order = np.arange(rows) if by_transition else log.state_index
    bad, problem = _check(log, probabilities[order])
    if bad.any():
        row = order[bad].min()
        raise UsageError(f"Row {row} of the policy, {probabilities[row]}, {problem}.")
    return _policy(log, probabilities[order])


def _in_slot_order(log: Log, table: Table, probabilities: np.ndarray) -> np.ndarray:
    """Where every row offers all actions, the log forgets the order in which each listed them."""
    if log.possible is not None or "possible_actions" not in log.columns:
        return probabilities
    categorical = log.reading["columns"].get("categorical", ())
    actions = read_actions(table, log.columns, categorical, read_header(table), None)
    offers = actions.offers["possible_actions"]
    if offers.shape != probabilities.shape:
        return probabilities
    return np.take_along_axis(probabilities, np.argsort(offers, axis=1, kind="stable"), axis=1)


def _check(log: Log, probabilities: np.ndarray) -> tuple[np.ndarray, str]:
    """Which of the log's transitions have bad probabilities `[N]` or `[N, K]`, and what is bad."""
    if log.continuous or (probabilities.ndim == 1 and log.propensity is None):
        lacks = "discrete actions" if log.continuous else "propensities"
        raise UsageError(f"A policy of probabilities needs {lacks}, which {log.source} lacks.")
    outside = ~((probabilities >= 0) & (probabilities <= 1 + _ROUNDING_EACH))
    if probabilities.ndim == 1:
        return outside, "is not a probability from 0 to 1"
    allowed = log.offered(log.state_index) != NO_ACTION
    on_offer = (_with_width(probabilities, allowed.shape[1]) * allowed).sum(axis=1)
    error = np.maximum(np.abs(on_offer - 1), np.abs(probabilities.sum(axis=1) - 1))
    too_short = log.possible is None and probabilities.shape[1] != allowed.shape[1]
    bad = outside.any(axis=1) | (error > np.minimum(_ROUNDING_EACH * allowed.sum(axis=1), 0.1))
    return bad | too_short, "is not a probability for each action on offer, with a sum of 1"


def _policy(log: Log, probabilities: np.ndarray) -> ColumnPolicy:
    if probabilities.ndim == 2:
        allowed = log.offered(log.state_index) != NO_ACTION
        probabilities = _with_width(probabilities, allowed.shape[1]) * allowed
        probabilities /= probabilities.sum(axis=1, keepdims=True)
    by_state = np.zeros((len(log.states), *probabilities.shape[1:]))
    by_state[log.state_index] = probabilities
    return ColumnPolicy(by_state)


def _with_width(matrix: np.ndarray, width: int) -> np.ndarray:
    return np.pad(matrix, ((0, 0), (0, max(width - matrix.shape[1], 0))))[:, :width]
