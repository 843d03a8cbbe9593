"""An online run that also learns from a log."""

import shutil

import gymnasium
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium import spaces as gym

import tfrl

SMALL = {"hidden": (8,), "batch_size": 8, "learning_starts": 20, "progress": False, "eval_every": 0}


class Silent(gymnasium.Env):
    """Pays nothing and shows only 0, so anything else in a minibatch came from the log."""

    observation_space, action_space = gym.Box(-9, 9, (1,)), gym.Box(10, 20, (1,))

    def reset(self, *, seed=None, options=None):
        return np.float32([0]), {}

    def step(self, action):
        return np.float32([0]), 0.0, True, False, {}


@pytest.fixture
def log(tmp_path):
    """Two-step episodes: the state 1 with the action 12.5 pays 3, then 2 with 20 pays 4."""
    rows = {"x": [1, 2], "action": [12.5, 20.0], "reward": [3, 4], "terminated": [False, True]}
    table = pd.concat([pd.DataFrame(rows).assign(episode=number) for number in range(20)])
    table.to_csv(tmp_path / "log.csv", index=False)
    return tmp_path / "log.csv"


def test_a_minibatch_holds_its_share_of_logged_steps_in_the_policys_scale(log):
    settings = {"prefill": log, "prefill_share": 0.75, "gamma": 0.5, "prioritized": True}
    run = tfrl.train("td3", Silent, steps=20, **settings, **SMALL)
    batch = run.trainer.collect().map(tf.constant)
    due = run.agent.source.minibatches(batch, run.agent.schedules(20, 40))
    seen = set()
    for seed in range(4):
        drawn = due.draw(tf.constant([0, seed], tf.int64)).transitions()
        rows = np.column_stack([drawn.observation, drawn.action, drawn.reward, drawn.discount])
        assert not rows[6:, [0, 2, 3]].any()
        seen |= set(map(tuple, rows[:6].tolist()))
    assert seen == {(1, -0.5, 3, 0.5), (2, 1, 4, 0)}


def test_it_learns_values_that_only_the_log_shows():
    class Choices(Silent):
        action_space = gym.Discrete(2, start=5)

    rows = {"x": [1.0] * 40, "action": [5, 6] * 20, "reward": [1, 3] * 20, "episode": range(40)}
    settings = {"normalize_observations": False, "learning_rate": 0.02, "steps": 1000}
    settings |= {"train_every": 20, "gradient_steps": 20, "prefill": tfrl.read_log(rows)}
    model = tfrl.train("dqn", Choices, **SMALL | settings).agent.model
    np.testing.assert_allclose(model.predict_q([[0.0], [1.0]]), [[0, 0], [1, 3]], atol=0.1)


def test_it_resumes_exactly_and_only_on_the_same_log(log, tmp_path):
    class Copy(tfrl.Callback):
        def on_update(self, trainer, metrics):
            if trainer.agent.steps == 80:
                shutil.copytree(tmp_path / "whole", tmp_path / "killed")

    settings = {"steps": 120, "checkpoint_every": 60, "prefill": log, "callbacks": Copy(), **SMALL}
    whole = tfrl.train("sac", Silent, run_dir=tmp_path / "whole", **settings)
    again = {"env": Silent, "run_dir": tmp_path / "killed", "resume": True, "progress": False}
    moved = shutil.copy(log, tmp_path / "moved.csv")
    log.write_text(log.read_text().replace("12.5", "13"))
    with pytest.raises(tfrl.UsageError, match="has changed since the run began"):
        tfrl.train(**again)
    resumed = tfrl.train(**again, prefill=moved)
    np.testing.assert_equal(resumed.agent.state_dict(), whole.agent.state_dict())


@pytest.mark.parametrize(
    ("algorithm", "arguments", "message"),
    [
        ("ppo", {}, "ppo has no replay for prefill"),
        ("sac", {"env": None}, "Give env, or use data"),
        ("crossq", {"env": None}, r"Give env\.$"),
        ("sac", {"data": "other.csv"}, "takes no data"),
        ("sac", {"prefill": None, "prefill_share": 0.3}, "no effect without prefill"),
        ("sac", {"env": "Pendulum-v1"}, r"have the shape \(1,\), but the observations have \(3,\)"),
        (
            "sac",
            {"prefill": {"obs": np.ones((4, 1)), "acts": np.ones((3, 1)), "indices": []}},
            "needs actions and rewards",
        ),
    ],
)
def test_what_cannot_be_prefilled_is_refused(log, algorithm, arguments, message):
    with pytest.raises(tfrl.UsageError, match=message):
        tfrl.train(algorithm, **{"env": Silent, "prefill": log, **arguments})


def test_the_logs_returns_scale_rewards_before_the_agent_earns_any(log):
    run = tfrl.train("td3", Silent, steps=20, prefill=log, gamma=0.5, **SMALL)
    assert run.agent.model.value_scale.numpy() == pytest.approx((0.5 * 3 + 4) / 5)


def test_a_log_of_another_action_space_is_a_question(tmp_path):
    narrow = gymnasium.wrappers.RescaleAction(Silent(), np.float32(12), np.float32(13))
    paying = gymnasium.wrappers.TransformReward(narrow, lambda reward: 1.0)
    agent = tfrl.TD3(tfrl.make_env(paying).spaces, hidden=())
    tfrl.evaluate(agent, paying, episodes=2, log=tmp_path / "log.csv")
    options = {"steps": 1, "prefill": tmp_path / "log.csv", "run_eagerly": True, **SMALL}
    with pytest.raises(tfrl.UsageError, match=r"were recorded in Box\(12.0, 13.0"):
        tfrl.train("td3", Silent, **options)
    assert tfrl.train("td3", Silent, action_scale="units", **options).agent.steps >= 1
