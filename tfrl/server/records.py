"""What the log keeps of each decision: the inputs as the policy saw them, and its choice."""

from pathlib import Path
from typing import Any

import numpy as np

from tfrl.errors import UsageError
from tfrl.logs.decision_files import named_features
from tfrl.logs.limits import MAX_FEATURES, check_size
from tfrl.logs.schema import Feature
from tfrl.logs.spaces import first_action
from tfrl.models.inputs import Arrays
from tfrl.server.instances import MAX_CANDIDATE_SLOTS, Instances
from tfrl.server.payloads import as_rows
from tfrl.server.plain_rows import Texts
from tfrl.serving.interface import SpacesInterface
from tfrl.serving.manifest import Manifest
from tfrl.serving.names import MASK, STATE
from tfrl.serving.requests import LISTED, ON_OFFER
from tfrl.spaces.actions import box_scale
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import CANDIDATES, MISSING, candidates_leaf, state_leaves

# Stands for a category that came as the code -1, without its text.
_OTHER = "(other)"
_LOWEST = MISSING / 2


def require_loggable(manifest: Manifest | None, path: Path) -> None:
    if manifest is None:
        raise UsageError(f"{path} has no manifest, which --log needs. Export its run again.")
    leaves = state_leaves(Spaces.from_dict(manifest["spaces"]))
    check_size(f"For --log, the observation of {path}", features=sum(x.size for x in leaves))


class Recorder:
    """Makes a row of plain values for each instance, as `tfrl.logs.decision_files` lays it out.

    Args:
        with_state: Adds the memory, and a mask for any kind of action, which only a learner needs.
        with_probabilities: Adds those of all actions.
    """

    def __init__(
        self, interface: SpacesInterface, *, with_state: bool, with_probabilities: bool
    ) -> None:
        spaces, self._interface = interface.spaces, interface
        features, action_features = named_features(spaces)
        self._state_rows, self._action_rows = _Rows(features), _Rows(action_features)
        self._state_names = [leaf.name for leaf in state_leaves(spaces)]
        self._is_discrete, self._offered = spaces.is_discrete, candidates_leaf(spaces)
        takes_mask = MASK in interface.specs or spaces.mask_in_observation
        self._with_mask = takes_mask and (spaces.is_discrete or with_state)
        self._with_state = with_state and STATE in interface.specs
        self._with_probabilities = with_probabilities
        self._table = interface.encoder.table if interface.encoder else None
        leaves = spaces.action_layout.leaves
        self._action_names, self._first = spaces.action_layout.names, first_action(spaces)
        # The policy's density is over [-1, 1]; the log's is over the environment's actions.
        self._stretch = sum(np.log(box_scale(x).radius).sum() for x in leaves if x.is_box)

    def __call__(self, given: Instances, outputs: Arrays) -> list[dict[str, Any]]:
        columns = self.inputs(given) | self._choice(outputs, len(given.episodes))
        if CANDIDATES in columns and self._is_discrete and LISTED not in given.arrays:
            columns["action"] = [action - self._first for action in columns["action"]]
        if self._with_state:
            columns[STATE] = given.arrays[STATE].tolist()
        if self._with_probabilities and "probabilities" in outputs:
            columns["probabilities"] = outputs["probabilities"].tolist()
        columns["episode"] = given.episodes
        return as_rows(columns)

    def inputs(self, given: Instances) -> dict[str, list[Any]]:
        """The columns of the observation, with what was on offer."""
        names, rows = self._state_names, given.rows if self._state_rows.keys else None
        rows = rows or self._state_rows(_side_by_side(given.arrays, names), names[0], given.texts)
        return {"observation": rows, **self._on_offer(given)}

    def _choice(self, outputs: Arrays, rows: int) -> dict[str, list[Any]]:
        if self._is_discrete:
            columns = {"action": outputs["action"].tolist()}
            if "action_name" in outputs:
                columns["action_name"] = outputs["action_name"].tolist()
            is_drawn = "propensity" in outputs
            columns["propensity"] = outputs["propensity"].tolist() if is_drawn else [1.0] * rows
            return columns
        columns = {"action": _side_by_side(outputs, self._action_names).astype(float).tolist()}
        if "log_prob" in outputs:
            columns["log_prob"] = (outputs["log_prob"] - self._stretch).tolist()
        return columns

    def _on_offer(self, given: Instances) -> dict[str, list[Any]]:
        """The candidates and the mask, where there are any."""
        arrays, table, rows = given.arrays, self._table, self._action_rows
        mask = self._interface.flat_mask(arrays) if self._with_mask else None
        if offered := self._offered:
            return _offer(arrays[offered.name], mask, rows, offered.name, given.texts)
        if table is None:
            return {} if mask is None else {MASK: mask.tolist()}
        if LISTED in arrays:
            return _offer(table[arrays[LISTED]], arrays[ON_OFFER], rows, LISTED, given.texts)
        whole = np.broadcast_to(table, (len(given.episodes), *table.shape))
        return _offer(whole, mask, rows, LISTED, {})


