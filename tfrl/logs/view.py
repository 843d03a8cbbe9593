"""A log as a model sees it: features, actions and masks laid out for the model's spaces."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.logs.action_scale import flat_scale, is_normalized, require_known_scale
from tfrl.logs.keys import key_order
from tfrl.logs.log import NO_ACTION, Log, listed
from tfrl.logs.rows import split_state
from tfrl.logs.schema import (
    OTHER_CATEGORY,
    Feature,
    Schema,
    plain_name,
    plain_text,
)
from tfrl.logs.spaces import recorded_spaces, schema_for
from tfrl.spaces.actions import to_policy_scale
from tfrl.spaces.batch import Batch
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import (
    MISSING,
    candidates_leaf,
    logged_leaves,
    state_columns,
    state_leaves,
)


class LogView:
    """Translates between a log and `spaces`, and refuses a log that does not fit them.

    If the spaces came from a log, features, categories and actions are matched by name.
    Otherwise features fill the observation's leaves, by their keys or else in order.
    `step_info` names the columns that go into `Batch.info`; `None` takes all that the log has.
    """

    def __init__(self, log: Log, spaces: Spaces, *, step_info: Sequence[str] | None = None) -> None:
        self.log, self.spaces = log, spaces
        self._info = log.info if step_info is None else {k: _info(log, k) for k in step_info}
        self._schema = _wanted_schema(log, spaces)
        self._state = _Matching(log.source, log.schema.features, self._schema.features, np.nan)
        self._offered = candidates_leaf(spaces)
        self._check_state()
        self._table = _action_table(log, self._schema)
        self._number = np.arange(0)
        self._scale = flat_scale(spaces) if spaces.is_continuous and not self._offered else None
        if self._offered:
            self._check_candidates(self._offered.shape[-1])
        elif spaces.is_discrete:
            self._number = np.append(self._number_actions(), NO_ACTION)
        else:
            vectors, parts = self._action_vectors()
            self._action_order = self._order_of(parts)
            self._vectors = vectors[:, self._action_order]
            if self._scale and is_normalized(log):
                self._vectors = self._scale.centre + self._scale.radius * self._vectors

    def state(self, raw: np.ndarray) -> dict[str, np.ndarray]:
        """The log's raw states `[n, F]` as the observation's state leaves, by name."""
        return split_state(self.spaces, np.nan_to_num(self._state(raw), nan=MISSING))

    def candidates(self, offered: np.ndarray) -> np.ndarray:
        """The features `[n, K, G]` of the actions on offer; zero in an empty slot."""
        assert self._table is not None
        return np.where((offered != NO_ACTION)[..., None], self._table[offered], 0)

    def outputs(self, offered: np.ndarray) -> np.ndarray:
        """Which of the model's outputs belongs to each slot of `offered [n, K]`; -1 for none."""
        if self._offered:
            return np.where(offered != NO_ACTION, np.arange(offered.shape[1]), NO_ACTION)
        return self._number[offered]

    def inputs(self, raw: np.ndarray, offered: np.ndarray) -> tuple[Any, np.ndarray | None]:
        """The observation and the action mask for raw states and the actions on offer in them."""
        spaces, leaves, mask = self.spaces, self.state(raw), None
        if self._offered:
            padding = ((0, 0), (0, max(spaces.mask_size - offered.shape[1], 0)))
            offered = np.pad(offered, padding, constant_values=NO_ACTION)[:, : spaces.mask_size]
            leaves[self._offered.name] = self.candidates(offered)
        if spaces.is_discrete and (spaces.masked or self.log.possible is not None):
            mask = self._marked(self.outputs(offered))
        layout = spaces.observation_layout
        parts = [
            leaves[leaf.name] if leaf.name in leaves else _mask_leaf(mask, len(raw), leaf.shape)
            for leaf in layout.leaves
        ]
        return layout.unflatten(parts), mask

    def usable_rows(self, *, sarsa: bool = False) -> np.ndarray:
        """The transitions that give a value target."""
        log = self.log
        known = log.has_next
        if sarsa:
            known = known & (log.offered(log.next_state_index) == log.next_action[:, None]).any(1)
            known &= log.next_action != NO_ACTION
        return np.flatnonzero(known | log.terminated)

    def batch(self, rows: np.ndarray, *, gamma: float = 1.0, sarsa: bool = False) -> Batch:
        """Transitions as a `[len(rows), 1]` batch; `extras["discount"]` allows for gaps in time.

        With `sarsa`, the next mask allows only the action that the log took next.
        """
        log = self.log
        now, after = log.state_index[rows], log.next_state_index[rows]
        observation, mask = self.inputs(log.states[now], log.offered(now))
        next_observation, next_mask = self.inputs(log.states[after], log.offered(after))
        if sarsa:
            offered = log.offered(after)
            slot = np.argmax(offered == log.next_action[rows, None], axis=1)
            next_mask = self._marked(np.take_along_axis(self.outputs(offered), slot[:, None], 1))
        batch = Batch(
            observation=observation,
            action=self._action(rows),
            reward=log.reward[rows].astype(np.float32),
            next_observation=next_observation,
            terminated=log.terminated[rows],
            truncated=log.truncated[rows],
            valid=np.ones(len(rows), bool),
            log_prob=np.zeros(len(rows))
            if log.propensity is None
            else np.log(log.propensity[rows]),
            action_mask=mask,
            next_action_mask=next_mask,
            info={key: numbers[rows] for key, numbers in self._info.items()},
            extras={"discount": gamma ** log.time_gap[rows] * ~log.terminated[rows]},
        )
        return batch.map(lambda array: array[:, None])

    def as_logged(self, actions: np.ndarray) -> np.ndarray:
        """The model's continuous actions `[n, A]`, in the log's scale and order of columns."""
        if self._scale and is_normalized(self.log):
            actions = (actions - self._scale.centre) / self._scale.radius
        return actions[:, np.argsort(self._action_order)]

    def require_known_scale(self) -> None:
        """Asks where continuous actions may not be in the units of the action space."""
        if self._scale:
            require_known_scale(self.log, self._vectors, self.spaces, recorded_spaces(self.log))

    def _marked(self, outputs: np.ndarray) -> np.ndarray:
        mask = np.zeros((len(outputs), self.spaces.mask_size + 1), bool)
        np.put_along_axis(mask, outputs, True, axis=1)
        return mask[:, :-1]

    def _action(self, rows: np.ndarray) -> Any:
        if self._offered:
            return self.log.action_slot[rows].astype(np.int32)
        if self.spaces.is_discrete:
            return self._number[self.log.action[rows]].astype(np.int32)
        layout = self.spaces.action_layout
        vectors = self._vectors[rows]
        if self._scale:
            # Environments clip what a policy asks for, but logs often hold the request.
            vectors = np.clip(vectors, self._scale.low, self._scale.high)
        parts = np.split(vectors, np.cumsum([leaf.size for leaf in layout.leaves])[:-1], 1)
        shaped = [a.reshape(-1, *leaf.shape) for leaf, a in zip(layout.leaves, parts, strict=True)]
        return to_policy_scale(self.spaces, layout.unflatten(shaped))

    def _check_state(self) -> None:
        log, leaves = self.log, state_leaves(self.spaces)
        size = max(len(self._schema.features), 1)
        if state_columns(self.spaces, size) is None:
            shapes = " and ".join(str(leaf.shape) for leaf in leaves)
            raise UsageError(
                f"The states in {log.source} have the shape ({len(self._schema.features)},), but "
                f"the observations have {shapes}. Name the state's columns with columns state=..."
            )
        if "preprocessing" in (self.spaces.features or {}):
            return
        states = self._state(log.states[np.union1d(log.state_index, log.next_state_index)])
        for feature, column in zip(self._schema.features, states.T, strict=True):
            if feature.categories is not None or np.isnan(column).any():
                raise UsageError(
                    f"In {log.source}, the feature {feature.name!r} is text or has missing values, "
                    "but this model takes only numbers that are all present."
                )
        self._check_whole_numbers(states)

    def _check_whole_numbers(self, states: np.ndarray) -> None:
        """Refuses values that a leaf of codes or pixels would turn into others."""
        leaves = [leaf for leaf in state_leaves(self.spaces) if leaf.dtype.kind != "f"]
        parts = split_state(self.spaces, states, np.float32) if leaves else {}
        for leaf in leaves:
            part = parts[leaf.name]
            # Resizing leaves fractions in pixels, which do no harm unless all lie within 0 to 1.
            is_bytes = leaf.is_image and part.max() > 1
            wrong = leaf.outside(np.floor(part) if is_bytes else part)
            if wrong.any():
                raise UsageError(
                    f"{self.log.source} has the {leaf.name} {part[wrong][0]:g}, outside "
                    f"{leaf.space}, which holds whole numbers."
                )

    def _check_candidates(self, size: int) -> None:
        got = 0 if self._table is None else self._table.shape[1]
        if got != size:
            raise UsageError(
                f"The actions in {self.log.source} have {got} features; candidates have {size}."
            )

    def _number_actions(self) -> np.ndarray:
        """The model's number for each of the log's distinct actions."""
        log = self.log
        if log.continuous:
            raise self._action_mismatch(f"are continuous, of shape ({log.action.shape[1]},)")
        numbers, ours, theirs = _action_numbers(log, self.spaces, self._schema)
        if (numbers == NO_ACTION).any():
            names = listed(theirs) if theirs is self._schema.action_names else ""
            raise self._action_mismatch(f"are {listed(ours)}", names)
        return numbers

    def _action_vectors(self) -> tuple[np.ndarray, tuple[str, ...]]:
        """The logged actions `[N, A]`, and the names of their columns if they have any."""
        log = self.log
        names = log.schema.action_names or ("",)
        if log.continuous:
            vectors, parts = log.action, log.action_parts
        elif isinstance(names[0], int):
            vectors, parts = np.array(names, np.float32)[log.action, None], ()
        elif self._table is not None:
            vectors = self._table[log.action]
            parts = tuple(feature.name for feature in self._schema.action_features or ())
        else:
            raise self._action_mismatch(f"are {listed(names)}")
        if vectors.shape[1] != self.spaces.action_size:
            raise self._action_mismatch(f"have the shape ({vectors.shape[1]},)")
        return vectors, parts

    def _order_of(self, parts: tuple[str, ...]) -> list[int]:
        """Which of the logged action's columns is each number of the model's action."""
        leaves = self.spaces.action_layout.leaves
        if parts and len(leaves) > 1:
            recorded = recorded_spaces(self.log)
            theirs = recorded.action_layout.leaves if recorded else ()
            return key_order(self.log, parts, leaves, theirs)
        stored = (self.spaces.features or {}).get("action_parts", ())
        if stored and sorted(stored) == sorted(parts):
            return [parts.index(name) for name in stored]
        return list(range(self.spaces.action_size))

    def _action_mismatch(self, ours: str, names: str = "") -> UsageError:
        theirs = (
            f"the model's are {names}" if names else f"the action space is {self.spaces.action}"
        )
        return UsageError(f"The actions in {self.log.source} {ours}, but {theirs}.")


