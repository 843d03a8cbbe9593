"""The gain and the verdict, on logs whose policies have known values."""

import dataclasses
import tracemalloc

import gymnasium
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tfrl
from benchmarks.small_mdp import SmallMdp
from tfrl.estimators.suspects import _effect, find_ids, find_leaks, suspect_warnings

QUICK = {"resamples": 200, "folds": 3}


def offers(rows=3000, seed=0, chance_of_one=0.5):
    """Action 1 converts 36% of the users of kind 1, and everything else converts 18%."""
    rng = np.random.default_rng(seed)
    kind, action = rng.integers(2, size=rows), 1 * (rng.random(rows) < chance_of_one)
    reward = 1.0 * (rng.random(rows) < 0.18 + 0.18 * kind * action)
    propensity = np.where(action, chance_of_one, 1 - chance_of_one)
    return pd.DataFrame(
        {"kind": kind, "action": action, "propensity": propensity, "reward": reward}
    )


def always(action):
    return lambda observation, offered: offered == action


@pytest.mark.parametrize("scale", [0.001, 1000])
@pytest.mark.parametrize(
    ("policy", "gain", "verdict"),
    [(always(1), 0.045, "better"), (always(0), -0.045, "worse"), ("uniform", 0, "unknown")],
)
def test_the_verdict_follows_the_true_gain_at_any_scale(policy, gain, verdict, scale):
    log = offers()
    result = tfrl.ope(log.assign(reward=scale * (log.reward - 5)), policy, **QUICK)
    assert result.verdict == verdict
    assert result.gain.low <= gain * scale <= result.gain.high
    assert result.gain.value == pytest.approx(result.estimates["dr"].value - result.logged.value)
    assert result.to_dict()["gain"] == vars(result.gain)
    assert str(result).splitlines()[-1].startswith(f"Verdict: {verdict}.")


def test_the_interval_is_paired_so_it_finds_a_gain_that_the_spread_of_returns_hides():
    log = offers(1000)
    wealth = np.random.default_rng(1).normal(size=(2, 1000))
    log = log.assign(a=wealth[0], b=wealth[1], reward=log.action + 10 * wealth.sum(axis=0))
    result = tfrl.ope(log, always(1), **QUICK)
    assert result.estimates["dr"].low < result.logged.high
    assert (result.verdict, result.gain.value) == ("better", pytest.approx(0.5, abs=0.05))


def test_episodes_are_judged_by_their_whole_return():
    mdp = SmallMdp(horizon=4)
    log, value = mdp.sample(1500, np.random.default_rng(0)), mdp.value()
    result = tfrl.ope(log, mdp.policy, **QUICK)
    mdp.target = mdp.logging
    assert (result.verdict, result.gain_estimator) == ("better", "wdr")
    assert result.gain.low < value - mdp.value() < result.gain.high


def test_a_policy_that_is_the_logger_to_the_last_digit_is_not_better():
    log = offers(200).assign(action=0, propensity=1.0)
    assert tfrl.ope(log, always(0), **QUICK).verdict == "unknown"


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        (offers(chance_of_one=0.005), "poor overlap"),
        (offers().assign(propensity=0.3), "propensities are wrong"),
        (offers().drop(columns="propensity"), "no propensities"),
        (offers(25), "fewer than 30 episodes"),
    ],
)
def test_a_log_that_cannot_show_even_a_large_gain_gives_unknown_with_the_reason(log, reason):
    result = tfrl.ope(log.assign(reward=log.reward + 5 * log.action), always(1), **QUICK)
    assert result.gain.low > 0
    assert result.verdict == "unknown"
    assert reason in result.reason


def test_a_leak_is_named_and_the_estimators_that_it_parts_give_no_verdict():
    log = offers()
    log["order_value"] = log.reward * np.random.default_rng(1).uniform(20, 30, len(log))
    leaky = tfrl.ope(log, always(1), **QUICK)
    assert abs(leaky.gain.value) < 0.01
    assert (leaky.verdict, leaky.reason) == ("unknown", "The estimators dr and snips disagree.")
    assert "ignore=order_value" in "".join(leaky.warnings)
    clean = tfrl.ope(log, always(1), columns="ignore=order_value", **QUICK)
    assert (clean.verdict, clean.warnings) == ("better", ())


