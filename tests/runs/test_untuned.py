"""The defaults of a run that has no preset, and the diagnosis at its end."""

import functools
import types

import gymnasium
import keras
import numpy as np
import pytest

import tfrl
from tests.agents.probes import CHOICE, CONTROL, batch_of, eager_agent
from tfrl.runs.planning import new_plan
from tfrl.runs.request import Request
from tfrl.training.criterion import Criterion
from tfrl.training.diagnosis import Diagnosis
from tfrl.training.episodes import Episodes

WATCHED = ("normalize_observations", "normalize_rewards", "temperature", "train_every")
WATCHED += ("gradient_steps",)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (True, True, 0.02, 20, 20)),
        ({"train_every": 4}, (True, True, 0.02, 4, 4)),
        ({"gradient_steps": 4}, (True, True, 0.02, 20, 4)),
        ({"temperature": 0.2}, (True, True, 0.2, 20, 20)),
        ({"normalize_rewards": False}, (True, False, 1, 20, 20)),
        ({"torso": keras.layers.Identity}, (True, True, 0.02, 20, 20)),
    ],
)
def test_defaults_follow_from_what_was_given(given, expected):
    config = tfrl.SAC(CONTROL, hidden=(), **given).config
    assert tuple(getattr(config, name) for name in WATCHED) == expected


@pytest.mark.parametrize(
    ("given", "schedule"),
    [
        ({"algo": "crossq"}, "linear"),
        ({"algo": "crossq", "learning_rate": 1e-4}, "linear"),
        ({"algo": "td3"}, "constant"),
    ],
)
def test_the_rate_falls_where_the_last_policy_would_swing(given, schedule):
    request = Request.of(env="Pendulum-v1", preset="none", **given)
    assert (
        new_plan(request, is_stored=False).settings.sized("large").learning_rate_schedule
        == schedule
    )


def rescaled(factor):
    env = gymnasium.make("Pendulum-v1", max_episode_steps=20)
    space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))
    env = gymnasium.wrappers.TransformObservation(env, lambda x: factor * (x + 5), space)
    return gymnasium.wrappers.TransformReward(env, lambda reward: reward * factor**2)


def test_sac_learns_the_same_policy_in_other_units():
    steps = []
    for factor in (1, 1024):
        settings = {"steps": 160, "learning_starts": 100, "hidden": (8,), "progress": False}
        model = tfrl.train("sac", functools.partial(rescaled, factor), **settings).agent.model
        step = model.step(factor * (np.eye(3) + 5), deterministic=True)
        steps.append([step.action[:, 0], step.value / factor**2])
    np.testing.assert_allclose(*steps, rtol=1e-3)


def test_a_rare_reward_is_not_blown_up():
    agent = eager_agent("dqn", normalize_rewards=True, max_scaled_return=5, gamma=0.0)
    agent.train_on_batch(batch_of([0] * 899 + [2]))
    assert agent.model.value_scale.numpy() == pytest.approx(2 / 5)


def findings(returns=(10, 10), scores=(), schedule="constant", deviation=1.0, **series):
    episodes = Episodes()
    for number, value in enumerate(returns):
        episodes.append((number, value, 200, 0.0))
    agent = eager_agent("ppo", CHOICE, learning_rate_schedule=schedule, normalize_rewards=True)
    agent.model.value_scale.assign(deviation)
    agent.steps = 20_000
    trainer = types.SimpleNamespace(
        agent=agent, env=None, episodes=episodes, interrupted=False, criterion=Criterion()
    )
    trainer.evaluation_means = [{"mean_return": score} for score in scores]
    trainer.last_score, trainer.best_score = (scores or [0])[-1], max(scores, default=0)
    trainer.best_step, diagnosis = 1, Diagnosis()
    for row in range(20):
        values = {name: np.broadcast_to(own, 20)[row] for name, own in series.items()}
        diagnosis.on_log(trainer, "metrics", {"step": 1000 * (row + 1), **values})
    diagnosis.on_train_finished(trainer)
    return diagnosis.findings


@pytest.mark.parametrize(
    ("sick", "healthy", "remedy"),
    [
        ({"explained_variance": 0.01}, {"explained_variance": [0.5] + [0] * 19}, "a lower gamma"),
        (
            {"entropy_loss": [-0.7] + [-0.001] * 19},
            {"entropy_loss": [-0.7] * 10 + [-0.001] * 10},
            "entropy_coef",
        ),
        ({"q_value": 100.0}, {"q_value": 12.0}, "lower learning_rate"),
        ({"q_value": 100.0}, {"q_value": 100.0, "deviation": 50.0}, "layer_norm=true"),
        (
            {"scores": [100, 110, 120, 115, 20]},
            {"scores": [100, 20, 120, 30, 110, 25]},
            "learning_rate_schedule=linear",
        ),
    ],
)
def test_a_diagnosis_is_given_only_for_a_problem(sick, healthy, remedy):
    (finding,) = findings(**sick)
    assert remedy in finding
    assert findings(**healthy) == []


def test_a_schedule_that_is_in_use_is_not_advised():
    (finding,) = findings(scores=[100, 110, 120, 115, 20], schedule="linear")
    assert finding.endswith("try a lower learning_rate.")
