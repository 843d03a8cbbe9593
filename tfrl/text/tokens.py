"""The special token ids, and padded arrays of tokens. No TensorFlow."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.errors import UsageError


@dataclasses.dataclass(frozen=True, kw_only=True)
class SpecialTokens:
    """The ids that fill, open and close a sequence. They may coincide.

    `pad` and `start` are never decoded, unless they are the same id as `stop`.

    Examples:
        >>> special = sequence.SpecialTokens(pad=0, start=0, stop=1)
    """

    pad: int = 0
    start: int = 1
    stop: int = 2

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if not isinstance(value, int | np.integer) or value < 0:
                raise UsageError(f"The {name} token must be an id of 0 or more, got {value!r}.")


class Padded(NamedTuple):
    """`tokens` `[rows, width]`, of which the first `lengths` `[rows]` count. No stop token does."""

    tokens: np.ndarray
    lengths: np.ndarray

    def lists(self) -> list[list[int]]:
        return [row[:n] for row, n in zip(self.tokens.tolist(), self.lengths.tolist(), strict=True)]


def pad_rows(rows: Sequence[Sequence[int]], value: int) -> Padded:
    """Pads `rows` with `value` to the longest of them, and to one column at least."""
    lengths = np.array([len(row) for row in rows], np.int32)
    tokens = np.full((len(rows), lengths.max(initial=1)), value, np.int32)
    tokens[np.arange(tokens.shape[1]) < lengths[:, None]] = [id_ for row in rows for id_ in row]
    return Padded(tokens, lengths)


def read_targets(targets: Any, special: SpecialTokens) -> Padded:
    """Reads lists of ids or an array `[batch, time]`. A row ends at its first stop or pad token.

    The result has a stop token after each row, then padding.
    """
    if isinstance(targets, list | tuple) and all(np.ndim(row) == 1 for row in targets):
        if any(len(row) and np.asarray(row).dtype.kind not in "iu" for row in targets):
            raise UsageError("targets must hold integer token ids.")
        targets = pad_rows(targets, special.pad).tokens
    targets = np.asarray(targets)
    if targets.ndim != 2 or targets.dtype.kind not in "iu" or not len(targets):
        raise UsageError(
            "targets must be lists of token ids or an integer array [batch, time]; "
            f"got {targets.dtype} with shape {targets.shape}."
        )
    tokens = np.pad(targets.astype(np.int32), [(0, 0), (0, 1)], constant_values=special.stop)
    lengths = np.isin(tokens, [special.stop, special.pad]).argmax(1).astype(np.int32)
    past_end = np.arange(lengths.max() + 1) - lengths[:, None]
    filler = np.where(past_end == 0, special.stop, special.pad).astype(np.int32)
    return Padded(np.where(past_end < 0, tokens[:, : lengths.max() + 1], filler), lengths)
