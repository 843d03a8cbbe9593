"""The algorithms' settings, their registry and the schedules."""

import dataclasses
import json
import subprocess
import sys

import numpy as np
import pytest

from tfrl.configs import registry
from tfrl.configs.algorithms import DQNConfig, PPOConfig, SACConfig
from tfrl.configs.schedules import SCHEDULES, scheduled
from tfrl.errors import UsageError


@pytest.mark.parametrize("name", list(registry.ALGORITHMS))
def test_settings_have_help_survive_json_and_belong_to_their_agent(name):
    algorithm = registry.find_algorithm(name)
    config = algorithm.config(hidden=[3, 4])
    assert algorithm.config.from_dict(json.loads(json.dumps(config.to_dict()))) == config
    assert all(field.metadata["help"].endswith(".") for field in config.fields().values())
    assert algorithm.agent_class().config_class is algorithm.config


def test_values_take_their_declared_types():
    config = PPOConfig(hidden=8, epochs=3.0, gamma=1, num_envs=np.int64(2))
    values = [config.hidden, config.epochs, config.gamma, config.num_envs]
    assert json.dumps(values) == "[[8], 3, 1.0, 2]"


def test_configs_are_frozen_and_share_nothing():
    options = {"beta_1": 0.5}
    config = PPOConfig(optimizer_kwargs=options)
    options.clear()
    assert config.replace(epochs=2).optimizer_kwargs == {"beta_1": 0.5}
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.epochs = 2


def test_dqn_takes_the_replay_defaults_over_the_general_ones():
    config = DQNConfig().sized("large")
    assert (config.hidden, config.activation, config.max_grad_norm) == ((256, 256), "relu", 10)


@pytest.mark.parametrize(
    ("config", "values", "message"),
    [
        (PPOConfig, {"learningrate": 1}, "PPO has no setting.*Did you mean 'learning_rate'"),
        (PPOConfig, {"gamma": 1.5}, "gamma must be at most 1, got 1.5"),
        (PPOConfig, {"gamma": float("nan")}, "finite number"),
        (PPOConfig, {"gamma": None}, "finite number"),
        (PPOConfig, {"epochs": 2.5}, "whole number"),
        (PPOConfig, {"epochs": True}, "whole number"),
        (PPOConfig, {"sde": "false"}, "true or false"),
        (PPOConfig, {"hidden": (64, 0)}, "hidden must be at least 1"),
        (PPOConfig, {"clip_range": 0}, "above 0"),
        (PPOConfig, {"dropout": 1}, "below 1"),
        (PPOConfig, {"recurrent": "rnn"}, "one of lstm, gru"),
        (DQNConfig, {"buffer_size": 10}, r"buffer_size \(10\).*batch_size \(64\)"),
        (DQNConfig, {"n_step": 0}, "at least 1"),
        (SACConfig, {"target_entropy": -1, "tune_temperature": False}, "no effect"),
    ],
)
def test_wrong_settings_are_named(config, values, message):
    with pytest.raises(UsageError, match=message):
        config.from_dict(values)


def test_registry_suggests_names_and_protects_its_own(monkeypatch):
    monkeypatch.setattr(registry, "ALGORITHMS", dict(registry.ALGORITHMS))
    mine = type("Mine", (), {"config_class": PPOConfig})
    registry.register_algorithm("mine", mine)
    assert registry.find_algorithm("mine").agent_class() is mine
    with pytest.raises(UsageError, match="tfrl's own"):
        registry.register_algorithm("ppo", mine)
    with pytest.raises(UsageError, match="Did you mean 'ppo'"):
        registry.find_algorithm("PPO")
    with pytest.raises(UsageError, match="Known: a2c"):
        registry.find_algorithm("zzzz")


def test_settings_and_spaces_load_no_tensorflow():
    code = (
        "import sys, tfrl.configs.registry, tfrl.spaces.actions; print('tensorflow' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("constant", [64, 64, 64, 64, 64]),
        ("linear", [64, 43, 32.5, 1, 1]),
        ("cosine", [64, 48.25, 32.5, 1, 1]),
        ("exponential", [64, 16, 8, 1, 1]),
        ("step", [64, 16, 4, 1, 1]),
    ],
)
def test_schedules(kind, expected):
    values = [scheduled(kind, 64, 1, progress) for progress in (0, 1 / 3, 0.5, 1, 2)]
    assert values == pytest.approx(expected)


@pytest.mark.parametrize("kind", [kind for kind in SCHEDULES if kind != "constant"])
def test_schedules_fall_steadily_towards_zero_and_rise_from_it(kind):
    falling = [scheduled(kind, 1, 0, progress) for progress in np.linspace(0, 1, 30)]
    assert falling == sorted(falling, reverse=True)
    assert falling[0] == 1
    assert 0 <= falling[-1] <= 0.01
    assert scheduled(kind, 0, 0.5, 1) == pytest.approx(0.5)
