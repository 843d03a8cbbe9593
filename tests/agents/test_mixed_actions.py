"""Actions of several parts in SAC, CrossQ and DQN, against plain loops."""

import itertools

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as gym

import tfrl
from tests.agents.control_envs import EVERY_KIND, LEVELS, SWITCH_AND_DIAL
from tests.agents.probes import eager_agent
from tests.agents.test_equations import OBSERVED, SEED, dense, shaken, transitions


def softmax(logits, allowed):
    weights = np.exp(np.float64(logits)) * allowed
    return weights / weights.sum()


def masks_for(spaces, rng, rows):
    masks = rng.random((rows, spaces.mask_size)) < 0.6
    masks[:, np.cumsum(spaces.mask_counts) - 1] = True
    return masks


def columns_of(spaces):
    return np.split(np.arange(spaces.mask_size), np.cumsum(spaces.mask_counts)[:-1])


def test_a_mixed_log_probability_is_the_sum_over_its_parts():
    rng, spaces = np.random.default_rng(0), tfrl.Spaces(OBSERVED, EVERY_KIND, masked=True)
    model = shaken(eager_agent("sac", spaces), rng).model
    model.log_std.bias.assign_sub(np.full(model.action_size, 1.5))  # So that no tanh saturates.
    observation, masks = np.float32(rng.normal(0, 0.5, (20, 3))), masks_for(spaces, rng, 20)
    (switches, pushes, levels, dial), _, log_prob, _ = model.step(observation, action_mask=masks)
    outputs, log_std = dense(model.mean, observation), dense(model.log_std, observation)

    for row in range(20):
        expected = 0
        for index, action in enumerate(np.float64([*pushes[row] / 2, *(dial[row] - 15) / 5])):
            z = (np.arctanh(action) - outputs[row, index]) / np.exp(log_std[row, index])
            expected += -(z**2) / 2 - log_std[row, index] - np.log(2 * np.pi) / 2
            expected -= np.log(1 - action**2)
        chosen = [*switches[row], *levels[row] - LEVELS.start]
        for value, own in zip(chosen, columns_of(spaces), strict=True):
            assert masks[row, own[value]]
            expected += np.log(softmax(outputs[row, 3 + own], masks[row, own])[value])
        assert log_prob[row] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("counts", [[3, 2], [4, 3, 4]])
def test_the_policy_follows_the_gradient_of_the_expected_q(counts):
    """The second has more values than the critics are asked about for one observation."""
    rng = np.random.default_rng(1)
    spaces = tfrl.Spaces(OBSERVED, gym.MultiDiscrete(counts), masked=True)
    agent = shaken(eager_agent("sac", spaces, hidden=(6,)), rng)
    model, rows, (mask,) = agent.model, 22_000, masks_for(spaces, rng, 1)
    observation = np.tile(np.float32([[0.3, -0.2, 0.1]]), (rows, 1))
    with tf.GradientTape() as tape:
        noise = np.float32(rng.normal(size=(rows, sum(counts))))
        sampled = agent.sample_action(observation, noise, np.tile(mask, (rows, 1)))
        q = agent.policy_value(observation, sampled.action)
        objective = tf.reduce_mean(agent.choice_objective(observation, sampled, q))
    gradient = tape.gradient(objective, model.mean.bias)

    logits, parts = model.mean_and_log_std(observation[:1])[0].numpy()[0], columns_of(spaces)
    chances = np.concatenate([softmax(logits[own], mask[own]) for own in parts])
    expected = np.zeros(sum(counts))
    for action in itertools.product(*map(range, counts)):
        taken = [own[value] for own, value in zip(parts, action, strict=True)]
        value = agent.policy_value(observation[:1], model.encode_action(np.int32([action])))
        score = np.isin(np.arange(sum(counts)), taken) - chances
        expected += chances[taken].prod() * float(value[0]) * score
    np.testing.assert_allclose(gradient, expected, atol=0.04 * np.abs(expected).max())


def test_branches_find_the_best_of_all_combinations():
    rng, spaces = np.random.default_rng(2), tfrl.Spaces(OBSERVED, LEVELS, masked=True)
    agent = shaken(eager_agent("dqn", spaces, double=False, final_epsilon=0.3), rng)
    model, masks = agent.model, masks_for(spaces, rng, 6)
    sample = transitions(rng, np.int32(rng.integers(0, [3, 2], (6, 2))), (None, masks))
    now, after = (dense(model.q_head, x) for x in (sample.observation, sample.next_observation))
    greedy = model.step(sample.next_observation, action_mask=masks, deterministic=True)
    drawn = model.step(sample.next_observation, action_mask=masks)
    chances = model.predict_probabilities(sample.next_observation, action_mask=masks)
    _, errors = agent.learn(sample, agent.schedules(0, 1), SEED)

    for row, (first, second) in enumerate(sample.action):
        allowed = [(a, b) for a in range(3) for b in range(2) if masks[row, [a, 3 + b]].all()]
        best, value = max(
            (((a, b), after[row, [a, 3 + b]].mean()) for a, b in allowed), key=lambda x: x[1]
        )
        assert tuple(greedy.action[row] - LEVELS.start) == best
        error = sample.reward[row] + sample.discount[row] * value
        error -= now[row, [first, 3 + second]].mean()
        assert float(errors[row]) == pytest.approx(abs(error), abs=1e-5)

        taken = drawn.action[row] - LEVELS.start
        each = [0.3 / masks[row, own].sum() for own in columns_of(spaces)] + 0.7 * (taken == best)
        assert np.exp(drawn.log_prob[row]) == pytest.approx(each.prod(), rel=1e-5)
        np.testing.assert_allclose(chances[row, taken + np.array([0, 3])], each, rtol=1e-5)


class Pump(gymnasium.Env):
    """It pays to switch on where the observation is positive, and then to run at a speed of 17."""

    observation_space, action_space = gym.Box(-1, 1, (1,)), SWITCH_AND_DIAL

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.need = np.float32([self.np_random.choice([-1, 1])])
        return self.need, {}

    def step(self, action):
        reward = action["on"] * (self.need[0] - abs(action["speed"][0] - 17) / 5)
        return self.need, reward, True, False, {}


def test_sac_learns_a_switch_and_its_dial():
    settings = {"hidden": (32,), "batch_size": 64, "learning_starts": 300, "learning_rate": 5e-3}
    model = tfrl.train(
        "sac", Pump, steps=1500, eval_every=0, progress=False, **settings
    ).agent.model
    action, _ = model.action_value([[-1], [1]], deterministic=True)
    assert action["on"].tolist() == [0, 1]
    assert action["speed"][1, 0] == pytest.approx(17, abs=0.6)
