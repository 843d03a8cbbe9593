"""The stock models' recurrent cells: one step, or a sequence with only the recurrence in a loop."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.errors import UsageError


def make_cell(kind: str, units: int) -> keras.Layer:
    cells = {"lstm": keras.layers.LSTMCell, "gru": keras.layers.GRUCell}
    if kind not in cells:
        raise UsageError(f"recurrent must be 'lstm', 'gru' or None, got {kind!r}.")
    return cells[kind](units, dtype="float32")


def state_size_of(cells: Sequence[Any]) -> int:
    return sum(sum(keras.tree.flatten(cell.state_size)) for cell in cells)


def remember(
    cells: Sequence[Any],
    features: Sequence[tf.Tensor],
    state: tf.Tensor,
    keep: tf.Tensor | None = None,
    running: int | None = None,
) -> tuple[list[tf.Tensor], tf.Tensor]:
    """Each cell's output `[B, H]` for its `features [B, F]`, and the next state `[B, S]`.

    Columns of `state` past the cells' own hold the previous action. Every cell gets them as
    features, and they are handed on unchanged. With `keep [T, N]`, the rows are T steps of N
    sequences, and the cells start from the state of the first N. In a single step, only the
    first `running` cells move their state.
    """
    features, previous = [tf.cast(part, tf.float32) for part in features], []
    if extra := state.shape[-1] - state_size_of(cells):
        state, *previous = tf.split(state, [-1, extra], -1)
        features = [tf.concat([part, *previous], -1) for part in features]
    after: list[tf.Tensor] = []
    if keep is None:
        outputs = []
        for cell, inputs, own in zip(cells, features, tf.split(state, len(cells), -1), strict=True):
            output, parts = cell(inputs, tf.split(own, own.shape[-1] // cell.units, -1))
            outputs.append(output)
            after.extend(parts if len(outputs) <= (running or len(cells)) else [own])
    else:
        outputs, *after = unroll(cells, features, state[: keep.shape[1]], keep)
    return outputs, tf.concat([*after, *previous], -1)


def states_before(stored: tf.Tensor, after: tf.Tensor, keep: tf.Tensor, extra: int) -> tf.Tensor:
    """The state `[T * N, S]` before each step, from those `after` each that `remember` gave.

    The first N rows, and the last `extra` columns for the previous action, are as `stored`.
    """
    width, own = keep.shape[1], stored.shape[-1] - extra
    carried = (after * tf.reshape(keep, [-1, 1]))[:-width, :own]
    return tf.concat([tf.concat([stored[:width, :own], carried], 0), stored[:, own:]], -1)


def unroll(
    cells: Sequence[Any], features: Sequence[tf.Tensor], state: tf.Tensor, keep: tf.Tensor
) -> tuple[list[tf.Tensor], tf.Tensor]:
    """What calling Keras's LSTM or GRU `cells` step by step gives.

    Args:
        features: For each of the C cells, its inputs `[T * N, F]`.
        state: `[N, S]` before the first step; each cell's part stands after the previous one's.
        keep: `[T, N]`, 0 where the state is cleared after that step.

    Returns:
        Each cell's outputs `[T * N, H]`, and the state `[T * N, S]` after each step, uncleared.
    """
    (length, width), count, units = keep.shape, len(cells), cells[0].units
    is_lstm = isinstance(cells[0], keras.layers.LSTMCell)
    # All cells are one batch, since the loop's cost is in its number of operations.
    kernel = tf.stack([tf.convert_to_tensor(cell.recurrent_kernel) for cell in cells])
    biases = [tf.convert_to_tensor(cell.bias) for cell in cells]
    projected = [
        tf.reshape(
            x @ tf.convert_to_tensor(cell.kernel) + (bias if is_lstm else bias[0]),
            [length, width, -1],
        )
        for x, cell, bias in zip(features, cells, biases, strict=True)
    ]
    inputs = tf.TensorArray(tf.float32, length).unstack(tf.stack(projected, 1))
    recurrent_bias = None if is_lstm else tf.stack([bias[1:] for bias in biases])
    first = tf.unstack(tf.transpose(tf.reshape(state, [width, count, -1, units]), [2, 1, 0, 3]))

    def step(t: tf.Tensor, parts: list[tf.Tensor], stacks: list[Any]) -> tuple[Any, ...]:
        if is_lstm:
            parts = _lstm(inputs.read(t) + parts[0] @ kernel, parts[1])
        else:
            parts = _gru(inputs.read(t), parts[0] @ kernel + recurrent_bias, parts[0])
        stacks = [stack.write(t, part) for stack, part in zip(stacks, parts, strict=True)]
        return t + 1, [part * tf.gather(keep, t)[:, None] for part in parts], stacks

    empty = [tf.TensorArray(tf.float32, length, element_shape=part.shape) for part in first]
    *_, stacks = tf.while_loop(
        lambda t, *_: t < length, step, (0, first, empty), maximum_iterations=length
    )
    parts = [tf.ensure_shape(stack.stack(), [length, count, width, units]) for stack in stacks]
    outputs = [tf.reshape(output, [-1, units]) for output in tf.unstack(parts[0], axis=1)]
    states = tf.transpose(tf.stack(parts), [1, 3, 2, 0, 4])
    return outputs, tf.reshape(states, [length * width, -1])


def _lstm(gates: tf.Tensor, memory: tf.Tensor) -> list[tf.Tensor]:
    """Hochreiter and Schmidhuber 1997, with Keras's order of gates."""
    admit, forget, candidate, emit = tf.split(gates, 4, -1)
    memory = tf.sigmoid(forget) * memory + tf.sigmoid(admit) * tf.tanh(candidate)
    return [tf.sigmoid(emit) * tf.tanh(memory), memory]


def _gru(from_input: tf.Tensor, from_state: tf.Tensor, output: tf.Tensor) -> list[tf.Tensor]:
    """Cho et al. 2014, arXiv:1406.1078v1, which resets after the product, as Keras does."""
    (update_x, reset_x, new_x), (update_h, reset_h, new_h) = (
        tf.split(gates, 3, -1) for gates in (from_input, from_state)
    )
    update = tf.sigmoid(update_x + update_h)
    candidate = tf.tanh(new_x + tf.sigmoid(reset_x + reset_h) * new_h)
    return [update * output + (1 - update) * candidate]
