"""What a decoder must offer, and how the rest of the package steps one."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import tensorflow as tf

from tfrl.errors import UsageError
from tfrl.text.tokens import SpecialTokens

# Finite, so that 0 * log(0) and its gradient are zero.
IMPOSSIBLE = -1e9


class Step(NamedTuple):
    """One step of a decoder.

    Attributes:
        logits: `[batch, vocabulary]`, for the next token.
        features: `[batch, hidden]`, the state that a critic sees.
        state: What the next step needs, with the structure and shapes of the start state.
        mask: Optional booleans `[batch, vocabulary]`; false forbids a token. A copying decoder
            appends a fixed number of slots to its vocabulary and masks those an input leaves empty.

    Examples:
        >>> step = sequence.Step(logits=tf.zeros([1, 7]), features=tf.zeros([1, 8]), state=())
    """

    logits: tf.Tensor
    features: tf.Tensor
    state: Any
    mask: tf.Tensor | None = None


class Decoder(Protocol):
    """A Keras layer or model with `start` and `step`.

    For quicker training it may also have `unroll(tokens, state, training=False)`, which equals
    `step` applied along `tokens` `[batch, time]` and returns a `Step` with a time axis.

    Examples:
        >>> class Bigrams(keras.Model):
        ...     def __init__(self):
        ...         super().__init__()
        ...         self.table = keras.layers.Embedding(7, 7)
        ...
        ...     def start(self, inputs, training=False):
        ...         return inputs
        ...
        ...     def step(self, token, state, training=False):
        ...         return sequence.Step(self.table(token), self.table(token), state)
        >>> output = sequence.Generator(Bigrams(), max_length=4).greedy(np.zeros((1, 1)))
    """

    @property
    def variables(self) -> list[Any]: ...

    @property
    def trainable_variables(self) -> list[Any]: ...

    def start(self, inputs: Any, training: bool = False) -> Any:
        """Encodes `inputs` to a state: any nest of tensors whose first axis is the batch."""

    def step(self, token: tf.Tensor, state: Any, training: bool = False) -> Step:
        """Reads the previous token `[batch]`, which is the start token at first."""


def advance(
    decoder: Decoder, token: tf.Tensor, state: Any, special: SpecialTokens, training: bool = False
) -> Step:
    return normalize(decoder.step(token, state, training=training), special)


def loop(condition: Callable[..., Any], body: Callable[..., Any], start: tuple[Any, ...]) -> Any:
    """`tf.while_loop` for a body that keeps all shapes, though shape inference may lose them."""

    def restore(new: Any, old: Any) -> Any:
        unchanged = new is old or isinstance(new, tf.TensorArray)
        return new if unchanged else tf.ensure_shape(new, old.shape)

    def keeping_shapes(*values: Any) -> Any:
        return tf.nest.map_structure(restore, body(*values), values)

    return tf.while_loop(condition, keeping_shapes, start)


def normalize(step: Step, special: SpecialTokens) -> Step:
    """Makes the logits log-probabilities over the allowed tokens, and always gives a mask."""
    step = Step(*step)
    ids = tf.range(tf.shape(step.logits)[-1])
    mask = ((ids != special.pad) & (ids != special.start)) | (ids == special.stop)
    if step.mask is not None:
        mask &= tf.cast(step.mask, tf.bool)
    logits = tf.where(mask, tf.cast(step.logits, tf.float32), IMPOSSIBLE)
    return Step(
        tf.nn.log_softmax(logits),
        tf.cast(step.features, tf.float32),
        step.state,
        tf.broadcast_to(mask, tf.shape(logits)),
    )


def take_rows(nest: Any, rows: tf.Tensor) -> Any:
    """The given rows of each tensor."""
    return tf.nest.map_structure(lambda leaf: tf.gather(leaf, rows), nest)


def repeat_rows(nest: Any, times: int) -> Any:
    """Repeats each row of each tensor: `[batch, ...]` becomes `[batch * times, ...]`."""
    return take_rows(nest, tf.range(batch_size(nest) * times) // times)


def batch_size(nest: Any) -> tf.Tensor:
    return tf.shape(tf.nest.flatten(nest)[0])[0]


def probe(decoder: Decoder, inputs: Any, special: SpecialTokens) -> tuple[int, int]:
    """Runs `decoder` eagerly, which builds it, and checks it against the protocol.

    Returns the sizes of its vocabulary and of its features.
    """
    name = type(decoder).__name__
    if hasattr(decoder, "generate_step") and not hasattr(decoder, "step"):
        raise UsageError(f"{name} is a KerasHub model. Train it with tfrl.sequence.finetune.")
    for method in ("start", "step"):
        if not callable(getattr(decoder, method, None)):
            raise UsageError(f"{name} has no {method} method; see tfrl.sequence.Decoder.")
    rows = int(batch_size(inputs))
    state = decoder.start(inputs, training=False)
    leaves = tf.nest.flatten(state)
    if not leaves or not all(tf.is_tensor(leaf) and leaf.shape[:1] == [rows] for leaf in leaves):
        raise UsageError(
            f"{name}.start must return tensors whose first axis is the batch of {rows}; "
            f"got shapes {_shapes(state)}."
        )
    token = tf.fill([rows], special.start)
    step = decoder.step(token, state, training=False)
    if not isinstance(step, tuple) or len(step) not in (3, 4):
        raise UsageError(f"{name}.step must return Step(logits, features, state[, mask]).")
    step = Step(*step)
    for field in ("logits", "features"):
        shape = tuple(getattr(step, field).shape)
        if len(shape) != 2 or shape[0] != rows:
            raise UsageError(f"{name}.step must return {field} [{rows}, size]; got {shape}.")
    if step.mask is not None and step.mask.shape != step.logits.shape:
        raise UsageError(
            f"{name}.step returned a mask {step.mask.shape} for logits {step.logits.shape}."
        )
    if _shapes(step.state) != _shapes(state):
        raise UsageError(
            f"{name}.step must keep the structure and shapes of its state, {_shapes(state)}; "
            f"got {_shapes(step.state)}. Allocate a growing cache at its full length."
        )
    if special.stop >= step.logits.shape[1]:
        raise UsageError(
            f"The stop token is {special.stop}, but {name} has {step.logits.shape[1]} logits."
        )
    if hasattr(decoder, "unroll"):
        unrolled = decoder.unroll(token[:, None], state, training=False)[0][:, 0]
        if tf.reduce_any(tf.abs(tf.nn.softmax(unrolled) - tf.nn.softmax(step.logits)) > 1e-2):
            raise UsageError(f"{name}.unroll and {name}.step give different logits.")
    return step.logits.shape[1], step.features.shape[1]


def _shapes(nest: Any) -> Any:
    return tf.nest.map_structure(lambda leaf: str(tuple(getattr(leaf, "shape", ()))), nest)
