"""Greedy decoding, sampling and beam search, each as one TensorFlow loop."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfrl.text.protocol import (
    IMPOSSIBLE,
    Decoder,
    advance,
    batch_size,
    loop,
    repeat_rows,
    take_rows,
)
from tfrl.text.teacher_forcing import before_end, pick
from tfrl.text.tokens import SpecialTokens

# (log-probabilities [batch, vocabulary], time) -> tokens [batch]
Chooser = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


class Decoded(NamedTuple):
    """Decoded sequences, with the leading axes `[batch]` or `[batch, k]`.

    Attributes:
        tokens: `[..., time]`. A row holds its tokens, the stop token unless the length limit came
            first, then padding.
        lengths: The number of tokens before the stop token.
        log_prob: The log-probability of the row, stop token included.
    """

    tokens: Any
    lengths: Any
    log_prob: Any


def most_likely(log_probs: tf.Tensor, time: tf.Tensor) -> tf.Tensor:
    return tf.argmax(log_probs, -1, output_type=tf.int32)


def drawn(seed: tf.Tensor, temperature: float = 1.0) -> Chooser:
    """Draws each token from the decoder's distribution."""

    def choose(log_probs: tf.Tensor, time: tf.Tensor) -> tf.Tensor:
        step_seed = tf.random.fold_in(seed, time)
        token = tf.random.stateless_categorical(log_probs / temperature, 1, step_seed, tf.int32)
        # NaN draws an id past the last. The guard on the gradient then names the cause.
        return tf.minimum(token[:, 0], tf.shape(log_probs)[-1] - 1)

    return choose


def decode(
    decoder: Decoder,
    state: Any,
    choose: Chooser,
    special: SpecialTokens,
    max_length: int | tf.Tensor,
) -> Decoded:
    """Feeds `decoder` what `choose` picks, until every row has stopped or at `max_length`."""
    rows = batch_size(state)

    def body(
        time: tf.Tensor,
        stopped: tf.Tensor,
        token: tf.Tensor,
        state: Any,
        log_prob: tf.Tensor,
        tokens: tf.TensorArray,
    ) -> tuple[Any, ...]:
        step = advance(decoder, token, state, special)
        token = tf.where(stopped, special.pad, choose(step.logits, time))
        log_prob += tf.where(stopped, 0.0, pick(step.logits, tf.where(stopped, 0, token)))
        stopped |= token == special.stop
        return time + 1, stopped, token, step.state, log_prob, tokens.write(time, token)

    per_row = tf.TensorShape([None])
    *_, log_prob, tokens = loop(
        lambda time, stopped, *_: (time < max_length) & ~tf.reduce_all(stopped),
        body,
        (
            tf.constant(0),
            tf.zeros([rows], tf.bool),
            tf.fill([rows], special.start),
            state,
            tf.zeros([rows]),
            tf.TensorArray(tf.int32, 0, dynamic_size=True, element_shape=per_row),
        ),
    )
    return _finish(tf.transpose(tokens.stack()), log_prob, special)


def sample(
    decoder: Decoder, state: Any, k: int, choose: Chooser, special: SpecialTokens, max_length: int
) -> Decoded:
    """`k` sequences for each row of `state`, as `[batch, k, ...]`."""
    flat = decode(decoder, repeat_rows(state, k), choose, special, max_length)
    rows = batch_size(state)
    return Decoded(
        tf.reshape(flat.tokens, [rows, k, -1]),
        tf.reshape(flat.lengths, [rows, k]),
        tf.reshape(flat.log_prob, [rows, k]),
    )


def beam_search(
    decoder: Decoder,
    state: Any,
    width: int,
    special: SpecialTokens,
    max_length: int,
    length_penalty: float = 0.0,
) -> Decoded:
    """The `width` best sequences found for each row of `state`, best first.

    Beams are ranked by log_prob / ((5 + steps) / 6) ** length_penalty (Wu et al. 2016, "Google's
    Neural Machine Translation System"). A finished beam keeps its place until others outrank it.
    Where fewer than `width` sequences exist, the rest have a `log_prob` of -1e9 or less.
    """
    rows = batch_size(state)

    def body(
        time: tf.Tensor,
        stopped: tf.Tensor,
        token: tf.Tensor,
        state: Any,
        log_prob: tf.Tensor,
        steps: tf.Tensor,
        tokens: tf.Tensor,
    ) -> tuple[Any, ...]:
        step = advance(decoder, tf.reshape(token, [-1]), state, special)
        size = tf.shape(step.logits)[-1]
        # A finished beam has one continuation, which is free.
        stay = tf.one_hot(special.stop, size, 0.0, IMPOSSIBLE)
        extension = tf.where(stopped[..., None], stay, tf.reshape(step.logits, [rows, width, size]))
        totals = log_prob[..., None] + extension
        steps += tf.cast(~stopped, tf.float32)
        ranks = totals / ((5.0 + steps[..., None]) / 6.0) ** length_penalty
        best = tf.math.top_k(tf.reshape(ranks, [rows, -1]), width).indices
        parent, token = best // size, best % size
        log_prob = tf.gather(tf.reshape(totals, [rows, -1]), best, batch_dims=1)
        steps, tokens = (tf.gather(x, parent, batch_dims=1) for x in (steps, tokens))
        flat_parent = tf.reshape(parent + width * tf.range(rows)[:, None], [-1])
        state = take_rows(step.state, flat_parent)
        token = tf.where(log_prob > IMPOSSIBLE / 2, token, special.stop)
        tokens = tf.where(tf.range(max_length) == time, token[..., None], tokens)
        return time + 1, token == special.stop, token, state, log_prob, steps, tokens

    length, *_, log_prob, _, tokens = loop(
        lambda time, stopped, *_: (time < max_length) & ~tf.reduce_all(stopped),
        body,
        (
            tf.constant(0),
            tf.zeros([rows, width], tf.bool),
            tf.fill([rows, width], special.start),
            repeat_rows(state, width),
            tf.tile(tf.one_hot([0], width, 0.0, IMPOSSIBLE), [rows, 1]),
            tf.zeros([rows, width]),
            tf.zeros([rows, width, max_length], tf.int32),
        ),
    )
    return _finish(tokens[..., :length], log_prob, special)


def _finish(tokens: tf.Tensor, log_prob: tf.Tensor, special: SpecialTokens) -> Decoded:
    valid = before_end(tokens, special.stop)
    lengths = tf.reduce_sum(tf.cast(valid & (tokens != special.stop), tf.int32), -1)
    return Decoded(tf.where(valid, tokens, special.pad), lengths, log_prob)
