"""What an agent learns does not depend on the unit or the offset of any feature."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces as gym

import tfrl
from tfrl.logs.preprocessing import fit_preprocessing, preprocess
from tfrl.logs.schema import Feature
from tfrl.models import preprocessing
from tfrl.models.discriminator import Discriminator, StepEncoder
from tfrl.models.encoder import ObservationEncoder


def plain(size, actions=2):
    return tfrl.Spaces(gym.Box(-np.inf, np.inf, (size,)), gym.Discrete(actions))


def features(rng, rows):
    """A number, a constant, a rare flag, and a goal that is constant for the first half."""
    late = np.where(np.arange(rows) < rows // 2, 3, rng.normal(size=rows))
    return np.stack([rng.normal(size=rows), np.full(rows, 21), rng.random(rows) < 0.05, late], 1)


def in_other_units(rng, values):
    """Each column times 1e-12 to 1e12, after a shift that float32 can still resolve."""
    columns = values.shape[1]
    return (values + rng.uniform(-100, 100, columns)) * 10.0 ** rng.uniform(-12, 12, columns)


def running_inputs(values):
    """What the network gets for each batch, before that batch moves the statistics."""
    encoder, inputs = ObservationEncoder(plain(4)), []
    encoder.await_statistics()
    for batch in np.split(np.float32(values), 10):
        inputs.append(encoder(batch))
        encoder.update(batch, np.ones(len(batch), np.float32))
    return np.concatenate(inputs)


def fitted_inputs(values):
    encoder = ObservationEncoder(plain(4))
    encoder.fit({"observation": np.float32(values[:100])})
    return encoder(np.float32(values))


def logged_inputs(values):
    columns = [Feature(str(index)) for index in range(values.shape[1])]
    statistics = fit_preprocessing(np.float32(values[:100]), columns)
    inputs = preprocessing.preprocess(statistics, np.float32(values))
    np.testing.assert_allclose(inputs, preprocess(statistics, np.float32(values)), atol=1e-5)
    return inputs


def discriminator_inputs(values):
    discriminator = Discriminator(4, (), seed=0)
    discriminator.standardize_by(np.float32(values[:100]))
    return discriminator.inputs(np.float32(values[100:]))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    "inputs", [running_inputs, fitted_inputs, logged_inputs, discriminator_inputs]
)
def test_a_networks_inputs_are_the_same_in_any_unit(inputs, seed):
    rng = np.random.default_rng(seed)
    values = features(rng, 200)
    expected = inputs(values)
    assert np.std(expected[-20:, 0]) > 0.3
    np.testing.assert_allclose(inputs(in_other_units(rng, values)), expected, atol=5e-3)


def test_the_first_batch_replaces_the_guess_from_first_observations():
    encoder, first = ObservationEncoder(plain(2)), np.float32([[999, 21], [1001, 21]])
    encoder.await_statistics()
    encoder.guess_statistics({"observation": first})
    np.testing.assert_allclose(encoder(first), [[-0.1, 0], [0.1, 0]], atol=1e-6)
    encoder.update(batch := np.float32([[0, 21], [4, 21]]), np.ones(2, np.float32))
    encoder.guess_statistics({"observation": first})
    np.testing.assert_allclose(encoder(batch), [[-1, 0], [1, 0]], atol=1e-6)


def test_a_feature_is_ignored_until_it_varies():
    encoder, ones = ObservationEncoder(plain(2)), np.ones(3, np.float32)
    for _ in range(3):
        encoder.update(np.float32([[-1, 21.1], [0, 21.1], [1, 21.1]]), ones)
    np.testing.assert_allclose(encoder(np.float32([[0, 21.11], [0, -1e9]])), 0, atol=1e-9)
    encoder.update(np.float32([[-1, 22], [0, 22], [1, 22]]), ones)
    seen = np.array([21.1] * 9 + [22] * 3)
    expected = (22 - seen.mean()) / seen.std()
    np.testing.assert_allclose(encoder(np.float32([[0, 22]])), [[0, expected]], atol=1e-4)


def test_if_nothing_varies_the_inputs_are_one():
    values = np.tile([0, 21, 1e-9, 1e9], (100, 1))
    for inputs in (running_inputs, fitted_inputs, logged_inputs):
        np.testing.assert_allclose(inputs(values), np.ones((100, 4)), atol=1e-9)


def test_the_statistics_of_an_earlier_release_keep_their_meaning():
    encoder = ObservationEncoder(plain(3))
    mean, variance = np.float32([5, 21, 0]), np.float32([4, 0, 1e-8])
    encoder.normalizers["observation"].set_weights([mean, variance, np.float32(100)])
    values = np.float32([[7, 21.0005, 1e-4], [-100, 21.01, 0]])
    expected = np.clip((values - mean) / np.sqrt(variance + 1e-8), -10, 10)
    np.testing.assert_allclose(encoder(values), expected, rtol=1e-6)
    encoder.update(mean[None], np.ones(1, np.float32))
    np.testing.assert_allclose(encoder(values), expected, rtol=0.01)
    assert encoder.normalizers["observation"].samples_seen == 101


class OneStep(gymnasium.Env):
    """`draw(rng)` gives an observation, and what each action pays for it."""

    def __init__(self, draw, dtype=np.float32):
        observation, pays = draw(np.random.default_rng(0))
        self.observation_space = gym.Box(-np.inf, np.inf, np.shape(observation), dtype)
        self.action_space, self.draw = gym.Discrete(len(pays)), draw

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        observation, self.pays = self.draw(self.np_random)
        self.observation = np.asarray(observation, self.observation_space.dtype)
        return self.observation, {}

    def step(self, action):
        return self.observation, float(self.pays[action]), True, False, {}


def trained_dqn(draw, steps, **options):
    env = tfrl.make_env(lambda: OneStep(draw, **options), num_envs=8)
    settings = {"learning_starts": 200, "learning_rate": 3e-3, "train_every": 8, "hidden": (32, 32)}
    agent = tfrl.DQN(env.spaces, normalize_observations=True, **settings)
    tfrl.Trainer(agent, env).train(steps=steps)
    return agent.model


def test_dqn_is_unmoved_by_a_sensor_that_was_constant():
    def draw(rng):
        x = rng.normal()
        return [x, 21.0], [x < 0, x > 0]

    model, x = trained_dqn(draw, 2000), np.linspace(-2, 2, 100)
    before, after = (
        model.action_value(np.stack([x, np.full(100, sensor)], 1), deterministic=True)
        for sensor in (21.0, 21.01)
    )
    assert np.mean(before[0] == (x > 0)) > 0.9
    np.testing.assert_array_equal(before, after)


def test_dqn_learns_a_bandit_whose_observation_never_changes():
    model = trained_dqn(lambda rng: ([1.0], [0, 2, 1]), 2000)
    np.testing.assert_allclose(model.predict_q(np.ones((1, 1))), [[0, 2, 1]], atol=0.1)


def test_nstep_q_learns_that_bandit_with_its_defaults():
    run = tfrl.train(
        "nstep_q", lambda: OneStep(lambda rng: ([1.0], [0, 2, 1])), steps=8000, progress=False
    )
    np.testing.assert_allclose(run.agent.model.predict_q(np.ones(1)), [0, 2, 1], atol=0.5)


@pytest.mark.parametrize("format", ["saved_model", "litert", "onnx"])
@pytest.mark.parametrize("unit", [0, 1e-9])
def test_exports_ignore_constants_and_resolve_tiny_features(format, unit, tmp_path):
    box, rng = gym.Box(-np.inf, np.inf, (2,)), np.random.default_rng(0)
    model = tfrl.DQN(tfrl.Spaces(gym.Dict(a=box, b=box), gym.Discrete(2)), hidden=(8,)).model
    seen = {"a": unit * rng.normal(size=(5, 2)), "b": np.full((5, 2), 21.0)}
    model.encoder.fit({f"observation_{key}": part for key, part in seen.items()})
    policy = tfrl.Policy.load(tfrl.export(model, tmp_path / "policy", format=format))
    _, values = policy.action_value(seen | {"b": rng.normal(size=(5, 2))}, deterministic=True)
    np.testing.assert_allclose(values, model.action_value(seen, deterministic=True)[1], atol=1e-5)
    assert (np.ptp(values) > 1e-3) == bool(unit)


def offers(unit, offset, dtype=np.float32):
    """A model that has seen three candidates and an empty slot, and those candidates."""
    observation = gym.Dict(state=gym.Box(0, 1), candidates=gym.Box(-np.inf, np.inf, (4, 2), dtype))
    spaces = tfrl.Spaces(observation, gym.Discrete(4), masked=True)
    model = tfrl.ParametricDQN(spaces, hidden=(8,)).model
    candidates = np.random.default_rng(0).normal(size=(10, 3, 2)) * unit + offset
    model.encoder.fit({"observation_candidates": np.pad(candidates, [(0, 0), (0, 1), (0, 0)])})
    return model, candidates


def test_candidates_are_scored_alike_in_any_unit_and_slot():
    def value(model, candidates):
        return model.step(np.zeros((10, 1)), candidates=candidates, deterministic=True).value

    expected = value(*offers(1, 0))
    for units in ((1e-6, 3e-6), (1e9, 0), (1, 1.8e9, np.float64)):
        model, candidates = offers(*units)
        np.testing.assert_allclose(value(model, candidates[:, ::-1]), expected, atol=1e-4)
    policy = tfrl.Policy.from_agent(model)
    np.testing.assert_allclose(value(policy, candidates), expected, atol=1e-4)


def test_the_candidates_of_an_earlier_release_stay_as_they_are():
    model, candidates = offers(5, 3)
    normalizer = model.encoder.normalizers["observation_candidates"]
    normalizer.count.assign(100)
    normalizer.update(np.ones((2, 4, 2), np.float32), np.ones(2, np.float32))
    np.testing.assert_array_equal(normalizer(np.float32(candidates)), np.float32(candidates))


@pytest.mark.parametrize("algorithm", [tfrl.PPO, tfrl.DQN])
def test_training_gives_the_same_weights_in_any_unit(algorithm):
    def weights(unit, offset):
        def draw(rng):
            x = np.array([rng.normal(), 21, rng.random() < 0.1])
            return x * unit + offset, [x[0], x[2]]

        env = tfrl.make_env(lambda: OneStep(draw, np.float64), num_envs=8)
        few = (
            {"rollout_length": 2, "epochs": 1} if algorithm is tfrl.PPO else {"learning_starts": 8}
        )
        agent = algorithm(
            env.spaces, hidden=(4,), normalize_observations=True, run_eagerly=True, **few
        )
        tfrl.Trainer(agent, env).train(updates=3)
        return np.concatenate(agent.model.trainable_weights, axis=None)

    expected = weights(1, 0)
    np.testing.assert_allclose(weights([1e-6, 1e9, 1], [0, 0, 1.8e9]), expected, atol=1e-5)


def test_the_discriminator_tells_unix_times_apart():
    spaces = tfrl.Spaces(gym.Box(0, np.inf, (1,), np.float64), gym.Discrete(2))
    times = 1.8e9 + np.arange(3.0)[:, None]
    rows = StepEncoder(spaces, state_only=True)(times, None, times + 2, np.zeros(3, bool))
    np.testing.assert_allclose(rows, [[0, 2, 0], [1, 2, 0], [2, 2, 0]], atol=1e-4)
