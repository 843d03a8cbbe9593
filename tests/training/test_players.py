import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Sequence

import tfrl
from tfrl.training.players import player_of

MIXED = Dict({"on": Discrete(2, start=1), "speed": Box(0, 0.7, (1,))})


def act(function, action_space, mask=((),)):
    mask = np.array(mask, bool)
    spaces = tfrl.Spaces(Box(-1, 1, (2,)), action_space, masked=bool(mask.size))
    player = player_of(function, spaces, len(mask), role="The teacher")
    return player.act([np.zeros((len(mask), 2), np.float32)], mask, player.first_state(len(mask)))


def test_a_functions_action_becomes_a_batch_in_the_types_of_the_space():
    action = act(lambda obs: {"speed": 0.7, "on": True}, MIXED, [(), ()])
    assert action["action_on"].tolist() == [1, 1]
    assert action["action_speed"].dtype == np.float32
    np.testing.assert_array_equal(action["action_speed"], np.full((2, 1), 0.7, np.float32))


@pytest.mark.parametrize(
    ("action", "space", "message"),
    [
        (2, Discrete(2), r"The teacher gave 2, outside Discrete\(2\)"),
        (0.5, Discrete(2), "gave 0.5, outside"),
        (None, Discrete(2), "gave None, .* takes one number"),
        ((np.zeros(2), 1.0), Box(0, 1, (2,)), r"takes numbers of the shape \(2,\)"),
        ([0, 1.5], Box(0, 1, (2,)), "gave 1.5, outside Box.* Clip it"),
        ([0, np.nan], Box(0, 1, (2,)), "gave nan, outside"),
        (1.5, Box(0, 3, (1,), np.int64), "gave 1.5, outside"),
        ({"on": 1, "speed": 0.8}, MIXED, "gave 0.8 for speed"),
        ({"on": 1}, MIXED, r"The teacher gave .* no entry \['speed'\]"),
    ],
)
def test_an_action_outside_the_space_is_refused(action, space, message):
    with pytest.raises(tfrl.UsageError, match=message):
        act(lambda obs: action, space)


def test_only_a_function_that_asks_for_the_mask_gets_it():
    space, mask = MultiDiscrete([2, 3], start=[0, 5]), [[1, 0, 0, 0, 1], [0, 1, 0, 1, 0]]

    def first_allowed(obs, action_mask=None):
        return [action_mask[:2].argmax(), 5 + action_mask[2:].argmax()]

    assert act(first_allowed, space, mask)["action"].tolist() == [[0, 7], [1, 6]]
    for other in lambda obs, legal=None: first_allowed(obs, legal), lambda *x: first_allowed(*x):
        assert act(other, space, mask)["action"].tolist() == [[0, 7], [1, 6]]
    assert act(lambda obs, rng=None: int(rng is None), Discrete(2))["action"].tolist() == [1]
    with pytest.raises(tfrl.UsageError, match="gave 0, which the mask forbids"):
        act(lambda obs, level=7: [0, level], space, mask)


def balance(observation):
    return int(observation[2] + 0.1 * observation[3] > 0.01)


class Integrator:
    def reset(self):
        self.total = 0.0

    def __call__(self, observation):
        self.total += observation[2]
        return int(observation[2] + 0.2 * self.total > 0)


def plain_loop(rule, seed):
    env, total, done = gym.make("CartPole-v1"), 0.0, False
    observation, _ = env.reset(seed=seed)
    getattr(rule, "reset", list)()
    while not done:
        observation, reward, terminated, truncated, _ = env.step(rule(observation))
        total, done = total + reward, terminated or truncated
    return total


@pytest.mark.parametrize("rule", [balance, Integrator()])
def test_a_rule_scores_as_in_a_plain_loop_with_one_environment_or_several(rule):
    expected = [plain_loop(rule, 3 + episode) for episode in range(5)]
    assert tfrl.evaluate(rule, "CartPole-v1", episodes=5, seed=3).returns.tolist() == expected
    with tfrl.make_env("CartPole-v1", num_envs=3) as envs:
        assert tfrl.evaluate(rule, envs, episodes=5, seed=3).returns.tolist() == expected


def test_a_policy_with_memory_and_masks_scores_as_its_agent_does():
    with tfrl.make_env(
        next(id for id in gym.registry if id.startswith("Taxi")), num_envs=2
    ) as envs:
        agent = tfrl.PPO(envs.spaces, recurrent="gru", hidden=(8,))
        logs, step = [], envs.step
        envs.step = lambda action, active: logs.append(action[0].tolist()) or step(action, active)
        for who in (agent, tfrl.Policy.from_agent(agent)):
            tfrl.evaluate(who, envs, episodes=2, max_steps=20)
    assert logs[:20] == logs[20:]
    assert len({tuple(actions) for actions in logs}) > 1


def test_a_log_has_the_chances_of_random_actions_and_claims_none_for_a_function(tmp_path):
    read = pytest.importorskip("pyarrow.csv").read_csv
    result = tfrl.evaluate(balance, "CartPole-v1", episodes=2, log=tmp_path / "rule.csv")
    table = read(tmp_path / "rule.csv").to_pydict()
    assert sum(table["reward"]) == result.returns.sum() and "propensity" not in table
    tfrl.evaluate("random", "CartPole-v1", episodes=2, log=tmp_path / "coin.csv")
    assert set(read(tmp_path / "coin.csv").to_pydict()["propensity"]) == {0.5}
    tfrl.evaluate("random", "Pendulum-v1", episodes=1, max_steps=3, log=tmp_path / "even.csv")
    assert read(tmp_path / "even.csv").to_pydict()["log_prob"] == pytest.approx([np.log(1 / 4)] * 3)


def test_nobody_may_choose_the_padding_of_a_set():
    spaces = tfrl.Spaces(Sequence(Box(0, 1, (1,))), Discrete(3), encode="pointer")
    observation = [np.zeros((50, 3, 1), np.float32), np.tile([1, 1, 0], (50, 1))]
    arguments = observation, np.ones((50, 0), bool), np.zeros((50, 0))
    chance = player_of("random", spaces, 50)
    chance.begin(np.random.default_rng(0))
    assert set(chance.act(*arguments)["action"]) == {0, 1}
    with pytest.raises(tfrl.UsageError, match="gave 2, which the mask forbids"):
        player_of(lambda obs: 2, spaces, 50).act(*arguments)
