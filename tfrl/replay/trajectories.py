"""A replay of whole rollouts, for estimators that need consecutive steps."""

import tensorflow as tf

from tfrl.replay.buffer import Replay
from tfrl.spaces.batch import Batch
from tfrl.spaces.description import Spaces


class TrajectoryReplay:
    """Holds `capacity` steps with the behaviour's `log_prob`, and its `probs` of every action."""

    def __init__(self, spaces: Spaces, capacity: int, length: int, num_envs: int) -> None:
        self._length = length
        self.steps = Replay(
            spaces,
            max(capacity, length * num_envs),
            num_envs=num_envs,
            extras={"probs": (spaces.mask_size,), "log_prob": ()},
        )

    def push(self, batch: Batch) -> None:
        self.steps.push(batch.replace(extras={**batch.extras, "log_prob": batch.log_prob}))

    def sample(self, width: int, seed: tf.Tensor) -> Batch:
        """`width` rollouts, as a `[length, width]` batch."""
        batch = self.steps.sample_rollouts(self._length, width, seed=seed)
        extras = dict(batch.extras)
        return batch.replace(log_prob=extras.pop("log_prob"), extras=extras)
