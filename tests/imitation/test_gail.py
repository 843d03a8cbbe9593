"""GAIL's reward and discriminator against values worked out by hand, and what it learns."""

import gymnasium
import numpy as np
import optree
import pytest
from gymnasium import spaces as gym

import tfrl
from tests.agents.probes import CHOICE, CONTROL, batch_of, eager_agent

LN2 = np.log(2)
QUICK = {"epochs": 1, "critic_epochs": 1, "cg_steps": 2, "discriminator_updates": 1}


def demos_of(obs, actions=None, starts=(0,)):
    demos = {"obs": np.float32(obs), "episode_starts": np.isin(np.arange(len(obs)), starts)}
    return demos if actions is None else {**demos, "actions": np.array(actions)}


def linear_gail(demos, spaces=CHOICE, kernel=0, **settings):
    """Its discriminator is linear in raw inputs, and learns only if given a learning rate."""
    plain = {"discriminator_learning_rate": 0, "normalize_discriminator": False, "gamma": 0.9}
    settings = QUICK | plain | {"discriminator_hidden": ()} | settings
    agent = eager_agent("gail", spaces, demos=demos, **settings)
    agent.prepare(1)
    weight = agent.discriminator.stack[0].kernel
    weight.assign(np.broadcast_to(np.reshape(kernel, (-1, 1)), weight.shape))
    return agent


def learned_rewards(agent, batch):
    """What the generator is given for `batch`, and the update's metrics."""
    seen = []
    agent.update = lambda batch, *_: seen.append(batch.reward.numpy().ravel()) or {}
    metrics = agent.train_on_batch(batch)
    return seen[0], metrics


def softplus(x):
    return np.log1p(np.exp(x))


def test_with_an_indifferent_discriminator_ending_is_worth_as_much_as_living_for_ever():
    batch = batch_of([5, 6, 7], terminated=[0, 1, 0], truncated=[0, 0, 1])
    reward, metrics = learned_rewards(linear_gail(demos_of([0], [1])), batch)
    np.testing.assert_allclose(reward, [LN2, LN2 / (1 - 0.9), LN2], rtol=1e-5)
    assert metrics["discriminator_loss"] == pytest.approx(2 * LN2)
    assert (metrics["true_reward"], metrics["learned_reward"]) == pytest.approx((6, LN2))


def test_rewards_and_metrics_follow_the_discriminator():
    # The inputs are the state, the one-hot action and the absorbing state's mark.
    agent = linear_gail(demos_of([2, 2, 2], [1, 1, 1]), kernel=[1, -1, 0.5, -2])
    batch = batch_of(
        [0] * 4, observation=[0, 3, -1, 0], action=[0, 0, 1, 0], terminated=[0, 0, 0, 1]
    )
    reward, metrics = learned_rewards(agent, batch)
    plain = softplus(np.array([-1, 2, -0.5, -1]))
    np.testing.assert_allclose(reward, plain + np.array([0, 0, 0, 9]) * softplus(-2), rtol=1e-5)
    assert (metrics["expert_accuracy"], metrics["policy_accuracy"]) == (1, 0.75)
    # An end counts as nine absorbing steps, beside the expert's three and the policy's four.
    loss = (3 * softplus(-2.5) + 9 * softplus(2)) / 12 + (plain.sum() + 9 * softplus(-2)) / 13
    assert metrics["discriminator_loss"] == pytest.approx(loss, rel=1e-5)


def test_the_discriminator_sees_actions_as_the_environment_gets_them():
    agent = linear_gail(demos_of([0], [[0.5]]), CONTROL, kernel=[0, 1, 0])
    reward, _ = learned_rewards(agent, batch_of([0, 0], CONTROL, action=[4, -0.5]))
    np.testing.assert_allclose(reward, softplus(np.array([1, -0.5])), rtol=1e-5)


def test_inputs_are_standardised_by_the_demonstrations():
    demos = demos_of([4, 8], [[0.5], [0.5]])
    agent = linear_gail(demos, CONTROL, kernel=[1, 1, 0], normalize_discriminator=True)
    reward, _ = learned_rewards(
        agent, batch_of([0, 0], CONTROL, observation=[6, 2], action=[1, 0.5])
    )
    np.testing.assert_allclose(reward, softplus(np.array([1, -2])), rtol=1e-5)


def test_the_gradient_penalty_shrinks_a_linear_discriminator_by_its_own_weights():
    def after_a_step(penalty):
        step = {"optimizer": "sgd", "discriminator_learning_rate": 0.1, "max_grad_norm": None}
        agent = linear_gail(demos_of([2], [1]), kernel=kernel, gradient_penalty=penalty, **step)
        learned_rewards(agent, batch_of([0, 0]))
        return agent.discriminator.stack[0].kernel.numpy().ravel()

    kernel = np.array([1, -1, 0.5, -2])
    expected = -0.1 * 3 * 2 * kernel * [1, 1, 1, 0]
    np.testing.assert_allclose(after_a_step(3) - after_a_step(0), expected, atol=1e-5)


