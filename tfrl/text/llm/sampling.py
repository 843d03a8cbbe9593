"""Continues prompts token by token, with the model's own key-value cache."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfrl.text.llm.adapters import merged
from tfrl.text.protocol import loop

# Noise that asks for the most likely token.
GREEDY = -1.0
_BLOCK = 256
_BISECTIONS = 24
# A model with just these arguments has a cache `[batch, layers, 2, time, heads, size]`.
_PLAIN_ARGUMENTS = ["token_ids", "cache", "cache_update_index"]


class Sampling(NamedTuple):
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0


class Continued(NamedTuple):
    """Each is `[rows, new tokens]`, and zero after the row's `lengths`, which count its stop token.

    The log-probabilities and entropies are at the temperature, before top-k and top-p.
    """

    tokens: Any
    log_probs: Any
    entropies: Any
    lengths: Any


def continue_prompts(
    model: Any,
    prompts: tf.Tensor,
    prompt_lengths: tf.Tensor,
    noise: tf.Tensor,
    sampling: Sampling,
    stop_ids: Sequence[int],
) -> Continued:
    """Samples `k` completions of each prompt. It must be compiled with XLA, as the cache needs.

    A KerasHub model has one position for the whole batch. So all rows start where the shortest
    prompt ends, and a longer one is fed the rest of its own prompt first.

    Args:
        prompts: `[batch, width]`, padded on the right.
        prompt_lengths: `[batch]`.
        noise: `[batch, k, new tokens]`, uniform on [0, 1) or `GREEDY`. It decides every draw.
    """
    k, limit = tf.shape(noise)[1], tf.shape(noise)[2]
    noise = tf.reshape(noise, [-1, limit])
    source = tf.range(tf.shape(noise)[0]) // k
    starts, texts = tf.gather(prompt_lengths, source), tf.gather(prompts, source)
    texts = tf.pad(texts, [[0, 0], [0, limit]])

    def body(index: Any, texts: Any, cache: Any, out: Continued, ended: Any) -> tuple[Any, ...]:
        logits, cache = step(texts, cache, index)
        time = index - starts
        is_active = (time >= 0) & ~ended
        now = is_active[:, None] & (tf.range(limit) == time[:, None])
        token, *numbers = draw(logits, tf.reduce_sum(tf.where(now, noise, 0.0), 1), sampling)
        here = is_active[:, None] & (tf.range(tf.shape(texts)[1]) == index)
        pairs = zip((token, *numbers), out[:3], strict=True)
        written = [tf.where(now, new[:, None], old) for new, old in pairs]
        out = Continued._make([*written, out.lengths + tf.cast(is_active, tf.int32)])
        stops = tf.reduce_any(token[:, None] == tf.constant(stop_ids, tf.int32), 1)
        ended |= is_active & (stops | (time == limit - 1))
        return index + 1, tf.where(here, token[:, None], texts), cache, out, ended

    with merged(model):
        if list(inspect.signature(model.call_with_cache).parameters) == _PLAIN_ARGUMENTS:
            step, cache = _read_once(model, prompts, prompt_lengths, source, limit)
        else:
            step, cache = _read(model, texts, starts)
        zeros, none = tf.zeros_like(noise), tf.zeros_like(starts)
        out = Continued(tf.cast(zeros, tf.int32), zeros, zeros, none)
        first = (tf.reduce_min(starts), texts, cache, out, tf.cast(none, tf.bool))
        return loop(lambda *state: ~tf.reduce_all(state[-1]), body, first)[3]


def draw(logits: tf.Tensor, noise: tf.Tensor, sampling: Sampling) -> tuple[tf.Tensor, ...]:
    """From `logits [rows, vocabulary]` and `noise [rows]`: a token, its log p, and the entropy."""
    logits = tf.cast(logits, tf.float32) / sampling.temperature
    logits -= tf.reduce_max(logits, 1, keepdims=True)
    weights = tf.exp(logits)
    total = tf.reduce_sum(weights, 1)
    entropy = (
        tf.math.log(total) - tf.reduce_sum(tf.math.multiply_no_nan(logits, weights), 1) / total
    )
    if sampling.top_k and sampling.top_k < logits.shape[1]:
        lowest = tf.math.top_k(weights, sampling.top_k).values[:, -1:]
        weights = tf.where(weights >= lowest, weights, 0.0)
    if sampling.top_p < 1:
        weights = tf.where(logits >= _nucleus_edge(logits, weights, sampling.top_p), weights, 0.0)
    weights = tf.where((noise[:, None] >= 0) | (logits == 0), weights, 0.0)
    # First a block, then a token in it: far cheaper than a running sum over the vocabulary.
    padded = tf.pad(weights, [[0, 0], [0, -logits.shape[1] % _BLOCK]])
    blocks = tf.reshape(padded, [-1, padded.shape[1] // _BLOCK, _BLOCK])
    sums = tf.reduce_sum(blocks, 2)
    block, rest = _locate(sums, tf.maximum(noise, 0.0) * tf.reduce_sum(sums, 1))
    token = block * _BLOCK + _locate(tf.gather(blocks, block, batch_dims=1), rest)[0]
    return token, tf.gather(logits, token, batch_dims=1) - tf.math.log(total), entropy


def _locate(weights: tf.Tensor, point: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """With each row's `weights` laid end to end: the one that holds `point`, and how far in."""
    before = tf.cumsum(weights, 1, exclusive=True)
    is_reached = (before <= point[:, None]) & (weights > 0)
    index = tf.reduce_max(tf.where(is_reached, tf.range(weights.shape[1]), 0), 1)
    return index, point - tf.gather(before, index, batch_dims=1)


