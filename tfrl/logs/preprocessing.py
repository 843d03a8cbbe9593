"""Fits the transform from a log's raw features to a network's inputs, as plain JSON values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfrl.logs.schema import Feature

CLIP = 10.0
_MOST_ROWS = 200_000
_NORMAL_DEVIATION = 1.4826  # The standard deviation of a normal variable, in median deviations.
_HEAVY_TAIL = 5.0
# A centre so far off that float32 rounds any value away, with the gain that makes it 1.
_ALWAYS_ONE = (-(2.0**96), 2.0**-96, False)


def fit_preprocessing(matrix: np.ndarray, features: Sequence[Feature]) -> dict[str, Any]:
    """Fits statistics on raw features `[n, F]`. `preprocess` says what they mean.

    Numbers are standardised, a feature with two values becomes 0 and 1, and a constant is ignored.
    Amounts with a heavy tail are centred on their median and compressed, so that outliers do not
    flatten the rest. A category gets one input for each value seen, and a feature with missing
    values gets an input that flags them.
    """
    sample = matrix[:: len(matrix) // _MOST_ROWS + 1].astype(np.float64)
    numeric = [index for index, feature in enumerate(features) if feature.categories is None]
    fits = [_fit_number(sample[:, index]) for index in numeric]
    categories = [
        (index, int(code))
        for index, feature in enumerate(features)
        if feature.categories is not None
        for code in np.unique(matrix[:, index])
        if code >= 0
    ]
    if not categories and not any(gain for _, gain, _ in fits):
        # If nothing varies, all inputs are 1: at 0, no hidden layer would learn.
        fits = [_ALWAYS_ONE] * len(fits)
    return {
        "size": len(features),
        "numeric": numeric,
        "center": [fit[0] for fit in fits],
        "gain": [fit[1] for fit in fits],
        "compress": [fit[2] for fit in fits],
        "clip": CLIP,
        "missing": np.flatnonzero(np.isnan(matrix).any(axis=0)).tolist(),
        "category_feature": [index for index, _ in categories],
        "category_code": [code for _, code in categories],
    }


def preprocess(statistics: Mapping[str, Any], raw: np.ndarray) -> np.ndarray:
    """Raw features `[..., F]` as float32 inputs: numbers, then missing flags, then categories.

    A number x becomes z = (x - center) gain, then sign(z) log(1 + |z|) if it is compressed, and is
    clipped. A missing number is 0. An unseen category sets none of its feature's inputs.
    """
    center, gain = (np.array(statistics[key], raw.dtype) for key in ("center", "gain"))
    scaled = np.nan_to_num((raw[..., statistics["numeric"]] - center) * gain)
    scaled = np.where(statistics["compress"], np.sign(scaled) * np.log1p(np.abs(scaled)), scaled)
    parts = [
        np.clip(scaled, -statistics["clip"], statistics["clip"]),
        np.isnan(raw[..., statistics["missing"]]),
        raw[..., statistics["category_feature"]] == statistics["category_code"],
    ]
    return np.concatenate(parts, axis=-1, dtype=np.float32)


def _fit_number(values: np.ndarray) -> tuple[float, float, bool]:
    values = values[~np.isnan(values)]
    if not len(values) or values.min() == values.max():
        return 0.0, 0.0, False
    low, high = values.min(), values.max()
    if ((values == low) | (values == high)).all():
        return float(low), _reciprocal(high - low), False
    median, spread = np.median(values), values.std()
    deviations = np.abs(values - median)
    typical = _NORMAL_DEVIATION * np.median(deviations[deviations > 0])
    if spread > _HEAVY_TAIL * typical or deviations.max() > CLIP * spread:
        return float(median), _reciprocal(typical), True
    return float(values.mean()), _reciprocal(spread), False


def _reciprocal(scale: float) -> float:
    return float(1 / max(scale, 1e-30))
