import pytest
import tensorflow as tf

from tfrl import UsageError
from tfrl.text.critic import DecoderReplay

SPECS = {"state": tf.TensorSpec([], tf.int32), "reward": tf.TensorSpec([], tf.int32)}


def test_draws_are_whole_rows_from_the_latest_ones():
    replay = DecoderReplay(4, SPECS)
    for added, kept in (
        ([1, 2], {1, 2}),
        ([3, 4, 5], {2, 3, 4, 5}),
        (range(6, 12), {8, 9, 10, 11}),
    ):
        states = tf.constant(list(added))
        replay.add({"state": states, "reward": -states})
        rows = replay.sample(200, tf.constant([0, 0]))
        assert set(rows["state"].numpy()) == kept
        assert (rows["reward"] == -rows["state"]).numpy().all()


def test_a_buffer_beyond_the_machines_memory_is_refused():
    with pytest.raises(UsageError, match="buffer_size"):
        DecoderReplay(10**15, SPECS)