def test_a_round_trains_the_discriminator_once_on_all_of_its_rollouts():
    rounds = {"generator_updates": 2, "discriminator_updates": 3, "rollout_length": 2}
    step = {"optimizer": "sgd", "discriminator_learning_rate": 0.01, "gradient_penalty": 0}
    agent, slopes = linear_gail(demos_of([0], [1]), **rounds, **step), []
    # Only the second rollout shows another state than the expert's.
    for state in (0, 5, 0, 0, 0):
        learned_rewards(agent, batch_of([0, 0], observation=[state] * 2))
        slopes.append(float(agent.discriminator.stack[0].kernel[0, 0]))
    assert slopes[0] == slopes[1] == 0 > slopes[2] == slopes[3] == slopes[4]
    assert agent.parts["discriminator_optimizer"].keras.iterations.numpy() == 3 * 3


@pytest.mark.parametrize("generator", ["ppo", "trpo"])
def test_noise_in_place_of_the_environments_reward_changes_no_weight(generator):
    def state(actions, *wrappers):
        demos = demos_of(np.zeros((2, 4)), actions)
        small = {"hidden": (4,), "discriminator_hidden": (4,), "run_eagerly": True, **QUICK}
        agent = tfrl.GAIL(spaces, demos=demos, generator=generator, rollout_length=30, **small)
        episodes = tfrl.Trainer(agent, tfrl.make_env("CartPole-v1", wrappers=wrappers)).train(
            updates=2
        )
        assert hasattr(agent, "policy_weights") == (generator == "trpo")
        arrays = optree.tree_leaves(agent.state_dict()["parts"])
        return np.concatenate(arrays, axis=None).tolist(), list(episodes.returns)

    def noisy(env):
        return gymnasium.wrappers.TransformReward(env, lambda _: rng.normal(0, 100))

    spaces, rng = tfrl.make_env("CartPole-v1").spaces, np.random.default_rng(0)
    (weights, returns), (same, noise) = state([0, 0]), state([0, 0], noisy)
    assert weights == same and returns != noise
    assert state([1, 1])[0] != weights


def test_an_expert_who_falls_at_once_is_imitated_from_states_alone():
    env, states, starts = gymnasium.make("CartPole-v1"), [], []
    for seed in range(10):
        starts.append(len(states))
        state, over = env.reset(seed=seed)[0], False
        while not over:
            states.append(state)
            state, _, over, _, _ = env.step(0)
    options = {"generator": "trpo", "steps": 20_000, "critic_epochs": 2, "progress": False}
    run = tfrl.train("gail", "CartPole-v1", demos=demos_of(states, starts=starts), **options)
    assert np.mean(run.episodes.returns[:30]) > 2 * len(states) / 10
    assert np.mean(run.episodes.returns[-200:]) == pytest.approx(len(states) / 10, abs=0.5)


class Stairs(gymnasium.Env):
    """Action 1 climbs one of ten steps, and action 0 leaves."""

    observation_space, action_space = gym.Discrete(11), gym.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.height = 0
        return 0, {}

    def step(self, action):
        self.height += int(action)
        return self.height, 1.0, action == 0, self.height == 10, {}


def test_the_learner_stays_exactly_as_long_as_the_expert():
    demos = demos_of(range(6), [1, 1, 1, 1, 1, 0])
    small = {"rollout_length": 32, "epochs": 2, "minibatch_size": 256, "hidden": ()}
    rates = {"learning_rate": 0.02, "discriminator_learning_rate": 0.01, "gamma": 0.9}
    run = tfrl.train("gail", Stairs, demos=demos, steps=100_000, progress=False, **small, **rates)
    assert np.mean(np.array(run.episodes.lengths[-200:]) == 6) > 0.9


def test_nested_spaces_of_every_kind_take_demonstrations():
    observation = gym.Dict({"cue": gym.Discrete(2, start=1), "x": gym.Box(-9, 9, (2,))})
    action = gym.Tuple([gym.MultiDiscrete([2, 3]), gym.Box(10, 20, (1,))])
    spaces, states = tfrl.Spaces(observation, action), [[2, 0.5, -3]]
    agent = linear_gail(demos_of(states, [[1, 2, 12.5]]), spaces)
    expected = [[0, 1, 0.5, -3, 0, 1, 0, 0, 0, 1, -0.5, 0]]
    np.testing.assert_allclose(agent._reward._draw_expert([0, 0])[:1], expected, atol=1e-6)
    with pytest.raises(tfrl.UsageError, match=r"has the action_0 3, outside MultiDiscrete"):
        linear_gail(demos_of(states, [[1, 3, 12.5]]), spaces)


def test_an_agent_without_demonstrations_acts_but_does_not_train():
    agent = eager_agent("gail")
    assert agent.model.action_value([0.0])[0] in (0, 1)
    with pytest.raises(tfrl.UsageError, match="trains only with demonstrations"):
        agent.train_on_batch(batch_of([0]))
