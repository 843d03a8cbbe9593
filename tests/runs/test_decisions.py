"""From a log to a decision: what default training finds, and what it says of the result."""

import json
import shlex
import types

import keras
import numpy as np
import pandas as pd
import pytest

import tfrl
from tests.release.observing import command
from tfrl.configs.ope import OpeConfig
from tfrl.estimators.judgement import FinalJudgement, compare_played
from tfrl.replay.log_returns import LogReturns
from tfrl.training.evaluation import EvaluationResult

QUIET = {"progress": False, "eval_every": 0}
UNTRAINED = {"updates": 1, "learning_rate": 0, "run_eagerly": True, "progress": False}
# By segment and action. The logging policy earns 0.062, and the best one 0.087.
CONVERSIONS = np.array([[0.07, 0.04, 0.05], [0.06, 0.10, 0.05], [0.06, 0.04, 0.09]])


def offers(rows, seed=0):
    """One-step decisions of a logger that takes action 0 for 78% of the users."""
    rng, chances = np.random.default_rng(seed), np.array([0.78, 0.11, 0.11])
    segment, action = rng.integers(3, size=rows), rng.choice(3, rows, p=chances)
    columns = {"segment": np.array([*"abc"])[segment], "noise": rng.normal(size=rows)}
    reward = 1.0 * (rng.random(rows) < CONVERSIONS[segment, action])
    return pd.DataFrame(columns).assign(action=action, propensity=chances[action], reward=reward)


def notifications(users, seed, policy=None):
    """Four days a user. A push pays at once, but halves all later rewards."""
    rng, fatigue, days = np.random.default_rng(seed), np.zeros(users), []
    for day in range(4):
        state = np.column_stack([np.full(users, day), fatigue])
        push = policy(state) if policy else 1 * (rng.random(users) < 0.6)
        reward = 1.0 * (rng.random(users) < (0.5 + 0.1 * push) * 0.5**fatigue)
        columns = {"user_id": np.arange(users), "days": day, "fatigue": fatigue, "action": push}
        columns |= {"propensity": np.where(push, 0.6, 0.4), "reward": reward}
        days.append(pd.DataFrame(columns | {"order_value": reward * rng.uniform(20, 30, users)}))
        fatigue = fatigue + push
    return pd.concat(days)


def test_the_moments_of_a_log_s_returns_are_those_of_episodes_drawn_from_its_steps():
    rng = np.random.default_rng(0)
    reward, discount = np.array([1.0, 3, -2, 0.5]), np.array([0.9, 0.9, 0.5, 0])
    steps = rng.integers(4, size=(50, 40_000))
    drawn = np.zeros(40_000)
    for step in steps:
        drawn = reward[step] + discount[step] * drawn
    returns = LogReturns.of(reward, discount)
    assert returns[:2] == pytest.approx((drawn.mean(), drawn.std()), rel=0.03)
    assert LogReturns.of(np.zeros(3), np.ones(3)).spread == 1


def test_defaults_find_the_gain_in_one_step_whatever_the_rewards_scale_and_offset():
    log, users = offers(30_000), np.column_stack([np.arange(300) % 3, np.linspace(-2, 2, 300)])
    values = []
    for scale, offset in ((0.001, 0), (1000, -5)):
        data = log.assign(reward=scale * (log.reward + offset))
        model = tfrl.train("cql", data=data, updates=2000, **QUIET).agent.model
        action, value = model.action_value(users, deterministic=True)
        assert CONVERSIONS[np.arange(300) % 3, action].mean() > 0.083
        values.append(value / scale - offset)
    np.testing.assert_allclose(*values, atol=0.003)
    assert values[0].mean() == pytest.approx(0.087, abs=0.015)


def test_shrinkage_keeps_a_network_from_learning_noise():
    rng = np.random.default_rng(0)
    log = {"state": rng.normal(size=(1000, 10)), "action": rng.integers(2, size=1000)}
    log["reward"] = log["action"] + rng.normal(size=1000)
    errors = []
    for shrinkage in (None, 0):
        agent = tfrl.train("cql", data=log, updates=1000, shrinkage=shrinkage, **QUIET).agent
        errors.append(np.abs(agent.model.predict_q(log["state"]) - [0, 1]).mean())
    assert errors[0] < 0.15 < 0.4 < errors[1]


