"""Differences between large float64 values, such as Unix times, reach the network."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as gym

import tfrl
from tests.models.test_units import OneStep, trained_dqn
from tests.serving.servers import serving
from tests.toy_envs import Walk
from tfrl.logs import read_log
from tfrl.ops.precision import difference

NOW = 1.798e9
# Float32 rounds all of these to one number.
TIMES = np.stack([np.full(30, NOW + 5), NOW + 5 + np.arange(30)], 1)
IS_URGENT = np.arange(30) < 15
CHOICE = gym.Discrete(2)


def deadline(rng):
    now, left = NOW + rng.uniform(0, 10), rng.integers(30)
    return [now, now + left], [left >= 15, left < 15]


def accuracy(policy):
    return np.mean(policy.action_value(TIMES, deterministic=True)[0] == IS_URGENT)


def test_a_difference_is_rounded_only_after_the_subtraction():
    rng = np.random.default_rng(0)
    centre = rng.choice([-1, 1], 500) * 10 ** rng.uniform(-15, 18, 500)
    centre[:2] = 2.0**31, 0
    values = centre * (1 + rng.normal(size=(4, 500)) * 1e-9)
    error = difference(tf.constant(values), centre) - (values - centre)
    assert np.all(np.abs(error) <= 1e-13 * np.abs(centre))


@pytest.mark.parametrize(
    ("first", "declared", "held"),
    [
        ([0.5, -80.1], np.float64, np.float32),
        ([0.5, 1e4], np.float64, np.float64),
        ([0, 1e4], np.int64, np.float32),
        ([0, NOW], np.int64, np.float64),
        ([0, NOW], np.float32, np.float32),
    ],
)
def test_only_environments_with_large_values_pay_for_float64(first, declared, held):
    envs = tfrl.make_env(OneStep(lambda rng: (first, [0, 1]), declared))
    assert envs.arrays.observation[0].dtype == held
    assert tfrl.Spaces.from_dict(envs.spaces.to_dict()).observation_layout.leaves[0].dtype == held


def test_bounds_and_values_wider_than_their_space_count_too():
    env = OneStep(lambda rng: ([0.0], [0, 1]), np.float64)
    env.observation_space = gym.Box(0, 2e9, (1,), np.float64)
    assert tfrl.make_env(env).spaces.precise == ["observation"]
    env = OneStep(deadline)
    env.reset = lambda seed=None, options=None: (TIMES[1], {})
    np.testing.assert_array_equal(tfrl.make_env(env).arrays.observation[0], TIMES[1:2])


@pytest.fixture(scope="module")
def from_environment():
    return trained_dqn(deadline, 3000, dtype=np.float64)


@pytest.fixture(scope="module")
def from_log():
    rng = np.random.default_rng(0)
    times, pays = zip(*(deadline(rng) for _ in range(400)), strict=True)
    now, due = np.transpose(times)
    columns = {"now": now, "due": due, "city": rng.choice(["a", "b"], 400), "reward": np.ones(400)}
    log = columns | {"action": np.argmax(pays, 1)}
    settings = {"updates": 300, "learning_rate": 1e-2, "hidden": (16,), "eval_every": 0}
    return tfrl.train("bc", data=log, progress=False, **settings).agent.model


def test_dqn_learns_from_an_environment_that_gives_unix_times(from_environment, tmp_path):
    assert accuracy(from_environment) > 0.85
    from_environment.save(tmp_path / "model.keras")
    assert accuracy(tfrl.load_model(tmp_path / "model.keras")) == accuracy(from_environment)


@pytest.mark.parametrize("format", ["saved_model", "litert", "onnx"])
def test_exports_keep_the_differences(from_environment, from_log, format, tmp_path):
    policy = tfrl.Policy.load(tfrl.export(from_environment, tmp_path / "a", format=format))
    values = [x.action_value(TIMES, deterministic=True)[1] for x in (policy, from_environment)]
    np.testing.assert_allclose(*values, atol=1e-4)
    policy = tfrl.Policy.load(tfrl.export(from_log, tmp_path / "b", format=format))
    rows = [{"now": now, "due": due, "city": "a"} for now, due in TIMES]
    assert np.mean(policy.action_value(rows, deterministic=True)[0] == IS_URGENT) > 0.85


@pytest.mark.parametrize("eagerly", [False, True])
def test_spaces_made_by_hand_keep_float64_and_fit_an_environment_that_does_not(eagerly, caplog):
    env = OneStep(lambda rng: ([0.5], [0, 1]), np.float64)
    spaces = tfrl.Spaces(env.observation_space, CHOICE)
    assert spaces.precise == ["observation"]
    agent = tfrl.A2C(spaces, hidden=(4,), run_eagerly=eagerly, normalize_observations=True)
    tfrl.Trainer(agent, tfrl.make_env(env)).train(updates=2)
    assert agent.model.normalizers[0].mean.numpy() == 0.5
    assert not caplog.messages


def test_the_server_and_its_log_keep_the_differences(from_environment, tmp_path):
    path = tfrl.export(from_environment, tmp_path / "policy", format="onnx")
    with serving(str(path), f"--log={tmp_path / 'log'}") as server:
        values = [row["value"] for row in server.predict(*TIMES.tolist())]
    np.testing.assert_allclose(values, from_environment.action_value(TIMES)[1], atol=1e-4)
    np.testing.assert_array_equal(np.sort(read_log(tmp_path / "log").observation, 0), TIMES)


class LateWalk(Walk):
    observation_space = gym.Dict(
        dict.fromkeys(Walk.observation_space, gym.Box(-np.inf, np.inf, (1,), np.float64))
    )

    def _observe(self):
        return {key: np.float64(part) + NOW for key, part in super()._observe().items()}


def test_workers_hindsight_and_a_resumed_replay_keep_the_differences(tmp_path):
    settings = {"hindsight": True, "hidden": (4,), "num_envs": 2, "env_backend": "async"}
    settings |= {"learning_starts": 40, "batch_size": 4, "eval_every": 0, "run_eagerly": True}
    tfrl.train("dqn", LateWalk, steps=20, run_dir=tmp_path, progress=False, **settings)
    agent = tfrl.train(env=LateWalk, steps=40, run_dir=tmp_path, resume=True, progress=False).agent
    goals = agent.replay.sample(200).observation["desired_goal"] - NOW
    assert {-1, 1} & set(np.ravel(goals)) and np.abs(goals).max() <= 5
    assert 1 < agent.model.encoder.normalizers["observation_desired_goal"].variance.numpy() < 9


def test_a_prefill_keeps_its_differences_and_counts_in_the_statistics():
    columns = {
        "now": TIMES[:, 0],
        "due": TIMES[:, 1],
        "action": IS_URGENT * 1,
        "reward": np.ones(30),
    }
    env = OneStep(lambda rng: (TIMES[0], [0, 1]), np.float64)
    few = {"steps": 4, "num_envs": 1, "batch_size": 8, "hidden": (4,), "eval_every": 0}
    agent = tfrl.train("dqn", env, prefill=columns, run_eagerly=True, progress=False, **few).agent
    seen = np.append(TIMES[:, 1], [TIMES[0, 1]] * agent.steps)
    np.testing.assert_allclose(agent.model.normalizers[0].variance, [0, seen.var()], rtol=1e-4)
    stored = agent.source._columns["observation/observation"].numpy()
    np.testing.assert_array_equal(stored, TIMES)
