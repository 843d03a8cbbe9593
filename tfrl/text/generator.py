"""Decoding as compiled calls that take and return NumPy."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.text import decoding
from tfrl.text.compiled import Compiled
from tfrl.text.decoding import Decoded
from tfrl.text.protocol import Decoder, probe
from tfrl.text.tokens import SpecialTokens


class Generator:
    """Decodes greedily, by sampling or by beam search.

    `inputs` is an array, or a dict or tuple of arrays, whose first axis is the batch. Each method
    is traced again only until it has seen which axes vary.

    Args:
        decoder: A model that meets `Decoder`.
        max_length: The most steps, the stop token included.
        special: The ids of pad, start and stop, if not 0, 1 and 2.

    Examples:
        >>> generator = sequence.Generator(sequence.AttentionDecoder(7, 7, hidden=8), max_length=4)
        >>> generator.sample(np.array([[4, 5, 6]]), 2, seed=0).lengths.shape
        (1, 2)
    """

    def __init__(
        self, decoder: Decoder, *, max_length: int, special: SpecialTokens | None = None
    ) -> None:
        _require_count("max_length", max_length)
        self.decoder, self.max_length = decoder, int(max_length)
        self.special = special or SpecialTokens()
        self._sizes: tuple[int, int] | None = None
        self._compiled_greedy = Compiled(self._greedy)
        self._compiled_sample = Compiled(self._sample)
        self._compiled_beams = Compiled(self._beams)

    def build(self, inputs: Any) -> tuple[int, int]:
        """Builds and checks the decoder, once; returns its vocabulary and feature sizes."""
        if self._sizes is None:
            self._sizes = probe(self.decoder, as_tensors(inputs), self.special)
        return self._sizes

    def greedy(self, inputs: Any) -> Decoded:
        """The likeliest token at each step; `tokens` is `[batch, time]`."""
        return self._call(self._compiled_greedy, inputs)

    def sample(self, inputs: Any, k: int = 1, *, seed: int, temperature: float = 1.0) -> Decoded:
        """`k` draws for each input; `tokens` is `[batch, k, time]`.

        `log_prob` is the decoder's own, whatever the temperature.
        """
        _require_count("k", k)
        if not temperature > 0:
            raise UsageError(f"temperature must be above 0, got {temperature!r}.")
        key = tf.constant([seed, 0], tf.int64)
        return self._call(
            self._compiled_sample, inputs, int(k), key, tf.constant(temperature, tf.float32)
        )

    def beam_search(self, inputs: Any, width: int = 4, *, length_penalty: float = 0.0) -> Decoded:
        """The `width` best sequences found, best first; `tokens` is `[batch, width, time]`."""
        _require_count("width", width)
        if not length_penalty >= 0:
            raise UsageError(f"length_penalty must be at least 0, got {length_penalty!r}.")
        return self._call(
            self._compiled_beams, inputs, int(width), tf.constant(length_penalty, tf.float32)
        )

    def _call(self, function: Any, inputs: Any, *arguments: Any) -> Decoded:
        inputs = as_tensors(inputs)
        self.build(inputs)
        return Decoded(*(field.numpy() for field in function(inputs, *arguments)))

    def _greedy(self, inputs: Any) -> Decoded:
        state = self.decoder.start(inputs, training=False)
        return decoding.decode(
            self.decoder, state, decoding.most_likely, self.special, self.max_length
        )

    def _sample(self, inputs: Any, k: int, seed: tf.Tensor, temperature: tf.Tensor) -> Decoded:
        state = self.decoder.start(inputs, training=False)
        choose = decoding.drawn(seed, temperature)
        return decoding.sample(self.decoder, state, k, choose, self.special, self.max_length)

    def _beams(self, inputs: Any, width: int, length_penalty: tf.Tensor) -> Decoded:
        state = self.decoder.start(inputs, training=False)
        return decoding.beam_search(
            self.decoder, state, width, self.special, self.max_length, length_penalty
        )


def as_tensors(inputs: Any) -> Any:
    """Converts an array, or a dict or tuple of arrays, and checks that they share a batch axis."""
    if isinstance(inputs, dict):
        converted = {name: as_tensors(leaf) for name, leaf in inputs.items()}
    elif isinstance(inputs, tuple):
        converted = tf.nest.map_structure(as_tensors, inputs)
    else:
        try:
            converted = tf.convert_to_tensor(inputs)
        except (TypeError, ValueError) as error:
            raise UsageError(f"inputs must be rectangular arrays; pad the rows. {error}") from None
        if converted.dtype == tf.float64:
            converted = tf.cast(converted, tf.float32)
    shapes = [tuple(leaf.shape) for leaf in tf.nest.flatten(converted)]
    if len({shape[:1] for shape in shapes}) != 1 or shapes[0][:1] in ((), (0,)):
        raise UsageError(f"inputs must share a batch axis of 1 or more rows; got shapes {shapes}.")
    return converted


def _require_count(name: str, value: Any) -> None:
    if not isinstance(value, int | np.integer) or value < 1:
        raise UsageError(f"{name} must be a whole number of 1 or more, got {value!r}.")