@pytest.mark.parametrize(
    ("algorithm", "given", "is_scaled"),
    [
        ("dqn", {}, True),
        ("parametric_dqn", {}, True),
        ("cql", {"dueling": True, "quantiles": 3}, True),
        ("cql", {"penalty": 0.25}, True),
        ("cql", {"loss": "huber"}, True),
        ("dqn", {"td_error_clip": 1}, True),
        ("cql", {"torso": lambda: keras.layers.Dense(4, kernel_initializer="zeros")}, True),
        ("cql", {"normalize_rewards": False}, False),
    ],
)
def test_only_normalize_rewards_decides_the_units_of_learning(algorithm, given, is_scaled):
    log = {"x": [0, 1], "action": [0, 1], "reward": [1000, 1200]}
    model = tfrl.train(algorithm, data=log, **UNTRAINED, eval_every=0, **given).agent.model
    assert model.value_scale.numpy() == (100 if is_scaled else 1)
    assert model.predict_q([0.5]) == pytest.approx([1100 * is_scaled] * 2, abs=50)


def test_a_given_penalty_is_in_reward_units_even_where_rewards_are_scaled():
    # Squared error: 2 p(a) (Q(a) - r(a)) + penalty (softmax(Q)(a) - p(a)) = 0.
    log = {"action": [0] * 9 + [1], "reward": [0] * 9 + [0.5]}
    given = {"penalty": 1, "loss": "mse", "shrinkage": 0}
    given["learning_rate"] = 0.1
    q = tfrl.train("cql", data=log, updates=500, **given, **QUIET).agent.model.predict_q([0])
    logged, soft = np.array([0.9, 0.1]), np.exp(q) / np.exp(q).sum()
    np.testing.assert_allclose(2 * logged * (q - [0, 0.5]) + soft - logged, 0, atol=0.02)


def test_settings_that_would_have_no_effect_are_refused():
    with pytest.raises(tfrl.UsageError, match="either penalty"):
        tfrl.train("cql", data=offers(10), penalty=1, relative_penalty=0.1)
    with pytest.raises(tfrl.UsageError, match="shrinkage depends on the size of a log"):
        tfrl.train("dqn", "CartPole-v1", steps=1, shrinkage=1)


@pytest.mark.usefixtures("in_an_empty_folder")
def test_the_printed_commands_lead_from_episodes_to_the_true_gain(capfd):
    notifications(6000, seed=0).to_csv("log.csv", index=False)
    notifications(3000, seed=1).to_csv("NEWER_LOG", index=False)
    flags = ["--algo=cql", "--data=log.csv", "--updates=2000", "--eval_every=1000", "--run_dir=run"]
    flags.append("--held_out=0.3")
    assert command("train", *flags, "--columns=episode=user_id,ignore=order_value") == 0
    out = capfd.readouterr().out
    assert "Verdict: better." in out and "tfrl export run" in out

    agent = tfrl.load("run")
    played = notifications(50_000, 2, lambda s: agent.model.step(s, deterministic=True).action)
    logged = notifications(50_000, 3).reward.mean() * 4
    gain = played.reward.mean() * 4 - logged
    assert gain > 0.9 * (2.1 - logged)

    printed = next(shlex.split(line)[2:] for line in out.splitlines() if "tfrl ope" in line)
    assert command("ope", *printed, "--json") == 0
    result = json.loads(capfd.readouterr().out)
    assert (result["verdict"], result["episodes"], result["warnings"]) == ("better", 3000, [])
    assert result["gain"]["low"] < gain < result["gain"]["high"]

    quick = {"resamples": 100, "folds": 3}
    as_bandit = tfrl.ope(tfrl.read_log("NEWER_LOG"), agent, **quick)
    assert as_bandit.gain.high < 0
    assert as_bandit.verdict == "unknown" and "one-step decisions" in as_bandit.reason
    again = tfrl.ope("log.csv", agent, **quick)
    assert again.verdict == "unknown" and "learned from every episode" in again.reason
    with pytest.raises(tfrl.UsageError, match=r"tfrl\.load"):
        tfrl.ope("NEWER_LOG", object())


