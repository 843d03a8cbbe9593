"""Cuts sampled completions into the micro-batches that the model reads in one pass."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.text.llm.model import Completions


class MicroBatch(NamedTuple):
    """Whole `texts [batch, time]`, and their `n` sampled tokens.

    Attributes:
        places: `[n, 2]`, the row and the time in `texts` that each token follows.
        tokens: `[n]`.
    """

    texts: Any
    places: Any
    tokens: Any


MICRO_BATCH = MicroBatch(
    tf.TensorSpec([None, None], tf.int32),
    tf.TensorSpec([None, 2], tf.int32),
    tf.TensorSpec([None], tf.int32),
)
# Picks a micro-batch's `n` tokens from an array `[completions, new tokens]`.
Index = tuple[np.ndarray, np.ndarray]


def micro_batches(
    completions: Completions, rows: np.ndarray, max_tokens: int
) -> Iterator[tuple[MicroBatch, Index]]:
    """These `rows`, longest first. With its padding, a batch has `max_tokens` or else one text."""
    starts = np.array([len(prompt) - 1 for prompt in completions.prompts])
    widths = starts + completions.lengths  # No pass reads a text's last token.
    rows = rows[np.argsort(-widths[rows], kind="stable")]
    while len(rows):
        width = widths[rows[0]]
        chosen, rows = np.split(rows, [max(max_tokens // width, 1)])
        texts = np.zeros((len(chosen), width), np.int32)
        for text, row in zip(texts, chosen, strict=True):
            whole = np.concatenate([completions.prompts[row], completions.tokens[row]])[:width]
            text[: len(whole)] = whole
        local, times = np.nonzero(completions.mask[chosen])
        places = np.column_stack([local, starts[chosen[local]] + times]).astype(np.int32)
        index = chosen[local], times
        yield MicroBatch(texts, places, completions.tokens[index]), index


def per_token(
    function: Callable[[MicroBatch], tf.Tensor], completions: Completions, max_tokens: int
) -> np.ndarray:
    """From a `function` that gives `[n, ...]`: `[completions, new tokens, ...]`, padded with 0."""
    batches = micro_batches(completions, np.arange(len(completions.tokens)), max_tokens)
    parts = [(index, function(batch).numpy()) for batch, index in batches]
    values = np.zeros(completions.tokens.shape + parts[0][1].shape[1:], np.float32)
    for index, part in parts:
        values[index] = part
    return values
