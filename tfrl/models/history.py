"""Observations with the steps that led to them, from which a model renews its memory."""

import dataclasses
import enum
from typing import Any

import tensorflow as tf

from tfrl.ops.control import merge_leading
from tfrl.spaces.batch import Batch
from tfrl.spaces.layout import map_structure


class Role(enum.IntEnum):
    """Who will read a memory. A model with one for each need not renew the other."""

    POLICY = 0
    CRITIC = 1


@dataclasses.dataclass(frozen=True)
class History:
    """Stands for a batch of observations wherever a model with memory takes one from a replay.

    The model runs its memory along `steps` at each use. So gradients reach back through time, and
    a target network has a memory of its own, without an algorithm knowing of either.

    Attributes:
        observation: Raw, `[L * N, ...]`: L from each of the N sequences.
        steps: `[T, N]` consecutive steps, which start from the stored `steps.state[0]`.
        position: `[L, N]`, the step that each observation belongs to.
        is_next: Whether they are those steps' results, whose memory no reset has cleared.
    """

    observation: Any
    steps: Batch
    position: tf.Tensor
    is_next: bool = False

    def states(self, after: tf.Tensor) -> tf.Tensor:
        """The memory `[L * N, S]` at each observation, from that `after [T, N, S]` each step."""
        every = after
        if not self.is_next:
            carried = after * tf.cast(self.steps.continues, tf.float32)[..., None]
            every = tf.concat([self.steps.state[:1], carried[:-1]], 0)
        # A product, since the gradient of a gather is a slow scatter.
        picked = tf.einsum("lnt,tns->lns", tf.one_hot(self.position, every.shape[0]), every)
        return tf.reshape(picked, [-1, every.shape[-1]])


def observations_of(steps: Batch) -> Any:
    """The observations `[T * N]` of consecutive steps: a `History` if they have a state."""
    rows = map_structure(merge_leading, steps.observation)
    if steps.state is None:
        return rows
    length, width = steps.reward.shape
    return History(rows, steps, tf.tile(tf.range(length)[:, None], [1, width]))


def repeated(observation: Any, times: int) -> Any:
    """A batch of raw observations or a `History`, so many `times` over."""
    if isinstance(observation, History):
        rows, position = repeated((observation.observation, observation.position), times)
        return dataclasses.replace(observation, observation=rows, position=position)
    return map_structure(lambda x: tf.tile(x, [times] + [1] * (len(x.shape) - 1)), observation)
