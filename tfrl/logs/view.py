"""A log as a model sees it: features, actions and masks laid out for the model's spaces."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.logs.action_scale import flat_scale, is_normalized, require_known_scale
from tfrl.logs.keys import key_order
from tfrl.logs.log import NO_ACTION, Log, listed
from tfrl.logs.matching import FeatureMatching, action_numbers, matched_actions, wanted_schema
from tfrl.logs.rows import split_state
from tfrl.logs.schema import plain_name
from tfrl.logs.spaces import recorded_spaces
from tfrl.spaces.actions import to_policy_scale
from tfrl.spaces.batch import Batch
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import MISSING, candidates_leaf, state_columns, state_leaves


class LogView:
    """Translates between a log and `spaces`, and refuses a log that does not fit them.

    If the spaces came from a log, features, categories and actions are matched by name.
    Otherwise features fill the observation's leaves, by their keys or else in order.
    `step_info` names the columns that go into `Batch.info`; `None` takes all that the log has.
    """

    def __init__(self, log: Log, spaces: Spaces, *, step_info: Sequence[str] | None = None) -> None:
        self.log, self.spaces = log, spaces
        self._info = log.info if step_info is None else {k: _info(log, k) for k in step_info}
        self._schema = wanted_schema(log, spaces)
        self._state = FeatureMatching(
            log.source, log.schema.features, self._schema.features, np.nan
        )
        self._offered = candidates_leaf(spaces)
        self._check_state()
        self._table = matched_actions(log, self._schema)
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
        numbers, ours, theirs = action_numbers(log, self.spaces, self._schema)
        if (numbers == NO_ACTION).any():
            names = listed(theirs) if isinstance(theirs, tuple) else ""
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


def _info(log: Log, key: str) -> np.ndarray:
    for name, numbers in log.info.items():
        if plain_name(name) == plain_name(key):
            return numbers
    raise UsageError(
        f"step_info needs the column {key!r}, which {log.source} was not read with. Give a table "
        f"that has it; if you call read_log yourself, add step_info={key} to columns."
    )


def _mask_leaf(mask: np.ndarray | None, rows: int, shape: tuple[int, ...]) -> np.ndarray:
    return (
        np.ones((rows, *shape), np.int32)
        if mask is None
        else mask.astype(np.int32).reshape(-1, *shape)
    )
