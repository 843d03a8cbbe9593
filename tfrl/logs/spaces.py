"""The spaces of a model that learns from a log, with the log's fitted preprocessing in them."""

import dataclasses
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from tfrl.errors import UsageError
from tfrl.logs.action_scale import is_normalized, require_amounts
from tfrl.logs.keys import are_positions, key_order
from tfrl.logs.limits import MAX_FEATURES
from tfrl.logs.log import NO_ACTION, Log
from tfrl.logs.preprocessing import fit_preprocessing
from tfrl.logs.schema import Schema
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import CANDIDATES, MISSING, candidates_leaf, logged_leaves, state_leaves


def spaces_for(log: Log, *, parametric: bool, known: Spaces | None = None) -> Spaces:
    """Spaces that fit `log`: an environment's, those in the log's header, or inferred ones.

    `Spaces.features` holds the log's `schema`, its `reading` and any `action_parts`.
    Where standardising is not enough it holds the state's `preprocessing`; and where actions have
    features, their `action_preprocessing` and, if they are always the same, their `action_table`.
    """
    precise = set(known.precise if known else ())
    known = known or recorded_spaces(log)
    schema = log.schema if known is None else schema_for(log, known)
    features: dict[str, Any] = {"schema": {**schema.to_dict(), "spaces": None}}
    features["reading"] = log.reading
    if not are_positions(log.action_parts):
        features["action_parts"] = list(log.action_parts)
    table, described = log.action_table, log.schema.action_features
    if known is None:
        changing = table is not None and (
            log.possible is not None or log.num_actions > MAX_FEATURES
        )
        known = _with_candidates(log) if parametric and changing else _with_fixed_actions(log)
        if log.continuous:
            features["bounds_from_log"] = True
        if log.schema.features:
            statistics = fit_preprocessing(log.observation, log.schema.features)
            if not _only_standardises(statistics):
                features["preprocessing"] = statistics
    if table is not None and described:
        if parametric:
            features["action_preprocessing"] = fit_preprocessing(table, described)
        if candidates_leaf(known) is None:
            features["action_table"] = np.nan_to_num(table, nan=MISSING).tolist()
    if log.states.dtype == np.float64:
        precise |= {leaf.name for leaf in state_leaves(known) if leaf.is_measured}
    masked = known.masked or log.possible is not None
    return Spaces(
        known.observation,
        known.action,
        masked=masked,
        frame_stack=known.frame_stack,
        features=features,
        encode=known.encode,
        precise=precise,
    )


def recorded_spaces(log: Log) -> Spaces | None:
    """The spaces in the log's header, if it has any."""
    try:
        return None if log.schema.spaces is None else Spaces.from_dict(log.schema.spaces)
    except (KeyError, TypeError, ValueError, AssertionError):
        raise UsageError(f"The spaces in the header of {log.source} are damaged.") from None


def schema_for(log: Log, spaces: Spaces) -> Schema:
    """The log's schema, with its features in the order of the observation's leaves."""
    features = log.schema.features
    leaves = logged_leaves(spaces, len(features))
    recorded = recorded_spaces(log) if len(leaves) > 1 else None
    theirs = logged_leaves(recorded, len(features)) if recorded else ()
    order = key_order(log, [feature.name for feature in features], leaves, theirs)
    return dataclasses.replace(log.schema, features=tuple(features[index] for index in order))


def in_listed_order(log: Log, spaces: Spaces | None) -> Log:
    """`log` with candidates in the slots where it listed them, if `spaces` observe candidates."""
    if log.offer_order is None or spaces is None or candidates_leaf(spaces) is None:
        return log
    slot = np.argmax(log.offer_order[log.state_index] == log.action[:, None], axis=1)
    return dataclasses.replace(log, possible=log.offer_order, action_slot=slot, offer_order=None)


def first_action(spaces: Spaces) -> int:
    """The `start` of a Discrete action space. An action less this is its position."""
    return int(spaces.action_layout.leaves[0].start.min())


def _unbounded(*shape: int) -> gym.Box:
    return gym.Box(-np.inf, np.inf, shape, np.float32)


def _state_space(log: Log) -> gym.Box:
    """A log without features gets one that is always zero."""
    return _unbounded(max(len(log.schema.features), 1))


def _with_candidates(log: Log) -> Spaces:
    assert log.action_table is not None
    if log.possible is None:
        raise UsageError(
            f"{log.source} has {log.num_actions:,} distinct actions, but no list of possible ones."
        )
    width = int(np.flatnonzero((log.possible != NO_ACTION).any(axis=0))[-1]) + 1
    offered = _unbounded(width, log.action_table.shape[1])
    observation = gym.Dict({"state": _state_space(log), CANDIDATES: offered})
    return Spaces(observation, gym.Discrete(width), masked=True)


def _with_fixed_actions(log: Log) -> Spaces:
    if log.continuous:
        if not log.action.shape[1]:
            raise UsageError(f"{log.source} has no actions to learn from.")
        require_amounts(log)
        if is_normalized(log):
            return Spaces(_state_space(log), gym.Box(-1, 1, log.action.shape[1:]))
        return Spaces(_state_space(log), gym.Box(log.action.min(axis=0), log.action.max(axis=0)))
    if log.num_actions > MAX_FEATURES:
        raise UsageError(
            f"{log.source} has {log.num_actions:,} distinct actions, too many for an output each. "
            "Use parametric_dqn, with a column of possible actions and their features."
        )
    names = log.schema.action_names or ("",)
    counts_up = isinstance(names[0], int) and names == tuple(range(names[0], names[0] + len(names)))
    start = int(names[0]) if counts_up and abs(int(names[0])) < MAX_FEATURES else 0
    return Spaces(_state_space(log), gym.Discrete(log.num_actions, start=start))


def _only_standardises(statistics: dict[str, Any]) -> bool:
    """Then the stock normaliser does the job, and online algorithms can start from the model."""
    plain = len(statistics["numeric"]) == statistics["size"]
    return plain and not statistics["missing"] and not any(statistics["compress"])
