"""Reads the usual request quickly: each row has exactly the log's features, as numbers and text."""

from typing import Any, Self

import numpy as np

from tfrl.logs.rows import request_reading
from tfrl.logs.schema import OTHER_CATEGORY, Feature
from tfrl.serving import names
from tfrl.serving.interface import SpacesInterface
from tfrl.spaces.features import MISSING, candidates_leaf, state_leaves

# By the name of an input and an index into it.
Texts = dict[tuple[str, tuple[int, ...]], str]
_MAX_VALUE = -MISSING / 2


class PlainRows:
    """Gives what `RowEncoder` would, and leaves every other row and every error to that.

    Attributes:
        name: The input that holds the features.
    """

    def __init__(
        self, interface: SpacesInterface, name: str, features: tuple[Feature, ...]
    ) -> None:
        self.name, self._spec, self._width = name, interface.specs[name], len(features)
        # A category's code by its text; `None` for a number. Digests have no text to look up.
        self._columns = [
            (x.name, x, None if x.categories is None else {} if x.salt else x.codes())
            for x in features
        ]

    @classmethod
    def of(cls, interface: SpacesInterface) -> Self | None:
        """`None` unless the policy's observation is one vector of a log's features."""
        spaces = interface.spaces
        matrices, reading = names.feature_matrices(spaces), request_reading(spaces)
        if len(matrices) != 1 or candidates_leaf(spaces) or reading.get("mask_in_state"):
            return None
        ((name, features),), leaf = matrices.items(), state_leaves(spaces)[0]
        is_plain = not leaf.holds_codes and leaf.dtype == leaf.exported_dtype
        return cls(interface, name, features) if is_plain else None

    def __call__(self, rows: list[Any]) -> tuple[np.ndarray, Texts] | None:
        """The features `[B, F]` and the texts that have no code, or `None` for unusual rows."""
        cells: list[float] = []
        texts: Texts = {}
        for row in rows:
            if type(row) is not dict or len(row) != self._width:
                return None
            for key, feature, codes in self._columns:
                value = row.get(key, ...)
                if codes is None and type(value) in (float, int):
                    if not -_MAX_VALUE < value < _MAX_VALUE:
                        return None
                    cells.append(value)
                elif codes is not None and type(value) is str:
                    if (code := codes.get(value)) is None:
                        if not value.strip():
                            return None
                        if (code := feature.code(value)) == OTHER_CATEGORY or feature.salt:
                            texts[self.name, divmod(len(cells), self._width)] = value.strip()
                    cells.append(code)
                elif value is None and self._spec.allows_missing:
                    cells.append(MISSING)
                else:
                    return None
        return np.array(cells, self._spec.dtype).reshape(len(rows), -1), texts
