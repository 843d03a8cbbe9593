"""Runs a decoder along given tokens. Every gradient of a decoder passes through here."""

from typing import Any

import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.text.protocol import Decoder, Step, advance, batch_size, loop, normalize
from tfrl.text.tokens import SpecialTokens


def follow(
    decoder: Decoder, state: Any, tokens: tf.Tensor, special: SpecialTokens, training: bool = False
) -> Step:
    """What `decoder` predicts before each of `tokens` `[batch, time]`.

    Returns log-probabilities (as `logits`), features and masks, each `[batch, time, ...]`.
    """
    previous = tf.pad(tokens[:, :-1], [[0, 0], [1, 0]], constant_values=special.start)
    if hasattr(decoder, "unroll"):
        return normalize(decoder.unroll(previous, state, training=training), special)

    length = tf.shape(tokens)[1]

    def body(time: tf.Tensor, state: Any, arrays: list[tf.TensorArray]) -> tuple[Any, ...]:
        step = advance(decoder, previous[:, time], state, special, training)
        outputs = (step.logits, step.features, step.mask)
        written = [array.write(time, x) for array, x in zip(arrays, outputs, strict=True)]
        return time + 1, step.state, written

    arrays = [tf.TensorArray(dtype, length) for dtype in (tf.float32, tf.float32, tf.bool)]
    _, state, arrays = loop(lambda time, *_: time < length, body, (tf.constant(0), state, arrays))
    logits, features, mask = (tf.transpose(array.stack(), [1, 0, 2]) for array in arrays)
    return Step(logits, features, state, mask)


def require_gradient(decoder: Decoder, inputs: Any, special: SpecialTokens) -> None:
    """Refuses a decoder without `unroll` if two eager steps of it cannot be differentiated."""
    if hasattr(decoder, "unroll"):
        return
    cause = "its logits do not depend on its weights in TensorFlow"
    try:
        with tf.GradientTape() as tape:
            state = decoder.start(inputs, training=False)
            tokens = tf.fill([batch_size(state), 2], special.stop)
            logits = follow(decoder, state, tokens, special).logits
        if any(x is not None for x in tape.gradient(logits, decoder.trainable_variables)):
            return
    except LookupError as error:
        cause = str(error).partition(". ")[0]
    raise UsageError(
        f"{type(decoder).__name__}.step cannot be differentiated ({cause}), as happens where it "
        "writes into a cache. Give the decoder an unroll method that reads all tokens in one pass; "
        "see tfrl.sequence.Decoder."
    )


def before_end(tokens: tf.Tensor, stop: int | tf.Tensor) -> tf.Tensor:
    """True along the last axis of `tokens` up to the first `stop`, which is included."""
    return tf.cumsum(tf.cast(tokens == stop, tf.int32), axis=-1, exclusive=True) == 0


def pick(values: tf.Tensor, tokens: tf.Tensor) -> tf.Tensor:
    """`values[..., token]` for `values` `[..., vocabulary]` and `tokens` `[...]`."""
    return tf.gather(values, tokens, batch_dims=tokens.shape.rank)