class _Rows:
    """`[..., F]` as lists of vectors, or of `{feature: value}`. `None` is a missing value."""

    def __init__(self, features: tuple[Feature, ...]) -> None:
        self.keys = [feature.name for feature in features]
        self._categorical = [(i, x) for i, x in enumerate(features) if x.categories is not None]

    def __call__(self, matrix: np.ndarray, name: str, texts: Texts, *place: int) -> list[Any]:
        if matrix.ndim > 2:
            return [self(own, name, texts, row) for row, own in enumerate(matrix)]
        rows = (matrix if matrix.dtype.kind == "f" else matrix.astype(float)).tolist()
        for row, values in enumerate(rows):
            # A missing value is `MISSING`, or NaN, which only the sum is sure to show.
            if not (min(values) > _LOWEST and sum(values) > _LOWEST):
                rows[row] = values = [value if value > _LOWEST else None for value in values]
            for index, feature in self._categorical:
                if (code := values[index]) is not None:
                    text = texts.get((name, (*place, row, index))) if texts else None
                    values[index] = text or _category(feature, int(code))
        return [dict(zip(self.keys, row, strict=True)) for row in rows] if self.keys else rows


def _side_by_side(arrays: Arrays, names: list[str]) -> np.ndarray:
    """The named arrays `[B, ...]` as one matrix."""
    parts = [arrays[name].reshape(len(arrays[name]), -1) for name in names]
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def _offer(
    candidates: np.ndarray, mask: np.ndarray | None, rows: _Rows, name: str, texts: Texts
) -> dict[str, list[Any]]:
    """The lists of `candidates [B, K, G]` and their masks, without the padding at their ends."""
    count, slots, _ = candidates.shape
    if slots > MAX_FEATURES or count * slots > MAX_CANDIDATE_SLOTS:
        raise UsageError(
            f"The log takes up to {MAX_FEATURES:,} {CANDIDATES} in an instance and "
            f"{MAX_CANDIDATE_SLOTS:,} in a request, got {count:,} times {slots:,}."
        )
    if rows.keys and (candidates <= MISSING / 2).all(axis=-1).any():
        raise UsageError("A candidate has none of its features, so the log cannot hold it.")
    if mask is None:
        return {CANDIDATES: rows(candidates, name, texts)}
    ends = slots - mask[:, ::-1].argmax(axis=1)
    is_padding = np.arange(slots) >= ends[:, None]
    lists = rows(np.where(is_padding[..., None], MISSING, candidates), name, texts)
    return {
        key: [row[:end] for row, end in zip(column, ends.tolist(), strict=True)]
        for key, column in ((CANDIDATES, lists), (MASK, mask.tolist()))
    }


def _category(feature: Feature, code: int) -> str:
    """The text for a code. A digest will not do: each export has others, and no client sends it."""
    categories = feature.categories or ()
    if not 0 <= code < len(categories):
        return _OTHER
    if feature.salt:
        raise UsageError(
            f"The log needs the text of {feature.name!r}, and this export holds only digests of "
            f"it. Send it as text by its name, in {CANDIDATES} if it describes an action."
        )
    return categories[code]
