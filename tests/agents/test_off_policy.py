"""Update ratios, targets and modes of the algorithms with a replay or a target network."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces as gym

import tfrl
from tests.agents.probes import CHOICE, CONTROL, batch_of, eager_agent, flat, trainable
from tests.toy_envs import Awkward

TINY = {"batch_size": 2, "buffer_size": 64, "learning_starts": 0, "train_every": 1, "n_step": 1}
ONE_STEP = TINY | {"gradient_steps": 1}


class LouderInTraining(keras.layers.Layer):
    def call(self, inputs, training=False):
        return inputs * (3.0 if training else 1.0)


def steps_taken(optimizer):
    return int(optimizer.keras.iterations.numpy())


@pytest.mark.parametrize(
    ("train_every", "gradient_steps", "num_envs", "learning_starts", "expected"),
    [(1, 1, 4, 17, 8), (12, 5, 1, 0, 10), (7, 2, 3, 0, 6), (3, 1, 8, 0, 8), (5, 3, 2, 12, 6)],
)
def test_any_ratio_of_updates_to_steps_holds(
    train_every, gradient_steps, num_envs, learning_starts, expected
):
    ratio = {"train_every": train_every, "gradient_steps": gradient_steps}
    agent = eager_agent("dqn", **TINY | ratio | {"learning_starts": learning_starts})
    batch = batch_of(np.ones((agent.rollout_length(num_envs), num_envs)))
    reported = 0
    while agent.steps < 24:
        reported += agent.train_on_batch(batch)["gradient_steps"]
    assert steps_taken(agent.optimizer) == reported == expected


def test_td3_delays_its_policy_across_batches():
    agent = eager_agent("td3", CONTROL, policy_delay=3, **TINY, gradient_steps=2)
    for _ in range(3):
        agent.train_on_batch(batch_of([1], CONTROL))
    assert (steps_taken(agent.critic_optimizer), steps_taken(agent.actor_optimizer)) == (6, 2)


def test_acer_replays_at_a_fractional_ratio():
    agent = eager_agent("acer", rollout_length=2, replay_ratio=0.5, learning_starts=0)
    batch = batch_of([1, 1]).replace(extras={"probs": np.full((2, 1, 2), 0.5, np.float32)})
    for _ in range(4):
        agent.train_on_batch(batch)
    assert steps_taken(agent.optimizer) == 4 + 2


def test_a_hard_target_is_copied_when_due_and_rests_between():
    agent = eager_agent("nstep_q", target_update_every=5)
    expected = flat(agent.model.weights)
    for step in 2, 4, 6, 8, 10:
        if step in (6, 10):
            expected = flat(agent.model.weights)
        agent.train_on_batch(batch_of([1, 1]))
        with agent.target.active():
            np.testing.assert_array_equal(flat(agent.model.weights), expected)


def test_sharing_the_target_network_s_pass_changes_no_step():
    class OneByOne(tfrl.DQN):
        def learn(self, sample, knobs, seed):
            assert sample.next_target is None
            return super().learn(sample, knobs, seed)

    settings = {"hidden": (8,), "batch_size": 1024, "learning_starts": 0, "learning_rate": 0.05}
    settings |= {"train_every": 16, "gradient_steps": 6, "target_update_every": 32}
    settings |= {"normalize_observations": True, "quantiles": 3, "optimizer": "sgd"}
    with tfrl.make_env(Awkward, num_envs=32) as env:
        grouped, plain = (kind(env.spaces, **settings) for kind in (tfrl.DQN, OneByOne))
        trainer = tfrl.Trainer(grouped, env)
        plain.load_state_dict(grouped.state_dict())
        assert grouped._group_size() == 3
        for _ in range(3):
            batch = trainer.collect()
            metrics = grouped.train_on_batch(batch)
            assert metrics == pytest.approx(plain.train_on_batch(batch), rel=1e-3)
    assert steps_taken(grouped.optimizer) == 3 * 2 * 6
    np.testing.assert_allclose(trainable(grouped), trainable(plain), atol=1e-4)


def test_a_soft_target_moves_by_tau():
    agent = eager_agent("dqn", tau=0.25, learning_rate=0.1, **ONE_STEP)
    before = trainable(agent)
    agent.train_on_batch(batch_of([1]))
    expected = 0.75 * before + 0.25 * trainable(agent)
    with agent.target.active():
        np.testing.assert_allclose(trainable(agent), expected, atol=1e-7)


@pytest.mark.parametrize(("double", "future"), [(True, 1), (False, 5)])
def test_double_q_lets_the_online_network_choose(double, future):
    agent = eager_agent("dqn", double=double, gamma=0.5, **ONE_STEP)
    agent.model.q_head.bias.assign([1, 5])
    agent.prepare(1)
    agent.model.q_head.bias.assign([0, -1])
    assert agent.train_on_batch(batch_of([1]))["td_error"] == pytest.approx(1 + 0.5 * future)


@pytest.mark.parametrize(("algorithm", "settings"), [("dqn", ONE_STEP), ("nstep_q", {})])
def test_the_q_loss_is_in_training_mode_and_its_target_is_not(algorithm, settings):
    agent = eager_agent(algorithm, torso=LouderInTraining, gamma=0.5, **settings)
    agent.model.q_head.kernel.assign([[1, 2]])
    metrics = agent.train_on_batch(batch_of([10], observation=[1], next_observation=[1]))
    assert (metrics["q_value"], metrics["td_error"]) == pytest.approx((3, 10 + 0.5 * 2 - 3))


@pytest.mark.parametrize(
    ("algorithm", "settings"), [("ddpg", {}), ("td3", {}), ("sac", {"temperature": 1e-9})]
)
def test_critics_learn_in_training_mode_from_the_lowest_target(algorithm, settings):
    settings = ONE_STEP | settings | {"torso": LouderInTraining, "gamma": 0.5}
    agent = eager_agent(algorithm, CONTROL, **settings)
    slopes = np.array([2, 1][: len(agent.model.critic_heads)])
    for head, slope in zip(agent.model.critic_heads, slopes, strict=True):
        head.kernel.assign([[slope], [0]])
    metrics = agent.train_on_batch(batch_of([10], CONTROL, observation=[1], next_observation=[1]))
    errors = 10 + 0.5 * slopes.min() - 3 * slopes
    assert metrics["critic_loss"] == pytest.approx(np.mean(errors**2))


def test_batch_normalisation_learns_inside_a_compiled_burst():
    settings = TINY | {"gradient_steps": 3, "run_eagerly": False}
    layer = keras.layers.BatchNormalization(momentum=0.5)
    eager_agent("dqn", torso=layer, **settings).train_on_batch(batch_of([1], observation=[8]))
    assert layer.moving_mean.numpy() == pytest.approx(8 * (1 - 0.5**3))


def test_a_saturated_tanh_keeps_sac_finite():
    agent = eager_agent("sac", CONTROL, **ONE_STEP)
    agent.model.mean.bias.assign([20])
    agent.model.log_std.bias.assign([np.log(0.01)])
    metrics = agent.train_on_batch(batch_of([1], CONTROL))
    # log N(20; 20, 0.01) = 3.69 less half the squared noise, and -log(1 - tanh(20)^2) = 38.61.
    assert metrics["entropy"] == pytest.approx(-42.3 + 0.5, abs=2)
    assert metrics["actor_grad_norm"] > 0 and np.isfinite(trainable(agent)).all()


def test_the_replay_holds_one_scale_through_and_after_the_warm_up():
    envs = tfrl.make_env(lambda: Awkward(continuous=True))
    settings = TINY | {"learning_starts": 20, "train_every": 20, "noise_std": 0.0}
    agent = eager_agent("ddpg", envs.spaces, **settings)
    tfrl.Trainer(agent, envs).train(steps=40)
    given = {tuple(step[0]): step[2] for step in envs.envs[0].log}
    sample = agent.replay.sample(400, seed=tf.constant([0, 0], tf.int64))
    expected = np.array([given[tuple(row)] for row in sample.observation.numpy()])
    np.testing.assert_allclose(15 + 5 * sample.action, expected, rtol=1e-6)
    assert np.ptp([step[2] for step in envs.envs[0].log[:20]]) > 8


@pytest.mark.parametrize("algorithm", ["ddpg", "td3", "sac", "crossq"])
@pytest.mark.parametrize(("low", "high"), [(-np.inf, np.inf), (0, np.inf)])
def test_unbounded_actions_are_refused_by_their_bounds(algorithm, low, high):
    spaces = tfrl.Spaces(CONTROL.observation, gym.Box(low, high, (1,)))
    with pytest.raises(tfrl.UsageError, match=r"bounds \[(-inf|0\.)\] to \[inf\]"):
        eager_agent(algorithm, spaces)


@pytest.mark.parametrize(
    ("algorithm", "spaces", "instead"),
    [
        ("acer", CONTROL, "sac"),
        ("dqn", CONTROL, "sac"),
        ("nstep_q", CONTROL, "sac"),
        ("td3", CHOICE, "sac"),
    ],
)
def test_the_wrong_kind_of_action_points_to_another_algorithm(algorithm, spaces, instead):
    with pytest.raises(tfrl.UsageError, match=f"Use .*{instead}"):
        eager_agent(algorithm, spaces)