def fitting_part(log: Log, spaces: Spaces) -> Log:
    """`log` without the transitions that the schema in `spaces`, an earlier log's, cannot hold.

    Those have an action that the model has no output for, or a missing value where it takes none.
    """
    schema, usable = _wanted_schema(log, spaces), np.ones(len(log.states), bool)
    if "preprocessing" not in (spaces.features or {}):
        states = _Matching(log.source, log.schema.features, schema.features, np.nan)(log.states)
        usable = ~np.isnan(states).any(axis=1)
    kept = usable[log.state_index] & usable[log.next_state_index]
    if spaces.is_discrete and not (log.continuous or candidates_leaf(spaces)):
        known = _action_numbers(log, spaces, schema)[0] != NO_ACTION
        kept &= known[log.action]
        log = log if known.all() else _with_actions(log, known)
    if log.possible is not None:
        kept &= log.terminated | (log.possible[log.next_state_index] != NO_ACTION).any(axis=1)
    if not kept.any():
        raise UsageError(f"No row of {log.source} has the features and actions of the run's log.")
    if not kept.all():
        message = (
            "Dropped %s of the %s transitions in %s: their action, or a missing value, is new."
        )
        logging.getLogger("tfrl").warning(
            message, f"{(~kept).sum():,}", f"{len(log):,}", log.source
        )
    return log if kept.all() else log.keeping(kept)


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


