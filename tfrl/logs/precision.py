"""Keeps features in float64 where float32 would blur them. Archives need it without pyarrow."""

from collections.abc import Sequence
from typing import Any

import numpy as np

# The share of a feature's range that rounding to float32 may cost.
_MAX_ROUNDING = 1e-4
_SAMPLE_ROWS = 8192


def narrowest(matrix: np.ndarray) -> np.ndarray:
    """Numbers `[n, F]` as float32, or as float64 if float32 would blur a column."""
    rounded = matrix.astype(np.float32, copy=False)
    if np.can_cast(matrix.dtype, np.float32):
        return rounded
    return restored(rounded, matrix.T, blurred_columns(rounded, matrix.T))


def blurred_columns(rounded: np.ndarray, exact: Any) -> list[int]:
    """The columns that differ from the `exact` ones by a whole unit, or by much for their range."""
    sample = rounded[:: len(rounded) // _SAMPLE_ROWS + 1].astype(np.float64)
    high, low = np.fmax.reduce(sample, initial=-np.inf), np.fmin.reduce(sample, initial=np.inf)
    size, blurred = np.maximum(high, -low), []
    # No other column can lose that much, and searching all of them would slow every log.
    for index in np.flatnonzero((size >= 2**24) | ((size > 0) & (high - low < 1e-3 * size))):
        column = exact[index].astype(np.float64)
        span, error = np.ptp(column[~np.isnan(column)]), np.abs(column - rounded[:, index])
        # A smaller range is float64's own rounding, as between 0.3 and 0.1 + 0.2.
        allowed = min(1, _MAX_ROUNDING * span) if span > 1e-13 * size[index] else 1
        if np.nanmax(error) >= allowed:
            blurred.append(int(index))
    return blurred


def restored(rounded: np.ndarray, exact: Any, columns: Sequence[int]) -> np.ndarray:
    matrix = rounded.astype(np.float64) if columns else rounded
    for index in columns:
        matrix[:, index] = exact[index]
    return matrix
