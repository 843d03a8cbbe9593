"""Runs a decoder along given tokens. Every gradient of a decoder passes through here."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.programs.tracing import added_losses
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


def has_effects(decoder: Any, inputs: Any, special: SpecialTokens) -> bool:
    """Whether a pass in training mode adds a loss or moves a statistic. Asking moves none."""

    def run() -> None:
        state = decoder.start(inputs, training=True)
        decoder.step(tf.fill([batch_size(inputs)], special.start), state, training=True)

    losses, assigned = added_losses(run)
    return bool(losses) or any(assigned(weight) is not None for weight in decoder.weights)


def follow_with_losses(
    decoder: Decoder, inputs: Any, tokens: tf.Tensor, special: SpecialTokens
) -> tuple[Step, tf.Tensor]:
    """`follow` from the start in training mode, and the sum of the losses that layers add."""
    summing = _Summing(decoder)
    predicted = follow(summing, summing.start(inputs), tokens, special, training=True)  # type: ignore[arg-type]
    return predicted, predicted.state[1]


class _Summing:
    """A decoder whose state also sums its layers' losses, as only state can leave a loop."""

    def __init__(self, decoder: Any) -> None:
        self._decoder = decoder
        self.step = self._carrying(decoder.step)
        if hasattr(decoder, "unroll"):
            self.unroll = self._carrying(decoder.unroll)

    def start(self, inputs: Any) -> tuple[Any, tf.Tensor]:
        return self._run(self._decoder.start, inputs)

    def _carrying(self, method: Callable[..., Any]) -> Callable[..., Step]:
        def call(tokens: tf.Tensor, state: Any, training: bool) -> Step:
            outputs, loss = self._run(method, tokens, state[0])
            step = Step(*outputs)
            return step._replace(state=(step.state, state[1] + loss))

        return call

    def _run(self, method: Callable[..., Any], *arguments: Any) -> tuple[Any, tf.Tensor]:
        outputs = []
        losses, assigned = added_losses(lambda: outputs.append(method(*arguments, training=True)))
        for variable in self._decoder.variables:
            if assigned(variable) is not None:
                variable.assign(assigned(variable))
        return outputs[0], sum(losses, tf.constant(0.0))
