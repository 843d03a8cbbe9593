"""Defaults that follow from the size of a task and the length of its run."""

import json

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Sequence

import tfrl
from tfrl.configs.algorithms import CrossQConfig, SACConfig
from tfrl.configs.sizes import task_size
from tfrl.runs.planning import new_plan
from tfrl.runs.request import Request

QUICK = {"progress": False, "eval_every": 0, "run_eagerly": True}


def box(size):
    return Box(-1, 1, (size,))


class Drift(gym.Env):
    observation_space, action_space = box(11), box(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32(self.np_random.uniform(-1, 1, 11)), {}

    def step(self, action):
        return self.reset()[0], 0.0, False, False, {}


class StopAtOnce(tfrl.Callback):
    def on_train_begin(self, trainer):
        trainer.stop()


@pytest.mark.parametrize(
    ("observation", "action", "size"),
    [
        (box(10), box(10), "small"),
        (box(11), box(1), "medium"),
        (box(1), MultiDiscrete([5, 6]), "medium"),
        (Dict(a=box(25), b=Discrete(25)), box(1), "medium"),
        (Dict(a=box(25), b=Discrete(26)), box(1), "large"),
        (Box(0, 255, (2, 2), np.uint8), Discrete(2), "large"),
    ],
)
def test_the_size_counts_the_numbers_of_the_larger_space(observation, action, size):
    assert task_size(tfrl.Spaces(observation, action)) == size


def test_a_task_with_a_set_is_large():
    spaces = tfrl.Spaces(Dict(items=Sequence(box(1))), Discrete(2), encode="items=set:2")
    assert task_size(spaces) == "large"


def test_a_given_setting_wins_and_changes_no_other():
    spaces = tfrl.Spaces(box(3), box(1))
    plain, wide = (tfrl.SAC(spaces, **given).config for given in ({}, {"hidden": (96,)}))
    assert (plain.hidden, plain.batch_size, plain.learning_starts) == ((64, 64), 128, 200)
    assert wide == plain.replace(hidden=(96,))


def test_trained_weights_take_the_gentle_settings():
    config = SACConfig.merged({}, handed_down={"hidden": (64, 64)})
    assert (config.hidden, config.learning_rate, config.n_step) == ((64, 64), 3e-4, 1)


def test_a_log_takes_the_settings_of_a_large_task():
    rows = pd.DataFrame({"x": [1.0, 2, 3], "action": [0, 1, 0], "reward": [5.0, 7, 1]})
    config = tfrl.train("dqn", data=rows, steps=1, **QUICK).agent.config
    assert (config.hidden, config.learning_rate, config.n_step) == ((256, 256), 5e-4, 1)


@pytest.mark.parametrize(("steps", "warmup"), [(6000, 1000), (60_000, 3000), (10**6, 5000)])
def test_the_warm_up_suits_the_run_however_the_agent_is_made(tmp_path, steps, warmup):
    options = QUICK | {"hidden": (2,), "callbacks": [StopAtOnce()], "run_dir": tmp_path}
    run = tfrl.train("crossq", Drift, steps=steps, **options)
    stored = json.loads((tmp_path / "run.json").read_text())["settings"]
    assert stored["learning_starts"] == warmup

    agent = tfrl.CrossQ(run.agent.spaces, hidden=(2,), run_eagerly=True)
    tfrl.Trainer(agent, tfrl.make_env(Drift), callbacks=StopAtOnce()).train(steps=steps)
    assert agent.config == run.agent.config
    assert (agent.epsilon(warmup - 1), agent.epsilon(warmup)) == (1, 0)
    assert agent.schedules(warmup - 20, warmup)["gradient_steps"] == 20

    # A longer run must not go back to random actions.
    agent.plan_schedules(10**7)
    assert agent.config.learning_starts == warmup


def test_a_given_warm_up_is_kept():
    agent = tfrl.CrossQ(tfrl.Spaces(box(11), box(1)), hidden=(2,), learning_starts=5000)
    agent.plan_schedules(6000)
    assert agent.config.learning_starts == 5000


def test_a_plan_leaves_them_open_and_the_help_shows_each():
    plan = new_plan(Request.of(algo="crossq", env="Pendulum-v1"), is_stored=False)
    assert plan.settings.hidden is None
    assert CrossQConfig.default_text("hidden") == "64,64 / 128,128 / 128,128"


def test_an_online_learner_gets_the_same_defaults(tmp_path):
    spaces, given = (Drift.observation_space, Drift.action_space), {"run_eagerly": True}
    with tfrl.Online("crossq", *spaces, run_dir=tmp_path, steps=60_000, **given) as learner:
        config = learner.agent.config
    assert (config.hidden, config.learning_starts) == ((128, 128), 3000)