def _nucleus_edge(logits: tf.Tensor, weights: tf.Tensor, top_p: float) -> tf.Tensor:
    """The highest logit from which on the `weights` make up `top_p`. Bisection spares a sort."""
    wanted = top_p * tf.reduce_sum(weights, 1, keepdims=True)
    edge, stride = tf.fill(tf.shape(wanted), -32.0), 16.0
    for _ in range(_BISECTIONS):
        kept = tf.reduce_sum(tf.where(logits >= edge + stride, weights, 0.0), 1, keepdims=True)
        edge, stride = tf.where(kept >= wanted, edge + stride, edge), stride / 2
    return edge


class _HandedOver(Exception):
    """Leaves a model's `generate_step` once it has called its sampler."""


def _read(model: Any, texts: tf.Tensor, lengths: tf.Tensor) -> tuple[Callable[..., Any], Any]:
    """The model's step function, and its cache for `texts`: what it hands to any sampler."""
    handed: dict[str, Any] = {}

    def sampler(**arguments: Any) -> None:
        handed.update(arguments)
        # What follows in `generate_step` reassigns variables that Gemma's step function reads.
        raise _HandedOver

    def step(texts: tf.Tensor, cache: Any, index: tf.Tensor) -> tuple[tf.Tensor, Any]:
        logits, _, cache = handed["next"](texts, cache, index)
        return logits, cache

    own, model.sampler = getattr(model, "sampler", None), sampler
    try:
        mask = tf.sequence_mask(lengths, tf.shape(texts)[1])
        model.generate_step({"token_ids": texts, "padding_mask": mask})
    except _HandedOver:
        pass
    finally:
        model.sampler = own
    return step, handed["cache"]


def _read_once(
    model: Any, prompts: tf.Tensor, lengths: tf.Tensor, source: tf.Tensor, room: tf.Tensor
) -> tuple[Callable[..., Any], Any]:
    """`_read` with one pass for all the samples of a prompt, and none for the `room` after it."""
    whole_step, whole = _read(model, prompts, lengths)

    # With a tensor for each layer's keys and values, XLA writes in place. Whole, the cache would
    # be copied several times for each token.
    def apart(cache: tf.Tensor) -> list[list[tf.Tensor]]:
        return [tf.unstack(layer, 2, axis=1) for layer in tf.unstack(cache, whole.shape[1], axis=1)]

    def step(texts: tf.Tensor, parts: Any, index: tf.Tensor) -> tuple[tf.Tensor, Any]:
        cache = tf.stack([tf.stack(pair, 1) for pair in parts], 1)
        logits, cache = whole_step(texts, cache, index)
        return logits, apart(cache)

    def grown(part: tf.Tensor) -> tf.Tensor:
        padded = tf.pad(tf.gather(part, source), [[0, 0], [0, room], [0, 0], [0, 0]])
        return tf.ensure_shape(padded, [None, None, *part.shape[2:]])

    return step, tf.nest.map_structure(grown, apart(whole))