def _info(log: Log, key: str) -> np.ndarray:
    for name, numbers in log.info.items():
        if plain_name(name) == plain_name(key):
            return numbers
    raise UsageError(
        f"step_info needs the column {key!r}, which {log.source} was not read with. Give a table "
        f"that has it; if you call read_log yourself, add step_info={key} to columns."
    )


def _action_table(log: Log, schema: Schema) -> np.ndarray | None:
    """The log's distinct actions `[M, G]`, with the action features of `schema`."""
    if log.action_table is None or not (log.schema.action_features and schema.action_features):
        return log.action_table
    match = _Matching(log.source, log.schema.action_features, schema.action_features, 0)
    return np.nan_to_num(match(log.action_table), nan=MISSING)


def _action_numbers(log: Log, spaces: Spaces, schema: Schema) -> tuple[np.ndarray, Any, Any]:
    """The model's number for each distinct action or -1; the log's actions; the model's."""
    count, start = spaces.mask_size, int(spaces.action_layout.leaves[0].start)
    ours: Sequence[Any] = log.schema.action_names or ()
    theirs: Sequence[Any] = range(start, start + count)
    stored = schema.action_names or ()
    if len(stored) == count and (spaces.features or not isinstance(stored[0], int)):
        theirs = stored
    if not ours:
        ours = [tuple(row) for row in np.array(_action_table(log, schema), np.float32).tolist()]
        table = (spaces.features or {}).get("action_table") or ours
        theirs = [tuple(row) for row in np.array(table, np.float32).tolist()]
    # A run may have stored as numbers the actions that another log has as text, beside a word.
    exact = {name: index for index, name in enumerate(theirs) if len(theirs) == count}
    plain = {plain_text(str(name)): index for name, index in exact.items()}
    numbers = [exact.get(name, plain.get(plain_text(str(name)), NO_ACTION)) for name in ours]
    return np.array(numbers), ours, theirs


def _is_unnamed(features: Sequence[Feature]) -> bool:
    return all(feature.name.isdecimal() for feature in features)


def _wanted_schema(log: Log, spaces: Spaces) -> Schema:
    """That of the model's own log. Where either log has no names, the observation's keys decide."""
    if not spaces.features:
        return schema_for(log, spaces)
    stored = Schema.from_dict(spaces.features["schema"])
    given, size = log.schema.features, len(stored.features)
    is_unnamed = _is_unnamed(given) or _is_unnamed(stored.features)
    if is_unnamed and len(given) == size and len(logged_leaves(spaces, size)) > 1:
        return dataclasses.replace(stored, features=schema_for(log, spaces).features)
    return stored


class _Matching:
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


def _mask_leaf(mask: np.ndarray | None, rows: int, shape: tuple[int, ...]) -> np.ndarray:
    return (
        np.ones((rows, *shape), np.int32)
        if mask is None
        else mask.astype(np.int32).reshape(-1, *shape)
    )
