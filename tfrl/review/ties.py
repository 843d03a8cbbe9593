"""Finds inputs that move together so closely that no sample of states tells them apart."""

import itertools
from collections.abc import Sequence

import numpy as np

# The share of one input's variation that others must account for: a correlation of about 0.9.
_TIED = 0.8
_MAX_BINS, _ROWS_PER_CELL = 12, 12
# Keeps the correlations invertible where one input is an exact sum of others.
_RIDGE = 1e-3


def tied_groups(
    values: np.ndarray, is_category: Sequence[bool], leads: Sequence[int]
) -> list[list[int]]:
    """Groups of the columns of `values [N, F]` that are tied to one of `leads`, or through them.

    Two columns are tied if one nearly determines the other, by any function. Several are if one is
    nearly a weighted sum of the others. Neither depends on their units. NaN is a missing value.
    """
    bins = int(np.clip(np.sqrt(len(values) / _ROWS_PER_CELL), 2, _MAX_BINS))
    codes = [_binned(x, kind, bins) for x, kind in zip(values.T, is_category, strict=True)]
    linear = _partial_correlations(np.where(is_category, np.nan, values)) ** 2
    group = np.arange(values.shape[1])
    for lead, other in itertools.product(leads, range(len(codes))):
        if group[lead] != group[other] and (
            linear[lead, other] >= _TIED or _dependence(codes[lead], codes[other]) >= _TIED
        ):
            group[group == group[other]] = group[lead]
    members = (np.flatnonzero(group == one).tolist() for one in np.unique(group))
    return [columns for columns in members if len(columns) > 1]


def _binned(column: np.ndarray, is_category: bool, bins: int) -> np.ndarray:
    """Equally full bins of numbers; or the commonest categories, and one bin for the rest."""
    distinct, code, counts = np.unique(column, return_inverse=True, return_counts=True)
    if is_category or len(distinct) <= bins:
        return np.minimum(np.argsort(np.argsort(-counts)), bins)[code]  # type: ignore[no-any-return]
    middle = np.cumsum(counts) - counts / 2
    return (middle * bins / len(column)).astype(int)[code]


def _dependence(first: np.ndarray, second: np.ndarray) -> float:
    """`1 - exp(-2 I)` of the mutual information `I`, over the most that these bins allow.

    For two Gaussians that is about their squared correlation.
    """
    pairs = first * (second.max() + 1) + second
    own, other, joint = map(_entropy, (first, second, pairs))
    if not min(own, other):
        return 0.0
    return float(np.expm1(-2 * (own + other - joint)) / np.expm1(-2 * min(own, other)))


def _entropy(codes: np.ndarray) -> float:
    shares = np.bincount(codes) / len(codes)
    return float(-np.sum(shares[shares > 0] * np.log(shares[shares > 0])))


def _partial_correlations(values: np.ndarray) -> np.ndarray:
    """Of each pair of columns, given all the others. A column of NaN or of one value has none."""
    masked = np.ma.masked_invalid(values)
    standard = np.ma.filled((masked - masked.mean(axis=0)) / masked.std(axis=0), 0)
    precision = np.linalg.inv(
        standard.T @ standard / len(values) + _RIDGE * np.eye(values.shape[1])
    )
    scale = np.sqrt(np.diag(precision))
    return precision / np.outer(scale, scale)  # type: ignore[no-any-return]
