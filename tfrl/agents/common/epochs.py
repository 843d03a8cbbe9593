"""One pass over a rollout in shuffled minibatches, as PPO and PQN make it."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrl.agents.base import Agent
from tfrl.ops.control import Metrics, minibatch_indices, repeat
from tfrl.spaces.batch import Batch


def run_epoch(
    agent: Agent[Any, Any],
    step: Callable[[Batch, tf.Tensor], Metrics],
    batch: Batch,
    seed: tf.Tensor,
    *,
    until: str | None = None,
) -> Metrics:
    """Calls `step(minibatch, weight)` on each minibatch `[length, sequences]`, and averages.

    `weight` is 0 for filler and padding. The length is 1, unless the policy has a memory: then up
    to `sequence_length` steps stay together. `until` is as for `repeat`.
    """
    config, length = agent.config, 1
    if batch.state is not None:
        length = min(config.sequence_length, config.minibatch_size, batch.reward.shape[0])
    sequences = _into_sequences(batch, length)
    indices, counted = minibatch_indices(
        sequences.reward.shape[1], config.minibatch_size // length, seed
    )

    def one(row: tf.Tensor) -> Metrics:
        minibatch = sequences
        if indices.shape[0] > 1:
            minibatch = sequences.map(lambda part: tf.gather(part, indices[row], axis=1))
        weight = tf.cast(minibatch.valid, tf.float32) * counted[row]
        with agent.minibatch(minibatch.replace(valid=weight > 0)):
            return step(minibatch, weight)

    return repeat(one, indices.shape[0], until=until)


def _into_sequences(batch: Batch, length: int) -> Batch:
    """`[T, N, ...]` to `[length, sequences, ...]`. Steps that are not valid fill up the last."""
    steps, width = batch.reward.shape
    count = -(-steps // length)
    if count * length > steps:
        time = tf.range(count * length)
        batch = batch.map(lambda part: tf.gather(part, tf.minimum(time, steps - 1)))
        batch = batch.replace(valid=batch.valid & (time < steps)[:, None])

    def split(part: tf.Tensor) -> tf.Tensor:
        chunks = tf.reshape(part, [count, length, width, -1])
        return tf.reshape(tf.transpose(chunks, [1, 0, 2, 3]), [length, -1, *part.shape[2:]])

    return batch.map(split)
