"""What a replay draws for a model with memory, against the episodes that were pushed."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tfrl
from tests.replay.test_sequences import SPACES, episodes


def filled(lengths, capacity, **options):
    replay = tfrl.Replay(SPACES, capacity, **options)
    replay.push(episodes(lengths))
    return replay


@settings(max_examples=12)
@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=5),
    st.integers(1, 4),
    st.integers(0, 3),
    st.integers(1, 3),
    st.integers(3, 30),
)
def test_transitions_stay_in_their_episode_and_follow_a_burn_in(
    lengths, length, burn_in, n_step, capacity
):
    replay = filled(lengths, capacity, n_step=n_step)
    drawn = replay.sample_for_memory(60, length, burn_in, 0.5, seed=[1, 2])
    sample, steps = drawn.transitions(), drawn.steps.map(np.asarray)
    held = episodes(lengths).observation[-capacity:, 0]

    assert (steps.observation[..., 0] == steps.observation[0, :, 0]).all()
    for row, (episode, time) in enumerate(sample.observation.observation.numpy().astype(int)):
        place = np.unravel_index(row, (length, 60))
        first = steps.observation[0, place[1], 1]
        assert steps.state[0, place[1], 0] == episode + first
        assert time - first == sample.observation.position[place]
        assert time - first >= burn_in or first == held[held[:, 0] == episode, 1].min()

        summed = range(time, min(time + n_step, lengths[episode]))
        assert sample.reward[row] == sum(t * 0.5 ** (t - time) for t in summed)
        terminates = summed.stop == lengths[episode] and episode % 2 == 0
        assert sample.discount[row] == (0 if terminates else 0.5 ** len(summed))
        assert sample.next_observation.observation[row, 1] == summed.stop
        assert sample.next_observation.position[place] == summed[-1] - first


@pytest.mark.parametrize("alpha", [None, 1.0])
def test_every_step_is_learned_from_equally_often(alpha):
    """With priorities, that holds once the importance weights are applied."""
    replay = filled([1, 9, 2, 5], 17, priority_alpha=alpha)
    if alpha:
        replay.update_priorities(np.arange(17), np.linspace(1, 4, 17))
    sample = replay.sample_for_memory(40_000, 4, 2, 0.9, seed=[3, 4]).transitions()
    _, step = np.unique(sample.observation.observation, axis=0, return_inverse=True)
    shares = np.bincount(step.ravel(), sample.weight) / np.sum(sample.weight)
    np.testing.assert_allclose(shares, np.full(17, 1 / 17), rtol=0.07)
