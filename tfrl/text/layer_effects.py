"""What a decoder's layers add to its loss in training mode, as Keras's `fit` would count it."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrl.programs.tracing import added_losses
from tfrl.text.protocol import Decoder, Step, batch_size
from tfrl.text.teacher_forcing import follow
from tfrl.text.tokens import SpecialTokens


def has_effects(decoder: Any, inputs: Any, special: SpecialTokens) -> bool:
    """Whether a pass in training mode adds a loss or moves a statistic. This one does neither."""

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
    """A decoder with that sum beside its state, since nothing else can leave a loop over steps."""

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
