"""What each agent learns from, against the games' own diaries and against known values."""

import numpy as np
import pytest
import tensorflow as tf
from pettingzoo import test as conformance

import tfrl
from tests.multiagent import toy_games
from tests.multiagent.toy_games import ChanceParallel, ChanceTurns, Script, Secret, SecretInState
from tfrl.configs.run import RunConfig
from tfrl.multiagent.collector import GameCollector
from tfrl.multiagent.games import Games
from tfrl.multiagent.pool import Pool
from tfrl.multiagent.roster import Lineup
from tfrl.multiagent.team import Team

SMALL = {"hidden": (16,), "progress": False}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["Script", "Nim", "ChanceTurns", "ChanceParallel", "Secret"])
def test_the_toy_games_keep_pettingzoos_rules(name):
    game = getattr(toy_games, name)()
    is_turns = isinstance(game, toy_games.Turns)
    (conformance.api_test if is_turns else conformance.parallel_api_test)(game, num_cycles=50)


def steps_in_diary(diary, agent):
    """Each finished step as [observation, action, reward, next observation, terminated]."""
    steps, step = [], None
    for event, _, *values in (entry for entry in diary if entry[1] == agent):
        if event == "paid" and step:
            step[2] += values[0]
        elif event != "paid":
            steps += [[*step, values[0], event == "end" and values[1]]] if step else []
            step = [*values, 0.0] if event == "move" else None
    return steps


def collector_for(games, agent_class, **settings):
    lineup = Lineup.of(games.roster, "auto")
    team = Team(lineup, agent_class=agent_class, hidden=(), run_eagerly=True, **settings)
    return team, GameCollector(team, games)


@pytest.mark.parametrize(("game", "recurrent"), [(ChanceTurns, "gru"), (ChanceParallel, None)])
def test_batches_hold_exactly_the_steps_that_each_agent_lived(game, recurrent):
    games = Games(game, 2, 0)
    team, collector = collector_for(games, tfrl.A2C, rollout_length=6, recurrent=recurrent)
    batches = [collector.collect() for _ in range(8)]
    assert team.lineup.policies == {"ant": [0, 1], "bee": [2]}
    for policy, agents in (("ant", ["ant_0", "ant_1"]), ("bee", ["bee"])):
        # With the masks and the memory that it had, the policy gives each action the same chance.
        last = [each[policy] for each in batches if each[policy]][-1]
        again = team.agents[policy].evaluate(last.map(tf.constant)).log_prob.numpy()
        np.testing.assert_allclose(again[last.valid], last.log_prob[last.valid], atol=1e-5)
        start = game.ACTIONS[policy].start
        seats = [(diary, agent) for diary in games.envs.get_attr("diary") for agent in agents]
        for column, (diary, agent) in enumerate(seats):
            found = []
            for batch in filter(None, (each[policy] for each in batches)):
                own = batch.map(lambda part, column=column: part[:, column])
                fields = own.observation, own.action + start, own.reward, own.next_observation
                rows = zip(*(x[own.valid].tolist() for x in (*fields, own.terminated)), strict=True)
                found += map(list, rows)
                # A return runs on only into the same agent's next step.
                follows = (own.next_observation[:-1] == own.observation[1:]).all(-1) & own.valid[1:]
                assert (own.continues[:-1] == (follows & own.valid[:-1])).all()
            expected = steps_in_diary(diary, agent)
            # The last may have ended with a turn that the agent has not taken yet.
            assert found[: len(expected)] == expected and 0 <= len(found) - len(expected) <= 1
            assert len(expected) > 2


def test_random_openings_reach_the_game_but_no_batch():
    games = Games(ChanceTurns, 1, 0)
    team = Team(Lineup.of(games.roster, "auto"), agent_class=tfrl.A2C, hidden=(), run_eagerly=True)
    pool = Pool(team, RunConfig(pool_share=0, random_opening=3))
    collector = GameCollector(team, games, pool=pool)
    batches = [each for _ in range(12) for each in collector.collect().values() if each]
    rows = [(b.observation[b.valid].tolist(), b.action[b.valid].tolist()) for b in batches]
    learned = [pair for each in rows for pair in zip(*each, strict=True)]
    (diary,) = games.envs.get_attr("diary")
    moves = [entry[1:] for entry in diary if entry[0] == "move"]
    played = [(seen, action - ChanceTurns.ACTIONS[who[:3]].start) for who, seen, action in moves]
    assert all(pair in played for pair in learned)
    episodes = len(collector.take_episodes()) + 1
    # Up to three steps may still be open.
    assert 3 < len(played) - len(learned) <= 3 * episodes + 3


