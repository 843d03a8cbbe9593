"""Reads the usual request quickly: each row has exactly the log's features, as numbers and text."""

import math
import operator
from typing import Any, NamedTuple, Self

import numpy as np

from tfrl.logs.rows import request_reading
from tfrl.logs.schema import OTHER_CATEGORY, Feature
from tfrl.serving import names
from tfrl.serving.interface import SpacesInterface
from tfrl.spaces.features import MISSING, candidates_leaf, state_leaves

# By the name of an input and an index into it.
Texts = dict[tuple[str, tuple[int, ...]], str]
_NUMBERS = frozenset((int, float))
# Whole numbers are exact as floats up to here.
_MAX_VALUE = 2.0**53


class Plain(NamedTuple):
    """The features `[B, F]`, the texts that have no code, and whether the log may keep the rows."""

    matrix: np.ndarray
    texts: Texts
    is_verbatim: bool


class PlainRows:
    """Gives what `RowEncoder` would, and leaves every other row and every error to that.

    Attributes:
        name: The input that holds the features.
    """

    def __init__(
        self, interface: SpacesInterface, name: str, features: tuple[Feature, ...]
    ) -> None:
        self.name, self._spec, self._width = name, interface.specs[name], len(features)
        self._values_of = operator.itemgetter(*(feature.name for feature in features))
        # With each category's code by its text. Digests are no text to look up.
        self._categorical = [
            (index, x, {} if x.salt else {text: code for code, text in enumerate(x.categories)})
            for index, x in enumerate(features)
            if x.categories is not None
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

    def __call__(self, rows: list[Any]) -> Plain | None:
        """`None` if any row is unusual."""
        cells: list[float] = []
        texts: Texts = {}
        width, is_verbatim = self._width, True
        for number, row in enumerate(rows):
            if type(row) is not dict or len(row) != width:
                return None
            try:
                values = [*self._values_of(row)] if width > 1 else [self._values_of(row)]
            except KeyError:
                return None
            for index, feature, codes in self._categorical:
                if type(text := values[index]) is str and text in codes:
                    values[index] = codes[text]
                elif type(text) is str and text.strip():
                    values[index], is_verbatim = feature.code(text), False
                    if values[index] == OTHER_CATEGORY or feature.salt:
                        texts[self.name, (number, index)] = text.strip()
                elif text is not None:
                    return None
            cells += values
        if not _are_plain(cells):
            known = [cell for cell in cells if cell is not None]
            if not (self._spec.allows_missing and _are_plain(known)):
                return None
            cells = [MISSING if cell is None else cell for cell in cells]
        return Plain(np.array(cells, self._spec.dtype).reshape(-1, width), texts, is_verbatim)


def _are_plain(values: list[Any]) -> bool:
    try:
        return _NUMBERS.issuperset(map(type, values)) and math.hypot(*values) < _MAX_VALUE
    except OverflowError:
        return False
