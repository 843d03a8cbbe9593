"""Lets a function read a log's features, and give its actions, by the log's own names."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.errors import UsageError, suggest
from tfrl.logs.log import listed
from tfrl.logs.rows import log_schema
from tfrl.logs.schema import Feature
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import MISSING, candidates_leaf, state_leaves


class NamedRow(np.ndarray[Any, Any]):
    """One state. `row["price"]` is a number, or NaN; `row["country"]` is text, or `None`."""

    features: Mapping[str, tuple[int, Feature]] = {}

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if key not in self.features:
            hint = suggest(key, self.features) or f" It has {listed([*self.features])}."
            raise UsageError(f"The log has no feature {key!r}.{hint}")
        index, feature = self.features[key]
        value = super().__getitem__(index)
        if feature.categories is None:
            return value
        return feature.categories[int(value)] if value >= 0 else None


class LogNames:
    """Translates for `spaces` that came from a log. With any others it changes nothing."""

    def __init__(self, spaces: Spaces) -> None:
        schema, leaves = log_schema(spaces), state_leaves(spaces)
        self._has_gaps = bool(spaces.features)
        self._features = {x.name: (index, x) for index, x in enumerate(schema.features)}
        is_row = [leaf.shape for leaf in leaves] == [(len(schema.features),)]
        self._row = leaves[0].name if is_row else None
        names, start = schema.action_names or (), spaces.action_layout.leaves[0].start
        is_named = spaces.is_discrete and len(names) == spaces.mask_size
        named = () if candidates_leaf(spaces) or not is_named else enumerate(names)
        self._actions: dict[Any, Any] = {name: start + index for index, name in named}

    def shown(self, name: str, values: np.ndarray) -> np.ndarray:
        """One observation's leaf, as a function gets it."""
        if self._has_gaps and values.dtype.kind == "f":
            values = np.where(values > MISSING / 2, values, np.nan)
        if name == self._row:
            row = values.view(NamedRow)
            row.features = self._features
            return row
        return values

    def action(self, answer: Any, role: str) -> Any:
        """The action space's number for an action that is written as the log writes it."""
        if not self._actions or np.ndim(answer):
            return answer
        answer = np.asarray(answer).item()
        if answer not in self._actions:
            raise UsageError(
                f"{role} gave {answer!r:.60}, but the log's actions are {listed([*self._actions])}."
            )
        return self._actions[answer]
