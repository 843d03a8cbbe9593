"""Observations and actions as the fields of a journal's lines, and back. No TensorFlow."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.logs.rows import RowEncoder, split_state
from tfrl.logs.spaces import first_action
from tfrl.models.inputs import Arrays, observation_inputs
from tfrl.serving.names import MASK
from tfrl.spaces.actions import box_scale, flatten_mask
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import CANDIDATES, MISSING, candidates_leaf, state_leaves
from tfrl.spaces.layout import Layout, Leaf

# Among the arrays of an observation: the flat mask, in spaces that have one.
ALLOWED = "allowed"
Fields = dict[str, Any]
_ROUNDING = 1e-6


class Records:
    """Converts for a policy over `spaces`, in the layout of `tfrl.server.records`.

    An observation is `observation`, its state as one vector or by features' names, and any
    `candidates` and `action_mask`. An action is a number for one choice, and otherwise a vector,
    in the environment's units. A choice among candidates is its position in their list.
    """

    def __init__(self, spaces: Spaces) -> None:
        self.spaces, self.is_choice = spaces, spaces.is_discrete
        self._state, self._offered = state_leaves(spaces), candidates_leaf(spaces)
        self._state_size = sum(leaf.size for leaf in self._state)
        self._state_spans = _spans(self._state)
        self._mask_spans = _spans(spaces.mask_leaves if spaces.mask_in_observation else [])
        placed = [*self._state, *(leaf for leaf, _ in self._mask_spans)]
        placed += [self._offered] if self._offered else []
        names = {leaf.name for leaf in placed}
        self._others = [x for x in spaces.observation_layout.leaves if x.name not in names]
        self._encoder = RowEncoder(spaces) if spaces.features else None
        # Whether an action is a position in its decision's own list of the fixed actions.
        self.lists_actions = self._encoder is not None and self._encoder.table is not None

        leaves = spaces.action_layout.leaves
        self._action_spans = _spans(leaves)
        scales = [box_scale(x)[:2] if x.is_box else (x.start, np.ones(x.shape)) for x in leaves]
        self._centre, self._radius = (
            _flat(side).astype(float) for side in zip(*scales, strict=True)
        )
        self._first = first_action(spaces)
        # The policy's density is over [-1, 1]; the journal's is over the environment's actions.
        self.log_stretch = float(np.log(self._radius).sum())

    def checked(self, observation: Any, action_mask: Any = None) -> Arrays:
        """One observation from a caller, as arrays `[1, ...]` in the order of an actor's inputs."""
        spaces = self.spaces
        arrays = _one(spaces.observation_layout, observation)
        if action_mask is not None and (spaces.mask_in_observation or not spaces.masked):
            raise UsageError(
                "This observation holds its own action_mask. Give no other."
                if spaces.mask_in_observation
                else "action_mask needs discrete actions, and masked=True when the run is made."
            )
        if spaces.mask_in_observation:
            action_mask = _flat([arrays[leaf.name] for leaf in spaces.mask_leaves])
        if action_mask is not None:
            arrays[ALLOWED] = flatten_mask(action_mask, spaces.mask_size)[None]
        elif spaces.masked:
            arrays[ALLOWED] = np.ones((1, spaces.mask_size), bool)
        return arrays

    def observation(self, observation: Any, action_mask: Any = None) -> Fields:
        """The fields for one observation from a caller."""
        return self.fields(self.checked(observation, action_mask))

    def for_teacher(self, arrays: Arrays) -> tuple[list[np.ndarray], np.ndarray]:
        """Arrays `[1, ...]` as the observation's leaves, and a mask that may have no columns."""
        leaves = [arrays[name] for name in self.spaces.observation_layout.names]
        return leaves, arrays.get(ALLOWED, np.zeros((1, 0), bool))

    def fields(self, arrays: Arrays) -> Fields:
        """The fields for `checked` arrays."""
        state = [arrays[leaf.name].ravel().tolist() for leaf in self._state]
        fields: Fields = {
            "observation": state[0] if len(state) == 1 else [*itertools.chain(*state)]
        }
        if self._offered:
            offered = arrays[self._offered.name][0]
            fields[CANDIDATES] = offered.reshape(len(np.atleast_1d(offered)), -1).tolist()
        if ALLOWED in arrays:
            fields[MASK] = arrays[ALLOWED][0].tolist()
        if self._others:
            fields["parts"] = {leaf.name: arrays[leaf.name][0].tolist() for leaf in self._others}
        return fields

    def action(self, action: Any) -> int | list[float]:
        """The field for one action from a caller, which is checked against its space."""
        layout = self.spaces.action_layout
        arrays = _one(layout, action)
        for leaf in (leaf for leaf in layout.leaves if leaf.is_box):
            scale, values = box_scale(leaf), arrays[leaf.name][0]
            if (abs(values - values.clip(scale.low, scale.high)) > _ROUNDING * scale.radius).any():
                raise UsageError(f"{leaf.name} is {values}, outside {leaf.space}.")
        return self.action_field(list(arrays.values()))

    def action_field(self, leaves: Sequence[np.ndarray]) -> int | list[float]:
        """The field for the leaves `[1, ...]` of an action in the environment's units."""
        if not self.is_choice:
            return [float(x) for leaf in leaves for x in leaf.ravel().tolist()]
        return int(leaves[0][0]) - (self._first if self._offered else 0)

    def read_observation(self, fields: Mapping[str, Any], chosen: int | None = None) -> Arrays:
        """The arrays by leaf, and `ALLOWED`. Of too many candidates, the `chosen` one stays."""
        arrays, mask = self._read_state(fields.get("observation")), fields.get(MASK)
        if self._offered and self.is_choice and len(self._offered.shape) == 2:
            arrays[self._offered.name], mask = self._read_candidates(fields, chosen)
        elif self._offered:
            arrays[self._offered.name] = _shaped(fields[CANDIDATES], self._offered)
        elif CANDIDATES in fields:
            numbers = np.array(self._action_numbers(fields))
            mask = np.isin(range(self.spaces.mask_size), numbers if mask is None else numbers[mask])
        if self.spaces.masked:
            size = self.spaces.mask_size
            allowed = np.ones(size, bool) if mask is None else np.array(mask, bool).reshape(size)
            arrays |= {leaf.name: _shaped(allowed[span], leaf) for leaf, span in self._mask_spans}
            # After an episode's end a mask may allow nothing, which no network can take.
            arrays[ALLOWED] = allowed if allowed.any() else ~allowed
        return arrays | {x.name: _shaped(fields["parts"][x.name], x) for x in self._others}

    def read_action(self, action: Any, decision: Mapping[str, Any]) -> list[float]:
        """An `action` for that `decision`, as a vector in the policy's scale.

        It is empty for a candidate that the decision's observation does not hold.
        """
        if not self.is_choice:
            return list(
                ((np.reshape(action, len(self._centre)) - self._centre) / self._radius).tolist()
            )
        size = self.spaces.mask_size
        if CANDIDATES not in decision:
            choice = action if self._offered else action - self._first
        elif action != decision["action"] and not self._holds(action, decision):
            return []
        elif self._offered:
            choice = min(action, size - 1)
        else:
            choice = self._action_numbers(decision)[action]
        if choice not in range(size):
            raise UsageError(f"The action {action!r} is outside {self.spaces.action}.")
        return [choice]

    def action_leaves(self, vectors: np.ndarray) -> list[np.ndarray]:
        """Vectors `[..., A]` in the policy's scale, as the action's leaves."""
        return [
            vectors[..., span].reshape(vectors.shape[:-1] + leaf.shape).astype(leaf.dtype)
            for leaf, span in self._action_spans
        ]

    def _read_state(self, state: Any) -> Arrays:
        if isinstance(state, Mapping) and self._encoder:
            return {name: array[0] for name, array in self._encoder([state]).items()}
        vector = np.array(state, float)
        if self._encoder or vector.shape != (self._state_size,):
            arrays = split_state(self.spaces, np.nan_to_num(vector, nan=MISSING)[None])
            return {name: array[0] for name, array in arrays.items()}
        return {leaf.name: _shaped(vector[span], leaf) for leaf, span in self._state_spans}

    def _read_candidates(
        self, fields: Mapping[str, Any], chosen: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """A list of any length in the model's slots `[K, G]`, and its mask `[K]`."""
        assert self._offered
        rows, slots = fields[CANDIDATES], self._offered.shape[0]
        if self._encoder and isinstance(rows[0], Mapping):
            rows = self._encoder.action_features(rows)
        features = np.nan_to_num(np.array(rows, float), nan=MISSING)
        mask = np.array(fields.get(MASK) or [True] * len(rows), bool)
        # An empty slot repeats an allowed candidate, which changes no maximum.
        is_used = np.arange(slots) < len(rows)
        source = np.where(is_used, np.arange(slots), mask.argmax())
        source[-1] = max(source[-1], chosen or 0) if is_used.all() else source[-1]
        return _shaped(features[source], self._offered), mask[source] & is_used

    def _holds(self, position: int, decision: Mapping[str, Any]) -> bool:
        """Of a list that is too long for the slots, the chosen candidate takes the last one."""
        count, size = len(decision[CANDIDATES]), self.spaces.mask_size
        slots = size - (decision["action"] >= size) if self._offered else count
        return bool(position < min(count, slots))

    def _action_numbers(self, fields: Mapping[str, Any]) -> list[int]:
        """For a policy with fixed actions, which of them the listed candidates are."""
        if self._encoder is None:
            raise UsageError(f"This policy takes no {CANDIDATES}.")
        return self._encoder.action_numbers(fields[CANDIDATES], "The decision")


def _one(layout: Layout, value: Any) -> Arrays:
    arrays, is_single = observation_inputs(layout, value)
    if not is_single:
        raise UsageError(f"Give one {layout.role}, without a batch axis.")
    return arrays


def _spans(leaves: Sequence[Leaf]) -> list[tuple[Leaf, slice]]:
    ends = itertools.pairwise(itertools.accumulate((leaf.size for leaf in leaves), initial=0))
    return list(zip(leaves, itertools.starmap(slice, ends), strict=True))


def _flat(arrays: Any) -> np.ndarray:
    return np.concatenate([np.ravel(array) for array in arrays])


def _shaped(values: Any, leaf: Leaf) -> np.ndarray:
    return np.asarray(values, leaf.dtype).reshape(leaf.shape)
