"""Recognises the rows that a policy learned from, in another log and in any order.

A row is known by its state and its action. Its reward plays no part in that: rewards arrive late,
and leaving rows out by their reward would bias every estimate.
"""

import dataclasses
import math
import zlib
from collections.abc import Iterator
from typing import Self

import numpy as np

from tfrl.logs import Log
from tfrl.logs.schema import plain_text
from tfrl.logs.view import LogView
from tfrl.spaces.description import Spaces
from tfrl.spaces.features import MISSING

# Each half of a sketch comes from half of the features, so one of them survives an altered column.
_SKETCH_SIZE = 8
_PARTS = ((0, 8), (0, 4), (4, 8))
# Sketches are compared on grids, in units of the features' spread. Coarse ones forgive rounding.
_GRID_WIDTHS = 4.0 ** np.arange(-11, 0)
_GRID_SHIFTS = 12
_MAX_CHANCE = 0.05
# What occurs more often in one log is a common state, such as a fixed start.
_MAX_COPIES = 10
_CELLS_AT_ONCE = 2_000_000


@dataclasses.dataclass(frozen=True, eq=False)
class LearnedRows:
    """What recognises the N rows of a log. It does not hold their F features.

    Attributes:
        center: Each feature's median, `[F]`.
        spread: Each feature's interquartile range, `[F]`.
        projection: From scaled features to a sketch, `[F, 8]`.
        sketch: Of each row's state, `[N, 8]`.
        action: A checksum of each row's action, `[N]`.
        reward: `[N]`.
    """

    center: np.ndarray
    spread: np.ndarray
    projection: np.ndarray
    sketch: np.ndarray
    action: np.ndarray
    reward: np.ndarray

    @classmethod
    def of(cls, log: Log, spaces: Spaces, like: Self | None = None) -> Self:
        """Takes the features as a model of `spaces` does. `like` lends its scale and projection."""
        view, size = LogView(log, spaces), _CELLS_AT_ONCE // max(log.states.shape[1], 1) + 1

        def features(state_index: np.ndarray) -> np.ndarray:
            leaves = view.state(log.states[state_index]).values()
            matrix = np.hstack([x.reshape(len(x), -1) for x in leaves]).astype(np.float32)
            return np.where(matrix > MISSING / 2, matrix, 0).astype(np.float64)

        if like:
            center, spread, projection = like.center, like.spread, like.projection
        else:
            sample = features(log.state_index[:: len(log) // size + 1])
            low, center, high = np.quantile(sample, [0.25, 0.5, 0.75], axis=0)
            spread, projection = np.where(high > low, high - low, 1), _projection(len(center))
        blocks = np.split(log.state_index, range(size, len(log), size))
        sketch = [np.arcsinh((features(block) - center) / spread) @ projection for block in blocks]
        arrays = np.vstack(sketch, dtype=np.float32), _checksums(log), log.reward.astype(np.float32)
        return cls(center, spread, projection, *arrays)

    def copies(self, other: Self) -> np.ndarray:
        """Which rows of `other` are these rows beyond doubt, `[N']`."""
        found = _in_same_stretch(self.action, other.action)
        # Parts of a log may be rounded differently, and each pass takes one grid.
        while (more := self._with_same_state(other.sketch[~found], other.action[~found])).any():
            found[~found] = more
        return found

    def repeats(self, episode: np.ndarray, learned: np.ndarray) -> np.ndarray:
        """Which of these rows repeat a `learned [N]` one of them, or an earlier episode's, `[N]`.

        `copies` cannot tell, as it relies on rows that occur once.
        """
        origin = self._origins()
        is_later = episode[origin] != episode
        # Episodes may share a beginning or an end by chance, so one of the two must repeat whole.
        is_whole = ~np.isin(episode, episode[~np.isin(origin, origin[is_later])])
        is_copied = np.isin(origin, origin[is_whole]) & (np.bincount(origin)[origin] <= _MAX_COPIES)
        return is_copied & (is_later | np.isin(origin, origin[learned]))

    def _origins(self) -> np.ndarray:
        """The first row that each row is a copy of, or else itself, `[N]`."""
        rows = _mixed(self._cells()) + self.reward.view(np.uint32)
        first = _first_equal(_grid_keys(self.sketch, _GRID_WIDTHS[0]))
        recurring, differing = first[first != np.arange(len(first))], first[rows != rows[first]]
        # States that recur by chance do so with other actions or rewards.
        if len(np.unique(differing)) <= _MAX_CHANCE * len(np.unique(recurring)):
            return first
        return _origins_by_stretch(rows)

    def optimism(self, other: Self, episode: np.ndarray, judged: np.ndarray) -> float:
        """By how many standard errors unrecognised copies could inflate a gain on `other[judged]`.

        Where features take few values, new rows equal old ones by chance, and a shuffled copy
        looks like any of them. Call the rows of one state and action a cell. A policy that fits
        the noise in a cell's c old rewards gains at most 0.6 / sqrt(c) deviations on each copy.
        Infinite if the rewards show that there are copies.
        """
        _, cells = np.unique(np.concatenate([self._cells(), other._cells()]), return_inverse=True)
        old, new, size = cells[: len(self.action)], cells[len(self.action) :], cells.max() + 1
        unfound = np.bincount(old, minlength=size) - np.bincount(new[~judged], minlength=size)
        # One row that was never learned from shows that its whole episode is new.
        alike = judged & ~np.isin(episode, episode[unfound[new] <= 0])
        if not alike.any():
            return 0.0
        sides = _moments(old, self.reward, size), _moments(new[alike], other.reward[alike], size)
        shared = sides[1][0] > 0
        before, after = (side[:, shared] for side in sides)
        possible = np.minimum(unfound[shared], after[0])
        copies = _share_of_copies(before, after, possible) * possible
        return float(0.6 * (copies / np.sqrt(before[0])).sum() / np.sqrt(judged.sum()))

    def _cells(self) -> np.ndarray:
        return _grid_keys(self.sketch, _GRID_WIDTHS[0]) + _mixed(self.action)

    def _with_same_state(self, sketch: np.ndarray, action: np.ndarray) -> np.ndarray:
        """Finds rows by a state that occurred once, on the finest grid that finds most of them."""
        grids, found = list(self._scored_grids(sketch, action)), np.zeros(len(sketch), bool)
        best = max((score for *_, score in grids), default=0)
        if best > 0:
            width, part = min((width, part) for width, part, score in grids if score > 0.7 * best)
            # A rounded state may cross into the next box, but not on every shifted grid.
            for shift in range(_GRID_SHIFTS):
                keys = _grid_keys(self.sketch[:, slice(*part)], width, shift)
                wanted = _grid_keys(sketch[:, slice(*part)], width, shift)
                found |= _find(wanted, keys, _occurring_once(keys)[0]) >= 0
        return found

    def _scored_grids(
        self, sketch: np.ndarray, action: np.ndarray
    ) -> Iterator[tuple[float, tuple[int, int], float]]:
        """Each grid that tells states apart: its width, its part, and its matches beyond chance."""
        for part in _PARTS:
            for width in _GRID_WIDTHS:
                keys = _grid_keys(self.sketch[:, slice(*part)], width)
                once, twice = _occurring_once(keys)
                # Good-Turing: so many of these states would recur in a new log of the same size.
                recurring = 2 * twice + 1
                if recurring > _MAX_CHANCE * len(once):
                    break
                match = _find(_grid_keys(sketch[:, slice(*part)], width), keys, once)
                hit = match >= 0
                expected = (recurring - (width == _GRID_WIDTHS[0])) * len(sketch) / len(keys)
                # The same states with other actions are users who came back.
                if (self.action[match[hit]] != action[hit]).sum() <= _MAX_CHANCE * hit.sum():
                    yield width, part, hit.sum() - 10 * expected


def _in_same_stretch(learned: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Which `actions` lie in a stretch that repeats one of `learned`, and is too long for chance.

    That is twice the length at which nine in ten of the learned stretches differ from all others.
    """
    old, new, length, is_long = learned, actions, 1, False
    while not is_long:
        if min(len(old), len(new)) <= length:
            return np.zeros(len(actions), bool)
        is_long = len(_occurring_once(old)[0]) >= 0.9 * len(old)
        old, new = (_mixed(_mixed(keys[:-length]) + keys[length:]) for keys in (old, new))
        length *= 2
    starts = _find(new, old, _occurring_once(old)[0]) >= 0
    return np.cumsum(np.pad(starts, (0, length)) * 1 - np.pad(starts, (length, 0)))[:-1] > 0


def _origins_by_stretch(keys: np.ndarray) -> np.ndarray:
    """Where each of `keys [N]` first occurred within a stretch that is too long for chance.

    That is four times the length beyond which longer stretches are hardly more varied.
    """
    rows, length, varieties = np.arange(len(keys)), 1, [len(np.unique(keys))]
    while len(varieties) < 3 or varieties[-3] < 0.9 * varieties[-2]:
        if len(keys) <= length:
            return rows
        keys, length = _mixed(_mixed(keys[:-length]) + keys[length:]), 2 * length
        varieties.append(len(np.unique(keys)))
    shift = np.pad(rows[: len(keys)] - _first_equal(keys), (0, length - 1))
    start = np.maximum.accumulate(np.where(shift > 0, rows, 0))
    origin = rows - shift[start] * (rows - start < length)
    while (origin != origin[origin]).any():
        origin = origin[origin]
    return origin  # type: ignore[no-any-return]


def _first_equal(keys: np.ndarray) -> np.ndarray:
    """The position at which each of `keys` first occurs."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first[inverse]


def _share_of_copies(old: np.ndarray, new: np.ndarray, possible: np.ndarray) -> float:
    """An upper bound on the share of the `possible [K]` copies in K cells that are copies.

    `old` and `new` are `_moments`. If m of a cell's c and c' rows are the same, the variance of the
    difference of their mean rewards shrinks by the share 2m / (c + c'). A change of the logging
    policy or of the users leaves it alone.
    """
    freedom = old[0] + new[0] - 2
    variances = (old[2] + new[2])[freedom > 0] / freedom[freedom > 0]
    if not variances.any():
        return 1.0
    squares = (old[1] - new[1]) ** 2 / (1 / old[0] + 1 / new[0]) / variances.mean()
    ratio = squares.mean()
    error = max(math.sqrt(2), squares.std()) / math.sqrt(len(squares))
    error = math.hypot(error, ratio * variances.std() / variances.mean() / len(variances) ** 0.5)
    # Wilson-Hilferty: the cube root of a mean of squares is about normal.
    if np.cbrt(ratio) < 1 - error**2 / 9 - 2.5 * error / 3:
        return math.inf
    return min(
        float(max(1 - ratio + 1.5 * error, ratio - 1, 0) / np.mean(2 * possible / (freedom + 2))),
        1.0,
    )


def _moments(cell: np.ndarray, reward: np.ndarray, size: int) -> np.ndarray:
    """Each cell's count, mean reward, and sum of squared deviations, `[3, size]`."""
    count = np.bincount(cell, minlength=size)
    mean = np.bincount(cell, reward, size) / np.maximum(count, 1)
    return np.stack([count, mean, np.bincount(cell, (reward - mean[cell]) ** 2, size)])


def _projection(features: int) -> np.ndarray:
    own_half = np.arange(features)[:, None] % 2 == np.arange(_SKETCH_SIZE) // (_SKETCH_SIZE // 2)
    weights = np.random.default_rng(0).normal(size=(features, _SKETCH_SIZE))
    return own_half * weights / math.sqrt(features / 2)


def _checksums(log: Log) -> np.ndarray:
    """Of each row's action: of its name, or else of the rounded sum of its numbers."""
    if names := log.schema.action_names:
        checksums = [zlib.crc32(plain_text(str(name)).encode()) for name in names]
        return np.array(checksums, np.uint32)[log.action]
    numbers = log.action if log.action_table is None else log.action_table
    sums = np.round(np.nansum(numbers, axis=1, dtype=np.float64), 2).astype(np.float32) + 0.0
    return (sums if log.action_table is None else sums[log.action]).view(np.uint32)


def _grid_keys(sketch: np.ndarray, width: float, shift: int = 0) -> np.ndarray:
    """A hash of the grid's box in which each sketch lies. `shift` picks the grid's offset."""
    offsets = np.random.default_rng(shift).random(sketch.shape[1])
    boxes = np.floor(sketch / width + offsets).astype(np.int64).view(np.uint64)
    return _mixed(boxes @ _mixed(np.arange(sketch.shape[1])))


def _mixed(keys: np.ndarray) -> np.ndarray:
    """Scrambles whole numbers, so that sums of different ones differ."""
    keys = keys.astype(np.uint64) + np.uint64(1)
    for _ in range(2):
        keys *= np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(31)
    return keys


def _occurring_once(keys: np.ndarray) -> tuple[np.ndarray, int]:
    """The positions of the keys that occur once, sorted by key; and how many occur twice."""
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    return first[counts == 1], int((counts == 2).sum())


def _find(wanted: np.ndarray, keys: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Which of the `positions` in `keys`, sorted by key, holds each of `wanted`; -1 for none."""
    if not len(positions):
        return np.full(len(wanted), -1)
    nearest = positions[np.searchsorted(keys[positions], wanted) % len(positions)]
    return np.where(keys[nearest] == wanted, nearest, -1)
