import gymnasium
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.envs.graph_toys import Counter
from tfrl.envs.graph.base import STOCK, find_graph_env

SEED = tf.constant([5, 0], tf.int64)
STATE_BOUNDS = {
    "CartPole-v1": ([-2.5, -3, -0.22, -3], [2.5, 3, 0.22, 3]),
    "Pendulum-v1": ([-12, -8], [12, 8]),
    "Acrobot-v1": ([-3.14, -3.14, -8, -14], [3.14, 3.14, 8, 14]),
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "MountainCarContinuous-v0": ([-1.2, -0.07], [0.6, 0.07]),
}


@pytest.mark.parametrize("env_id", STOCK)
def test_steps_match_gymnasium(env_id):
    ours, theirs = find_graph_env(env_id, {}), gymnasium.make(env_id).unwrapped
    low, high = STATE_BOUNDS[env_id]
    states = np.random.default_rng(0).uniform(low, high, (1000, len(low))).astype(np.float32)
    theirs.action_space.seed(0)
    actions, expected = [theirs.action_space.sample() for _ in states], []
    for state, action in zip(states, actions, strict=True):
        theirs.reset(seed=0)
        theirs.state = state.astype(float)
        expected.append(theirs.step(action)[:3])
    observation, reward, terminated = map(np.array, zip(*expected, strict=True))

    typed = np.array(actions, np.int32 if np.ndim(actions[0]) == 0 else np.float32)
    state, our_reward, our_end = ours.step(tf.constant(states), tf.constant(typed), SEED)
    tolerance = 2e-3 if env_id == "Acrobot-v1" else 1e-5
    np.testing.assert_allclose(ours.observe(state), observation, atol=tolerance)
    np.testing.assert_allclose(our_reward, reward, atol=1e-4)
    np.testing.assert_array_equal(our_end, terminated)
    assert terminated.any() != (env_id == "Pendulum-v1")


@pytest.mark.parametrize("env_id", STOCK)
def test_resets_are_distributed_as_in_gymnasium(env_id):
    ours, theirs = find_graph_env(env_id, {}), gymnasium.make(env_id)
    theirs.reset(seed=0)
    expected = np.array([theirs.reset()[0] for _ in range(4000)])
    drawn = ours.observe(ours.reset(4000, SEED)).numpy()
    for column, other in zip(np.sort(drawn, 0).T, np.sort(expected, 0).T, strict=True):
        ranks = [np.searchsorted(sample, other, "right") for sample in (column, other)]
        # The Kolmogorov-Smirnov bound at the level 0.001.
        assert np.abs(ranks[0] - ranks[1]).max() / 4000 < 1.95 * (2 / 4000) ** 0.5
    if env_id == "CartPole-v1":
        assert np.abs(np.corrcoef(drawn.T) - np.eye(4)).max() < 0.06


@pytest.mark.parametrize("env_id", STOCK)
def test_time_limits_and_spaces_are_gymnasiums(env_id):
    theirs, envs = gymnasium.make(env_id), tfrl.make_env(env_id, env_backend="graph")
    assert envs.spaces.observation == theirs.observation_space
    assert envs.spaces.action == theirs.action_space
    idle = tf.constant(np.zeros((1, *theirs.action_space.shape)))
    action = [tf.cast(idle, envs.spaces.action_layout.leaves[0].dtype)]
    position = envs.position._replace(elapsed=tf.constant([theirs.spec.max_episode_steps - 2]))
    for expected in (False, True, False):
        position, result = envs.advance(position, action, envs.position.state, SEED)
        assert result.truncated.numpy().tolist() == [expected]


def test_a_step_at_a_time_keeps_the_last_observation_apart_from_the_reset():
    envs, seen = tfrl.make_env(Counter, num_envs=2, seed=4), []
    alone = tfrl.make_env(Counter, seed=5)
    assert envs.arrays.observation[2][1] == alone.arrays.observation[2][0]
    for _ in range(4):
        envs.step([np.array([-1, 1])])
        arrays = envs.arrays
        counts = arrays.next_observation[1][0, 0], arrays.observation[1][0, 0]
        seen.append((*counts, arrays.truncated[0], arrays.mask[0].argmin()))
        assert arrays.reward.tolist() == [-1, 1] and not arrays.terminated.any()
    assert seen == [(1, 1, False, 1), (2, 2, False, 2), (3, 0, True, 0), (1, 1, False, 1)]


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("LunarLander-v3", {}, "no in-graph version"),
        ("CartPole-v1", {"wrappers": ["TimeLimit"]}, "cannot wrap"),
        ("CartPole-v1", {"env_kwargs": {"g": 3}}, "env_kwargs do not fit"),
        (lambda: gymnasium.make("CartPole-v1"), {}, "needs a tfrl.GraphEnv"),
        (tfrl.GraphEnv, {}, "observation_space"),
        (Counter, {"env_backend": "async"}, "runs in the graph"),
    ],
)
def test_refusals(env, options, message):
    with pytest.raises(tfrl.UsageError, match=message):
        tfrl.make_env(env, **{"env_backend": "graph"} | options)


def test_an_episode_depends_on_its_own_seed_however_many_start():
    few, many = (
        tfrl.make_env("CartPole-v1", num_envs=count, seed=seed, env_backend="graph")
        for count, seed in ((3, 200), (300, 0))
    )
    np.testing.assert_array_equal(few.arrays.observation[0], many.arrays.observation[0][200:203])
    assert len(np.unique(many.arrays.observation[0], axis=0)) == 300