def test_an_honest_feature_that_explains_the_reward_does_not_block_the_verdict():
    log = offers()
    log["basket"] = np.random.default_rng(1).lognormal(0, 0.7, len(log))
    result = tfrl.ope(log.assign(reward=log.basket * (1 + 0.4 * log.action)), always(1), **QUICK)
    assert list(find_leaks(tfrl.read_log(log.assign(reward=log.basket)))) == ["basket"]
    assert (result.verdict, result.warnings) == ("better", ())


def test_ids_and_leaks_of_every_kind_are_found_and_ordinary_features_are_not():
    rng, log = np.random.default_rng(0), offers(2000)
    rows, won = len(log), log.reward > 0
    ids = {
        "row": np.arange(rows),
        "token": [f"{number:x}" for number in rng.integers(2**60, size=rows)],
        "userId": rng.integers(300, size=rows),
        "hashed": rng.integers(2**31, size=rows),
    }
    leaks = {
        "status": np.where(won, "paid", "open"),
        "paid_at": np.where(won, rng.random(rows), np.nan),
        "dwell": won + rng.normal(0, 0.1, rows),
    }
    ordinary = {
        "age": rng.integers(18, 90, rows),
        "income": rng.lognormal(11, 0.5, rows).round(),
        "score": rng.random(rows),
        "city": [f"c{number}" for number in rng.integers(200, size=rows)],
        "segment_id": rng.integers(5, size=rows),
        "paid": rng.integers(100, size=rows),
    }
    read = tfrl.read_log(log.assign(**ids, **leaks, **ordinary))
    assert (find_ids(read), list(find_leaks(read))) == (list(ids), list(leaks))
    assert len(list(suspect_warnings(read, find_leaks(read)))) == len(ids) + len(leaks)


def test_an_action_s_effect_is_in_standard_errors_of_the_difference():
    action, weight = np.repeat([0, 1], [4000, 1000]), np.ones(5000)
    values = np.random.default_rng(0).normal(size=5000) + 0.1 * action
    welch = stats.ttest_ind(values[:4000], values[4000:], equal_var=False).statistic
    assert _effect(action, weight, values) == pytest.approx(abs(welch), rel=0.01)
    # As for a copy of the reward, whose neighbours in its own order differ only once.
    assert _effect(action, weight, np.eye(1, 5000)[0]) == pytest.approx(1, rel=0.01)


