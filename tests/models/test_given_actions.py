"""Batches that a user makes from `model.step`, in the right scale and in the wrong one."""

import numpy as np
import pytest
from gymnasium import spaces as gym

import tfrl
from tfrl.errors import UsageError
from tfrl.models.given_actions import GivenActions

OBSERVED = gym.Box(-5, 5, (3,))
WATTS = gym.Box(0, 2000, (1,))
MIXED = gym.Dict(
    gear=gym.Discrete(3, start=-1),
    count=gym.Box(0, 9, (), np.int64),
    push=gym.Box(np.float32([0.1, 5]), np.float32([0.7, np.inf])),
)


def agent_for(algorithm, action, **settings):
    return algorithm(tfrl.Spaces(OBSERVED, action), hidden=(4,), run_eagerly=True, **settings)


def stepped(model, *, convert, rows=64):
    observation = np.random.default_rng(0).normal(size=(rows, 3))
    step, never = model.step(observation), np.zeros(rows, bool)
    return tfrl.Batch(
        observation=observation,
        action=tfrl.to_policy_scale(model.spaces, step.action) if convert else step.action,
        reward=observation[:, 0],
        next_observation=observation,
        terminated=never,
        truncated=never,
        valid=~never,
        log_prob=step.log_prob,
    ).map(lambda array: array[:, None])


@pytest.mark.parametrize("action", [WATTS, gym.Box(-1, 1, (3,)), MIXED])
def test_a_batch_from_step_has_no_kl_at_a_learning_rate_of_zero(action):
    agent = agent_for(tfrl.PPO, action, learning_rate=0, epochs=1)
    assert agent.train_on_batch(stepped(agent.model, convert=True))["kl"] < 1e-6


def test_clipped_actions_give_the_gradient_of_the_draws_behind_them():
    model = agent_for(tfrl.PPO, WATTS).model
    batch = GivenActions(model)(clipped := stepped(model, convert=True, rows=20_000), 0)
    np.testing.assert_allclose(batch.action.clip(-1, 1), clipped.action, atol=1e-6)
    mean = model(batch.observation[:, 0])[0].numpy()
    noise = (batch.action[:, 0] - mean).ravel()
    moments = [np.mean(noise**power) for power in (1, 2, 4)]
    np.testing.assert_allclose(moments, [0, 1, 3], rtol=0.05, atol=0.03)
    np.testing.assert_allclose(batch.log_prob[:, 0], -(noise**2 + np.log(2 * np.pi)) / 2, atol=1e-4)


@pytest.mark.parametrize(
    ("algorithm", "action"),
    [
        (tfrl.PPO, WATTS),
        (tfrl.PPO, gym.Box(0, 1, (2,))),
        (tfrl.PPO, gym.Box(-2, 2, (1,))),
        (tfrl.SAC, WATTS),
        (tfrl.DQN, gym.Discrete(3, start=-1)),
        (tfrl.A2C, MIXED),
    ],
)
def test_actions_in_the_environments_units_are_refused_also_after_right_ones(algorithm, action):
    model = agent_for(algorithm, action).model
    used = GivenActions(model)
    used(stepped(model, convert=True), 0)
    for check in (GivenActions(model), used):
        with pytest.raises(UsageError, match=r"tfrl\.to_policy_scale"):
            check(stepped(model, convert=False), 0)


def test_watts_are_refused_without_a_log_prob_and_wide_draws_are_not():
    agent = agent_for(tfrl.A2C, WATTS, log_std_init=5.0)
    batch = stepped(agent.model, convert=False)
    noise = np.random.default_rng(0).normal(size=(64, 1, 1))
    wide = batch.replace(action=np.exp(5) * np.abs(noise), log_prob=-(noise[..., 0] ** 2) / 2 - 5.9)
    assert GivenActions(agent.model)(wide, 0) is wide
    with pytest.raises(UsageError, match="action runs from 0 to 2000"):
        agent_for(tfrl.A2C, WATTS).train_on_batch(batch.replace(log_prob=np.zeros((64, 1))))