@pytest.mark.usefixtures("in_an_empty_folder")
@pytest.mark.parametrize("held_out", [0.5, 0])
def test_no_export_is_suggested_without_a_gain_and_suspects_are_named(held_out, capfd):
    log = offers(2000).assign(user_id=np.arange(2000))
    log.assign(paid=30 * log.reward).to_csv("log.csv", index=False)
    flags = ["--algo=cql", "--data=log.csv", "--updates=1", "--run_eagerly"]
    assert command("train", *flags, f"--held_out={held_out}") == 0
    out, err = capfd.readouterr()
    assert "Verdict: unknown." in out and "tfrl export" not in out
    assert "ignore=user_id" in err and "ignore=paid" in err


def test_a_policy_that_learned_a_log_s_noise_is_not_called_better_on_it(caplog):
    rng = np.random.default_rng(0)
    log = {"state": rng.normal(size=(1000, 10)), "action": rng.integers(2, size=1000)}
    log |= {"propensity": np.full(1000, 0.5), "reward": rng.normal(size=1000)}
    run = tfrl.train("cql", data=log, updates=600, eval_every=600, penalty=0, progress=False)
    assert (run.judgement.verdict, run.judgement.episodes) == ("unknown", 100)
    assert run.judgement.conclusion() in caplog.messages
    result = tfrl.ope(log, run.agent, resamples=100, folds=3)
    assert result.estimates["dr"].low > result.logged.high
    assert result.verdict == "unknown" and "learned from every episode" in result.reason


@pytest.mark.parametrize(
    ("best_step", "stop_reason", "confidence"),
    [(50, None, 0.95), (20, None, 0.99), (50, "it reached the return", 0.99)],
)
def test_the_best_policy_is_judged_and_one_that_was_picked_more_strictly(
    best_step, stop_reason, confidence
):
    agent = types.SimpleNamespace(seed=0, steps=50, weights="last")
    agent.policy_state = lambda: agent.weights
    agent.load_policy_state = lambda weights: setattr(agent, "weights", weights)
    trainer = types.SimpleNamespace(agent=agent, interrupted=False, evaluations=range(5))
    vars(trainer).update(best_weights="best", best_step=best_step, stop_reason=stop_reason)

    def judge(config):
        assert agent.weights == "best"
        return tfrl.ope(offers(50), "uniform", confidence=config.confidence, resamples=20)

    final = FinalJudgement(judge, reuses_episodes=True)
    final.on_train_finished(trainer)
    assert (final.judgement.confidence, agent.weights) == (pytest.approx(confidence), "last")


