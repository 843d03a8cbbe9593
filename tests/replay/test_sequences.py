"""Windows of consecutive steps, against the episodes that were pushed."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfrl

SPACES = tfrl.Spaces(gym.spaces.Box(0, 1e4, (2,)), gym.spaces.Discrete(2))


def episodes(lengths):
    """One environment's steps. Each shows its episode and its time, and remembers their sum."""
    seen = np.float32([(n, t) for n, length in enumerate(lengths) for t in range(length)])[:, None]
    is_last = np.concatenate([np.arange(length) == length - 1 for length in lengths])[:, None]
    terminates = seen[..., 0] % 2 == 0
    return tfrl.Batch(
        observation=seen,
        action=np.zeros(is_last.shape, np.int32),
        reward=seen[..., 1],
        next_observation=seen + np.float32([0, 1]),
        terminated=is_last & terminates,
        truncated=is_last & ~terminates,
        valid=np.ones_like(is_last),
        log_prob=seen[..., 0],
        state=seen.sum(-1, keepdims=True),
        info={"cost": 100 * seen[..., 0]},
    )


@settings(max_examples=12)
@given(st.lists(st.integers(1, 7), min_size=1, max_size=6), st.integers(1, 5), st.integers(3, 30))
def test_a_window_stays_in_its_episode_and_has_its_stored_state(lengths, length, capacity):
    batch, replay = episodes(lengths), tfrl.Replay(SPACES, capacity)
    replay.push(batch)
    copy = tfrl.Replay(SPACES, capacity)
    copy.load_state_dict(replay.state_dict())
    windows = copy.sample_sequences(600, length, seed=[1, 2]).map(np.asarray)

    episode, time = windows.observation[0].T.astype(int)
    ahead, left = np.arange(length)[:, None], np.array(lengths)[episode] - time
    np.testing.assert_array_equal(windows.valid, ahead < left)
    np.testing.assert_array_equal(windows.reward, time + np.minimum(ahead, left - 1))
    np.testing.assert_array_equal(windows.done & windows.valid, ahead == left - 1)
    np.testing.assert_array_equal(windows.state[0, :, 0], episode + time)
    assert (windows.info["cost"] == 100 * episode).all()
    held = {tuple(row) for row in batch.observation[-capacity:, 0]}
    assert {tuple(row) for row in windows.observation[windows.valid]} == held


def test_an_episodes_first_steps_are_drawn_about_as_often_as_the_others():
    replay = tfrl.Replay(SPACES, 200)
    replay.push(episodes([200]))
    windows = replay.sample_sequences(20_000, 10, seed=[1, 2]).map(np.asarray)
    counts = np.bincount(windows.reward[windows.valid].astype(int))
    assert counts.min() / np.median(counts) > 0.45 and counts.max() / np.median(counts) < 1.6


def test_every_batch_must_carry_the_same_info():
    replay = tfrl.Replay(SPACES, 10)
    replay.push(episodes([2]))
    with pytest.raises(tfrl.UsageError, match="info/cost"):
        replay.push(episodes([2]).replace(info={}))
