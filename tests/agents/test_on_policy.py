"""Targets, ratios and limits of the algorithms that learn from rollouts."""

import gymnasium
import keras
import numpy as np
import pytest

import tfrl
from tests.agents.probes import batch_of, eager_agent, trainable, zeroed
from tests.toy_envs import Awkward

STILL = np.zeros((1, 1), np.float32)
BY_HAND = {"optimizer": "sgd", "max_grad_norm": None, "normalize_advantages": False}
BY_HAND |= {"normalize_rewards": False}


@pytest.mark.parametrize(
    ("algorithm", "settings", "metric"),
    [
        ("a2c", {}, "advantage"),
        ("a2c", {"advantage": "gae", "gae_lambda": 1.0}, "advantage"),
        ("ppo", {"gae_lambda": 1.0, "epochs": 1}, "advantage"),
        ("trpo", {"gae_lambda": 1.0, "critic_epochs": 1, "cg_steps": 1}, "advantage"),
        ("impala", {}, "advantage"),
        ("nstep_q", {}, "td_error"),
    ],
)
def test_no_reward_reaches_an_earlier_episode(algorithm, settings, metric):
    agent = zeroed(eager_agent(algorithm, gamma=0.5, **settings))
    batch = batch_of([1, 2, 100], truncated=[0, 1, 0], terminated=[0, 0, 1])
    assert agent.train_on_batch(batch)[metric] == pytest.approx((2 + 2 + 100) / 3)


def test_the_first_ratio_is_one_with_masks_dropout_and_both_normalisations():
    def torso():
        layers = keras.layers
        return keras.Sequential(
            [layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.5), layers.ReLU()]
        )

    envs = tfrl.make_env(Awkward, num_envs=4)
    settings = {"rollout_length": 16, "epochs": 1, "learning_rate": 0.05, "entropy_coef": 0.1}
    agent = tfrl.PPO(envs.spaces, torso=torso, normalize_observations=True, **settings)
    trainer = tfrl.Trainer(agent, envs)
    for _ in range(6):
        batch = trainer.collect()
        metrics = agent.train_on_batch(batch)
        assert abs(metrics["kl"]) < 1e-7 and metrics["clip_fraction"] == 0
    assert agent.train_on_batch(batch)["kl"] > 1e-4


def test_target_kl_ends_the_epochs_before_the_step_that_passes_it():
    def after(**settings):
        agent = zeroed(eager_agent("ppo", learning_rate=0.1, clip_range=9.0, **BY_HAND, **settings))
        agent.train_on_batch(batch_of([1], terminated=[1]))
        return trainable(agent)

    # The first action's logit leads by 0.1 and 0.2 after one and two steps: KLs of 0.0012, 0.0046.
    np.testing.assert_array_equal(after(epochs=9, target_kl=0.002), after(epochs=2))
    assert (after(epochs=3, target_kl=0.004) != after(epochs=2)).any()


def test_the_policy_stops_just_past_the_clip_range():
    agent = zeroed(eager_agent("ppo", epochs=8, learning_rate=0.1, clip_range=0.12, **BY_HAND))
    metrics = agent.train_on_batch(batch_of([1], terminated=[1]))
    ratio = 2 * np.exp(agent.model.step(STILL, deterministic=True).log_prob[0])
    assert 1.12 < ratio < 1.17
    assert metrics["clip_fraction"] == 5 / 8


@pytest.mark.parametrize(("clip", "steps"), [(None, 6), (0.25, 3)])
def test_values_stop_just_past_their_clip_range(clip, steps):
    agent = zeroed(
        eager_agent("ppo", epochs=6, learning_rate=0.1, value_clip_range=clip, **BY_HAND)
    )
    agent.train_on_batch(batch_of([1], terminated=[1]))
    assert agent.model.action_value(STILL)[1] == pytest.approx(1 - 0.9**steps, abs=1e-6)


def test_recomputed_advantages_follow_the_critic():
    settings = {"epochs": 3, "learning_rate": 0.5, "gamma": 0.5, "recompute_advantages": True}
    agent = zeroed(eager_agent("ppo", **settings, **BY_HAND))
    agent.train_on_batch(batch_of([1], truncated=[1]))
    value = 0
    for _ in range(3):
        value += 0.5 * (1 + 0.5 * value - value)
    assert agent.model.action_value(STILL)[1] == pytest.approx(value)


def test_rewards_are_clipped_for_learning():
    agent = zeroed(eager_agent("a2c", clip_rewards=1.0))
    metrics = agent.train_on_batch(batch_of([7, -0.5], terminated=[1, 1]))
    assert metrics["advantage"] == pytest.approx(0.25)


def test_next_values_without_xla_equal_the_model_on_every_result():
    envs = gymnasium.vector.SyncVectorEnv([Awkward] * 2, autoreset_mode="NextStep")
    env = tfrl.make_env(envs)
    agent = eager_agent("a2c", env.spaces, rollout_length=20, hidden=(64, 64), activation="relu")
    batch = tfrl.Trainer(agent, env).collect()
    assert batch.done.any() and not batch.valid.all()
    _, expected = agent.model.action_value(batch.next_observation.reshape(-1, 3))
    agent.compiler.use_xla, tensors = False, batch.map(keras.ops.convert_to_tensor)
    values = agent.next_values(tensors, agent.evaluate(tensors))
    np.testing.assert_allclose(np.ravel(values), expected, atol=1e-3)
    assert np.ptp(expected) > 0.1