def test_with_an_environment_the_gain_is_that_of_played_episodes():
    # Episodes of 50 steps, which no untrained policy keeps CartPole up for.
    log = {"episode": np.arange(2000) // 50, "state": np.zeros((2000, 4))}
    log |= {"action": np.arange(2000) % 2, "reward": np.ones(2000)}
    run = tfrl.train("cql", "CartPole-v1", data=log, eval_episodes=2, **UNTRAINED)
    played = tfrl.evaluate(run.agent, "CartPole-v1", episodes=30).mean
    assert run.judgement.verdict == "worse"
    assert run.judgement.gain.value == pytest.approx(played - 50, abs=0.2 * played)


@pytest.mark.parametrize(
    ("logged", "log_is_cut", "played", "play_is_cut", "verdict"),
    [
        ([96, 96], True, [48, 48], True, "unknown"),
        ([96, 96], False, [48, 48], False, "unknown"),
        ([96, 70], False, [48, 20], True, "unknown"),
        ([48, 40], True, [96, 20], False, "unknown"),
        ([96, 96], True, [96, 20], True, "better"),
        ([96, 96], True, [48, 20], False, "better"),
        ([96, 70], False, [48, 48], False, "better"),
    ],
)
def test_returns_under_different_time_limits_are_not_compared(
    logged, log_is_cut, played, play_is_cut, verdict
):
    """Each step costs 1, so shorter episodes look better."""
    logged, played = np.tile(logged, 20), np.tile(played, 20)
    episode = np.repeat(np.arange(40), logged)
    ends = np.diff(episode, append=-1) != 0
    cut = ends & log_is_cut & (logged == logged.max())[episode]
    log = {"episode": episode, "action": episode % 2, "reward": -np.ones(len(episode))}
    log = tfrl.read_log(log | {"terminated": ends & ~cut, "truncated": cut})
    result = EvaluationResult(
        -1.0 * played, played, truncated=play_is_cut & (played == played.max())
    )
    judgement = compare_played(result, log, OpeConfig(resamples=50))
    assert judgement.verdict == verdict
    assert ("not comparable" in judgement.reason) == (verdict == "unknown")


def test_a_clone_is_not_better_for_playing_shorter_episodes_of_costs():
    log = {"episode": np.arange(2880) // 96, "state": np.zeros((2880, 2))}
    log |= {"action": np.arange(2880) % 3, "reward": -np.ones(2880)}
    short = {"env_kwargs": {"max_episode_steps": 4}, "eval_episodes": 2}
    judgement = tfrl.train("bc", "MountainCar-v0", data=log, **short, **UNTRAINED).judgement
    assert judgement.gain.value == 92
    assert judgement.verdict == "unknown" and "not comparable" in judgement.reason
    for env, cut in (("MountainCar-v0", True), ("CartPole-v1", False)):
        agent = tfrl.DQN(tfrl.make_env(env).spaces, hidden=(4,))
        assert tfrl.evaluate(agent, env, episodes=1).truncated.tolist() == [cut]


def test_starting_from_a_converged_run_keeps_its_values(tmp_path):
    log = {
        "x": [0, 0, 1, 1],
        "next_x": [1, 1, 0, 0],
        "action": [0, 1] * 2,
        "reward": [1] * 4,
        "terminated": [0] * 4,
    }
    first = {"gamma": 0.9, "normalize_rewards": False, "tau": 0.5, "learning_rate": 0.01}
    tfrl.train("cql", data=log, updates=600, run_dir=tmp_path, **first, **QUIET)
    run = tfrl.train("cql", data=log, updates=200, gamma=0.9, init_from=tmp_path, **QUIET)
    assert run.agent.model.predict_q([0]) == pytest.approx([10, 10], abs=0.1)


def test_values_are_in_reward_units_after_a_run_that_normalised_its_rewards(tmp_path):
    online = {"normalize_rewards": True, "hidden": (16,), "preset": "none", "run_eagerly": True}
    parent = tfrl.train("dqn", "CartPole-v1", steps=64, run_dir=tmp_path, **online, **QUIET)
    assert parent.agent.model.value_scale.numpy() > 3
    log = {"state": np.zeros((2, 4)), "action": [0, 1], "reward": [1, 1]}
    run = tfrl.train("cql", data=log, updates=400, init_from=tmp_path, learning_rate=0.01, **QUIET)
    assert run.agent.model.predict_q(np.zeros(4)) == pytest.approx([1, 1], abs=0.03)


def test_progress_shows_three_significant_digits_of_a_small_reward(capfd):
    log = {"action": [0, 1] * 20, "reward": [0.0612] * 40}
    tfrl.train("cql", data=log, **UNTRAINED | {"progress": True})
    assert "eval 0.0612" in capfd.readouterr().err


def test_over_long_episodes_parametric_dqn_has_its_fixed_penalty_at_any_scale():
    def values(scale, **given):
        log = {"episode": np.arange(100) // 50, "x": np.arange(100) % 50, "reward": [scale] * 100}
        log["action"] = np.arange(100) % 3 // 2
        given |= {"updates": 3, "learning_rate": 0.05, "run_eagerly": True, "hidden": (4,)}
        return tfrl.train("parametric_dqn", data=log, **given, **QUIET).agent.model.predict_q([7])

    np.testing.assert_allclose(values(1000) / 1000, values(1, normalize_rewards=False), rtol=1e-5)
