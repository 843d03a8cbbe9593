"""Each algorithm learns the right values and actions where these are known."""

import functools

import numpy as np
import pytest

import tfrl
from tests.agents.cases import ONLINE, fitting, needs_box_actions
from tests.toy_envs import Bars, Maze, Rooms
from tfrl.configs.registry import ALGORITHMS

QUICK = {
    "gamma": 0.9,
    "normalize_observations": False,
    "num_envs": 8,
    "hidden": (32,),
    "optimizer": "adam",
    "learning_rate": 0.02,
    "learning_rate_schedule": "linear",
    "rollout_length": 8,
    "epochs": 2,
    "batch_size": 64,
    "buffer_size": 10_000,
    "learning_starts": 256,
    "train_every": 64,
    "gradient_steps": 8,
    "target_update_every": 64,
}
IN_ROOMS = {name: (name, False, {}) for name in ONLINE if name != "bandit"} | {
    # A lone critic overestimates until it fits closely, and ReLUs put its peak on a kink.
    # At the others' learning rate, the policy's tanh can saturate before the critic has a peak.
    "ddpg": (
        "ddpg",
        True,
        {"gradient_steps": 48, "hidden": (32, 32), "activation": "silu", "learning_rate": 0.003},
    ),
    # The tolerances are for values of this size.
    "td3": ("td3", True, {"normalize_rewards": False}),
    # A small batch's statistics differ from the running ones, by which the values are then read.
    # They also add noise, which takes more steps to average out.
    "crossq": ("crossq", True, {"batch_size": 512, "gradient_steps": 24}),
    "parametric_dqn": ("parametric_dqn", False, {"tau": 0.2}),
    "a2c-gae": ("a2c", False, {"advantage": "gae", "normalize_rewards": True}),
    "ppo-box": ("ppo", True, {"normalize_rewards": True}),
    # An expectile near 1 stands for the best action.
    "iql": ("iql", False, {"tau": 0.2, "expectile": 0.95}),
    "sac-box": ("sac", True, {}),
    "trpo-box": ("trpo", True, {}),
}


def trained(algorithm, env, steps, **settings):
    settings = fitting(algorithm, QUICK) | settings
    return tfrl.train(algorithm, env, steps=steps, progress=False, **settings).agent


@pytest.mark.parametrize("name", IN_ROOMS)
def test_time_limits_bootstrap_endings_do_not_and_the_best_action_wins(name):
    algorithm, continuous, settings = IN_ROOMS[name]
    if needs_box_actions(algorithm) or algorithm == "sac":
        # Without an entropy bonus worth speaking of, SAC's values are the plain ones.
        tuning = {"tau": 0.2, "noise_std": 0.3, "temperature": 0.001, "tune_temperature": False}
        continuous |= needs_box_actions(algorithm)
        settings = fitting(algorithm, tuning | {"learning_rate": 0.01}) | settings
    env = Rooms(continuous)
    agent = trained(algorithm, functools.partial(Rooms, continuous), 16_000, **settings)
    action, value = agent.model.action_value(Rooms.STATES, deterministic=True)
    assert value[Rooms.ENDLESS] == pytest.approx(10, abs=0.2)
    assert value[Rooms.CORRIDOR] == pytest.approx(4.095, abs=0.1)
    for state, best in env.best.items():
        assert action[state] == pytest.approx(best, abs=0.5)
        assert value[state] == pytest.approx(1, abs=0.15)


def test_sac_tunes_its_temperature_to_the_target_entropy_and_values_the_entropy():
    class Last(tfrl.Callback):
        def on_update(self, trainer, metrics):
            self.metrics = metrics

    last, env = Last(), functools.partial(Rooms, True)
    settings = {"tau": 0.2, "learning_rate": 0.01, "temperature": 0.2, "target_entropy": 0.2}
    settings["normalize_rewards"] = False
    agent = trained("sac", env, 16_000, callbacks=[last], **settings)
    assert last.metrics["entropy"] == pytest.approx(0.2, abs=0.06)
    # Where actions do not matter the policy is nearly uniform on [-1, 1], with entropy log 2.
    bonus = last.metrics["temperature"] * np.log(2)
    _, value = agent.model.action_value(Rooms.STATES[Rooms.ENDLESS])
    assert 0.9 * bonus / (1 - 0.9) > 2 * 0.2, "the tolerance would hide the bonus"
    assert value == pytest.approx((1 + 0.9 * bonus) / (1 - 0.9), abs=0.2)


def maze_q(algorithm, **settings):
    """The Q-values `[state, action]` that a linear agent learns."""
    envs = tfrl.make_env(Maze, num_envs=8)
    settings = fitting(algorithm, QUICK) | {"hidden": (), "learning_rate": 0.03} | settings
    settings["normalize_rewards"] = False
    agent = ALGORITHMS[algorithm].agent_class()(envs.spaces, **settings)
    # Masked actions look best, so a maximum that forgets the mask goes wrong.
    kernel = agent.model.q_head.kernel
    lure = np.where(Maze.ALLOWED[..., None], kernel.numpy().reshape(5, 3, -1), 3)
    kernel.assign(lure.reshape(kernel.shape))
    tfrl.Trainer(agent, envs).train(steps=20_000)
    return np.where(Maze.ALLOWED, agent.model.q_values(np.eye(5, dtype=np.float32)), -np.inf)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("dqn", {"n_step": 1, "double": False, "loss": "mse", "td_error_clip": 0.5}),
        ("dqn", {"n_step": 1, "dueling": True, "prioritized": True, "tau": 0.1}),
        ("dqn", {"n_step": 1, "quantiles": 5}),
        ("nstep_q", {"target_horizon": "one_step", "rollout_length": 4}),
        ("pqn", {"gae_lambda": 0.0}),
    ],
    ids=["dqn-plain", "dqn-dueling-prioritized-soft", "dqn-quantiles", "nstep_q-one_step", "pqn"],
)
def test_one_step_targets_reach_value_iteration_under_a_random_policy(algorithm, settings):
    q = maze_q(algorithm, final_epsilon=1.0, **settings)
    np.testing.assert_allclose(q, Maze.optimal_q(0.9), atol=0.02)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [("dqn", {"n_step": 3, "buffer_size": 2000}), ("nstep_q", {"rollout_length": 4})],
    ids=["dqn", "nstep_q"],
)
def test_n_step_targets_reach_value_iteration_once_the_policy_is_greedy(algorithm, settings):
    q = maze_q(algorithm, final_epsilon=0.0, epsilon_fraction=0.6, **settings)
    optimal = Maze.optimal_q(0.9)
    np.testing.assert_array_equal(q.argmax(1), optimal.argmax(1))
    np.testing.assert_allclose(q.max(1), optimal.max(1), atol=0.02)


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
def test_a_cnn_learns_from_pixels(algorithm):
    agent = trained(algorithm, Bars, 3000, hidden=(16,), learning_rate=0.005)
    assert any(weight.shape[:2] == (3, 3) for weight in agent.model.trainable_variables)
    assert tfrl.evaluate(agent, Bars, episodes=100).mean >= 0.97