def test_an_episode_s_total_on_each_of_its_rows_is_a_leak():
    log = offers().assign(episode=np.arange(3000) // 10)
    log["lifetime"] = log.groupby("episode").reward.transform("sum")
    read = tfrl.read_log(log)
    (warning,) = suspect_warnings(read, find_leaks(read))
    assert "ignore=lifetime" in warning


def test_two_policies_are_compared_on_the_same_resamples():
    result = tfrl.ope(offers(), always(1), baseline=always(0), **QUICK)
    alone = tfrl.ope(offers(), always(0), **QUICK).estimates["dr"]
    assert (result.verdict, result.baseline) == ("better", alone)
    assert result.gain.low < 0.09 < result.gain.high
    same = tfrl.ope(offers(), always(1), baseline=always(1), **QUICK)
    assert (same.verdict, same.gain.low, same.gain.high) == ("unknown", 0, 0)
    rare = tfrl.ope(offers(chance_of_one=0.005), always(0), baseline=always(1), **QUICK)
    assert "baseline has poor overlap" in rare.reason


def test_a_column_of_probabilities_gives_what_the_function_behind_it_gives(tmp_path):
    log = offers(600).assign(episode=np.arange(600) // 3, step=np.arange(600) % 3)
    log = log.sample(frac=1, random_state=0)
    table = np.array([[0.75, 0.25], [0.1, 0.9]])
    expected = tfrl.ope(log, lambda state, offered: table[state[:, 0].astype(int)], **QUICK)
    every, taken = table[log.kind], table[log.kind, log.action]
    log.assign(new=every.tolist()).to_csv(tmp_path / "log.csv", index=False)
    assert tfrl.ope(tmp_path / "log.csv", "column:new", **QUICK) == expected
    assert tfrl.ope(log, every, **QUICK) == expected
    for result in (
        tfrl.ope(log.assign(new=taken), "column:new", **QUICK),
        tfrl.ope(log, pd.Series(taken), **QUICK),
    ):
        assert {n: e.value for n, e in result.estimates.items()} == pytest.approx(
            {name: expected.estimates[name].value for name in ("ips", "snips", "pdis", "wpdis")}
        )
    logger = tfrl.ope(log, "column:propensity", **QUICK)
    assert logger.gain.value == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("second", ["b|a", "b|a|c"])
def test_listed_probabilities_follow_each_row_s_own_order_of_actions(second):
    log = {"action": ["a", "a"], "possible_actions": ["a|b", second], "reward": [1, 10]}
    log |= {"propensity": [0.5, 0.5], "new": [[0.9, 0.1], [0.8, 0.2]]}
    ips = tfrl.ope(log, "column:new", **QUICK).estimates["ips"]
    assert ips.value == pytest.approx((1.8 * 1 + 0.4 * 10) / 2)


@pytest.mark.parametrize(
    ("new", "policy", "message"),
    [
        ([0.5, 1.5], "column:new", "row 2, column 'new': 1.5 is not a probability"),
        ([0.5, None], "column:new", "row 2, column 'new': an empty value"),
        ([[0.5, 0.5], [0.5, 0.2]], "column:new", "row 2.*with a sum of 1"),
        ([0.5, 0.5], "column:nwe", "no column 'nwe'"),
        ([0.5, 0.5], [0.5] * 3, r"shape \(2,\) or \(2, actions\)"),
        ([0.5, 0.5], "new", "'column:NAME'"),
    ],
)
def test_bad_probabilities_are_refused_by_row(new, policy, message):
    log = {"action": [0, 1], "propensity": [0.5, 0.5], "reward": [0, 1], "new": new}
    with pytest.raises(tfrl.UsageError, match=message):
        tfrl.ope(log, policy)


def test_magic_agrees_with_the_others_when_one_episode_is_very_long():
    lengths, rng = np.array([5] * 200 + [2000]), np.random.default_rng(0)
    rows = lengths.sum()
    log = {"episode": np.repeat(np.arange(201), lengths), "action": rng.integers(2, size=rows)}
    log |= {"x": rng.normal(size=rows), "propensity": [0.5] * rows, "reward": [1] * rows}
    result = tfrl.ope(log, "uniform", resamples=100, folds=3)
    assert result.estimates["magic"].value == pytest.approx(rows / 201, rel=0.01)


def test_one_very_long_episode_does_not_pad_the_others_to_its_length():
    def peak_bytes(short_episodes):
        lengths = np.array([1] * short_episodes + [5000])
        log = pd.DataFrame({"episode": np.repeat(np.arange(len(lengths)), lengths)})
        log = tfrl.read_log(log.assign(action=log.index % 2, propensity=0.5, reward=1))
        tracemalloc.start()
        try:
            tfrl.ope(log, "uniform", resamples=20, folds=2)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(2000) < 1.5 * peak_bytes(20)


def test_steps_that_are_not_joined_into_episodes_give_no_verdict_on_returns():
    log = offers().assign(next_kind=0, terminated=False, episode=range(3000))
    assert "not joined into episodes" in tfrl.ope(log, always(1), **QUICK).reason
    assert tfrl.ope(log, always(1), gamma=0, **QUICK).verdict == "better"


def pendulum():
    env, rows = gymnasium.make("Pendulum-v1"), []
    env.action_space.seed(0)
    for episode in range(10):
        observation, _ = env.reset(seed=episode)
        for _ in range(200):
            row = {"episode": episode, "obs": observation, "action": env.action_space.sample()}
            observation, row["reward"], *_ = env.step(row["action"])
            rows.append(row)
    return rows


def thermostat(episodes, steps):
    rng, rows = np.random.default_rng(0), []
    for episode in range(episodes):
        degrees = rng.uniform(10, 30)
        for _ in range(steps):
            heats = int(rng.random() < (0.8 if degrees < 21 else 0.2))
            row = {"episode": episode, "degrees": degrees, "action": heats}
            degrees += heats - 0.5 + rng.normal(0, 0.1)
            rows.append(row | {"reward": -abs(row["degrees"] - 21) - 0.1 * heats})
    return pd.DataFrame(rows)


@pytest.mark.parametrize(
    "make",
    [
        pendulum,
        lambda: thermostat(20, 48),
        lambda: thermostat(300, 6),
        lambda: thermostat(20, 48).drop(columns="episode"),
    ],
)
def test_a_state_that_sets_the_reward_is_not_called_a_leak(make):
    log = tfrl.read_log(make())
    assert find_leaks(log) and not list(suspect_warnings(log, find_leaks(log)))


def test_a_log_that_says_it_can_give_no_verdict_gives_none():
    log = dataclasses.replace(tfrl.read_log(offers()), no_verdict="rewards are missing")
    result = tfrl.ope(log, always(1), **QUICK)
    assert result.gain.low > 0
    assert (result.verdict, result.reason) == ("unknown", "Rewards are missing.")