def test_n_step_returns_reach_across_batches_and_other_agents_turns():
    games = Games(Script, 1, 0)
    settings = {"train_every": 1, "n_step": 2, "gamma": 0.5, "learning_starts": 99}
    team, collector = collector_for(games, tfrl.DQN, **settings)
    for _ in range(5):
        team.train_on_batch(collector.collect())
    sample = team.agents["shared"].replay.sample(200, seed=(0, 0))
    rows = zip(
        np.argmax(sample.observation, 1),
        sample.reward.numpy(),
        sample.discount.numpy(),
        strict=True,
    )
    assert set(rows) == {(0, 1, 0), (1, -2, 0), (2, 3, 0), (3, 1.5, 0.25), (3, 1, 0.5)}


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("ppo", {"rollout_length": 16, "epochs": 8, "normalize_rewards": False}),
        ("a2c", {"rollout_length": 3, "optimizer": "adam"}),
        ("dqn", {"learning_starts": 64, "target_update_every": 100, "train_every": 16}),
    ],
)
def test_values_of_a_loss_two_moves_an_early_exit_and_a_time_limit(algo, settings):
    rates = {"learning_rate": 0.03, "learning_rate_schedule": "linear"}
    run = tfrl.train(algo, Script, steps=4000, num_envs=4, gamma=0.5, **SMALL, **rates, **settings)
    _, values = run.agent.model.action_value(np.eye(4), deterministic=True)
    np.testing.assert_allclose(values, Script.VALUES, atol=0.05)
    # What b is paid before its first move is in its return, though in none of its steps.
    assert set(run.episodes.returns) == {(0 + 12 + 3) / 3} and set(run.episodes.lengths) == {5}


class LastMetrics(tfrl.Callback):
    def on_update(self, trainer, metrics):
        self.metrics = metrics


def test_a_games_own_state_takes_the_place_of_all_observations():
    games = Games(SecretInState, 4, 0, central=True)
    (state,) = games.now.state
    assert state[:, 0].tolist() == list(games.envs.get_attr("coin"))


def test_a_central_critic_knows_what_the_agent_cannot_see():
    game, last = Secret, LastMetrics()
    settings = {"rollout_length": 16, "learning_rate": 0.01, "learning_rate_schedule": "linear"}
    settings |= {"num_envs": 8, "minibatch_size": 64}
    run = tfrl.train(
        "ppo", game, central_critic=True, steps=2000, callbacks=last, **settings, **SMALL
    )
    # By its own observation, the blind agent could explain none of its return.
    assert last.metrics["explained_variance"] > 0.99
    action, value = run.agent.model.action_value(np.zeros(1), deterministic=True)
    assert action in game.actions and value == pytest.approx(2, abs=0.25)


@pytest.mark.parametrize("kind", [ChanceTurns, ChanceParallel])
def test_a_state_that_fails_once_an_agent_has_left_is_zeros_from_then_on(kind):
    class Walkers(kind):
        possible_agents = ["ant_0", "bee"]

        def begin(self, seed):
            super().begin(seed)
            self.waiting, self.terminations = [], {}

        def state(self):
            is_whole = len(self.agents) == 2 and not any(self.terminations.values())
            return (np.full(1, 1 + self.time) if is_whole else None).astype(np.float32)

    games, seen = Games(Walkers, 1, 0, central=True), set()
    _, collector = collector_for(games, tfrl.A2C, rollout_length=40)
    for batch in collector.collect().values():
        (state,) = batch.extras["next_game_state"]
        assert not state[batch.terminated].any()
        seen |= set(state[batch.valid].ravel())
    assert {0, 2, 3} <= seen


def test_a_state_that_fails_with_everyone_there_is_named():
    class Broken(SecretInState):
        state_space = Secret.observations

        def state(self):
            return self.lost

    with pytest.raises(tfrl.EnvError, match=r"central_critic reads .*state\(\).*AttributeError"):
        Games(Broken, 1, 0, central=True)
