"""Loops, seeds, shuffling and gradients that behave the same eagerly, in a graph and under XLA."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfrl.ops.shapes import shapes

Metrics = dict[str, tf.Tensor]
_USUAL_METRICS = 24
# Sorting gives every order the same chance, but takes an eighth of a larger batch's update.
_MAX_SORTED = 4096


@shapes("seed: [2]", "number: []")
def fold(seed: tf.Tensor, number: Any) -> tf.Tensor:
    """Derives a new stateless seed from `seed`, a different one for each `number`.

    Args:
        seed: int64 `[2]`.
        number: An integer or a scalar tensor.

    Returns:
        A seed of the same shape.

    Examples:
        >>> noise = tf.random.stateless_normal([3], fold(tf.constant([7, 0], tf.int64), 1))
    """
    # The generators hash their seeds, so distinct ones suffice; hashing here costs compile time.
    mixed = seed[1] * 6364136223846793005 + tf.cast(number, tf.int64) + 1442695040888963407
    return tf.stack([seed[0], tf.bitwise.bitwise_xor(mixed, tf.bitwise.right_shift(mixed, 29))])


@shapes("count: []")
def repeat(
    step: Callable[[tf.Tensor], Metrics], count: Any, *, until: str | None = None
) -> Metrics:
    """A loop that compiles, and averages its metrics.

    Args:
        step: Takes the pass's index, and returns scalar metrics by name.
        count: The number of passes; an integer or a scalar tensor.
        until: The loop ends early once this metric is positive.

    Returns:
        The mean of each metric; NaN if the loop never ran.

    Examples:
        >>> float(repeat(lambda index: {"index": tf.cast(index, tf.float32)}, 5)["index"])
        2.0
    """
    if isinstance(count, int) and count == 1:
        return step(tf.constant(0))
    try:
        return _mean_metrics(step, count, until, _USUAL_METRICS)
    except _TooManyMetrics as many:
        # A compiled loop needs their number in advance, and only tracing `step` shows it.
        return _mean_metrics(step, count, until, many.args[0])


class _TooManyMetrics(Exception):
    """Ends the tracing of a loop whose sums have too little room. Its argument is their number."""


def _mean_metrics(
    step: Callable[[tf.Tensor], Metrics], count: Any, until: str | None, room: int
) -> Metrics:
    names = list[str]()

    def body(index: tf.Tensor, total: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, ...]:
        metrics = step(index)
        names[:] = metrics
        if len(names) > total.shape[0]:
            if not tf.executing_eagerly():
                raise _TooManyMetrics(len(names))
            total = tf.zeros([len(names)])
        values = [tf.cast(value, tf.float32) for value in metrics.values()]
        total += tf.pad(tf.stack(values), [[0, total.shape[0] - len(values)]])
        stop = tf.constant(False) if until is None else tf.cast(metrics[until], tf.float32) > 0
        return index + 1, total, stop

    done, total, _ = tf.while_loop(
        lambda index, _, stop: (index < count) & ~stop,
        body,
        (tf.constant(0), tf.zeros([room]), tf.constant(False)),
        parallel_iterations=1,
    )
    means = total / tf.cast(done, tf.float32)
    return {name: means[position] for position, name in enumerate(names)}


@shapes("count: []")
def scan(
    step: Callable[[Any, Any], tuple[Any, Any]], carried: Any, inputs: Any, *, count: Any = None
) -> tuple[Any, Any]:
    """Runs `carried, outputs = step(carried, inputs[t])` and stacks the outputs; all may be nested.

    Unlike `tf.scan`, it needs no example of the outputs, and with `count` it runs only the first
    rows; the outputs of the others are zero.
    """
    length = tf.nest.flatten(inputs)[0].shape[0]

    def call(carried: Any, t: Any) -> tuple[Any, Any]:
        return step(carried, tf.nest.map_structure(lambda part: tf.gather(part, t), inputs))

    if tf.executing_eagerly():
        rows = []
        for t in range(length if count is None else int(count)):
            carried, outputs = call(carried, t)
            rows.append(outputs)
        rows += [tf.nest.map_structure(tf.zeros_like, rows[0])] * (length - len(rows))
        return carried, tf.nest.map_structure(lambda *parts: tf.stack(parts), *rows)

    traced = tf.function(call, autograph=False).get_concrete_function(carried, tf.constant(0))
    example = traced.structured_outputs[1]
    empty = [tf.zeros([length, *part.shape], part.dtype) for part in tf.nest.flatten(example)]

    def body(t: tf.Tensor, carried: Any, stacks: list[tf.Tensor]) -> tuple[Any, ...]:
        carried, outputs = traced(carried, t)
        pairs = zip(stacks, tf.nest.flatten(outputs), strict=True)
        return t + 1, carried, [tf.tensor_scatter_nd_update(s, [[t]], p[None]) for s, p in pairs]

    _, carried, stacks = tf.while_loop(
        lambda t, *_: t < (length if count is None else count),
        body,
        (tf.constant(0), carried, empty),
        parallel_iterations=1,
    )
    return carried, tf.nest.pack_sequence_as(example, stacks)


@shapes("size, minibatch: []", "seed: [2]")
def minibatch_indices(size: int, minibatch: int, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Shuffles `range(size)` into equal rows of at most `minibatch`.

    Returns indices and 0/1 weights, both `[rows, width]`. Where the rows cannot be equal, the
    padding has weight 0, so every sample counts exactly once.
    """
    rows = -(-size // minibatch)
    width = -(-size // rows)
    if size > _MAX_SORTED and rows > 1 and rows * width == size:
        return _scrambled_grid(rows, width, seed), tf.ones([rows, width])
    order = tf.range(size)
    if rows > 1:
        order = tf.argsort(tf.random.stateless_uniform([size], seed))
    place = tf.transpose(tf.reshape(tf.range(rows * width), [width, rows]))
    return tf.gather(order, place % size), tf.cast(place < size, tf.float32)


def _scrambled_grid(rows: int, width: int, seed: tf.Tensor) -> tf.Tensor:
    """`range(rows * width)` as `[rows, width]`, permuted by a Feistel network of random tables.

    Each column is rotated by a random amount, then each row, and both again.
    """
    shifts = tf.random.stateless_uniform([2, width + rows], seed, 0, rows * width, tf.int32)
    row, column = tf.range(rows)[:, None], tf.range(width)[None]
    for shift in tf.unstack(shifts):
        row = (row + tf.gather(shift[:width], column)) % rows
        column = (column + tf.gather(shift[width:], row)) % width
    return row * width + column


@shapes("seed: [2]")
def open_uniform(shape: Any, seed: tf.Tensor) -> tf.Tensor:
    """Uniform noise strictly between 0 and 1."""
    return tf.maximum(tf.random.stateless_uniform(shape, seed), 1e-10)


@shapes("tensor: [B, ...]")
def batch_size_of(tensor: tf.Tensor) -> Any:
    """Its first axis: a number where tracing knows it, and a tensor otherwise."""
    return tf.shape(tensor)[0] if tensor.shape[0] is None else tensor.shape[0]


@shapes("tensor: [T, N, ...]")
def merge_leading(tensor: tf.Tensor) -> tf.Tensor:
    """Joins the time and environment axes.

    Args:
        tensor: `[T, N, ...]`.

    Returns:
        `[T * N, ...]`.

    Examples:
        >>> merge_leading(tf.zeros([5, 4, 3])).shape
        TensorShape([20, 3])
    """
    return tf.reshape(tensor, [-1, *tensor.shape[2:]])


def dense_gradients(
    tape: tf.GradientTape, loss: tf.Tensor, weights: Sequence[Any], sparse: Sequence[Any] = ()
) -> list[Any]:
    """The gradient for each Keras weight as a plain tensor; zeros where the loss ignores it.

    A `loss` with axes is summed. The gradient of a weight in `sparse` may be `tf.IndexedSlices`.
    """
    gradients, kept = tape.gradient(loss, list(weights)), set(map(id, sparse))
    dense = []
    for weight, gradient in zip(weights, gradients, strict=True):
        if gradient is None:
            dense.append(tf.zeros(weight.shape, weight.dtype))
        else:
            dense.append(gradient if id(weight) in kept else tf.convert_to_tensor(gradient))
    return dense
