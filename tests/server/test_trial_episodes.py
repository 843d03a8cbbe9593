"""Which episodes a trial counts, and what it takes them to have earned."""

import numpy as np
import pytest

from tfrl.configs.online import OnlineConfig
from tfrl.logs.outcomes import Outcome
from tfrl.server import trial_episodes
from tfrl.server.verdicts import Results


def trial(missing_reward=None):
    waiting = OnlineConfig(reward_timeout=10, episode_timeout=100, missing_reward=missing_reward)
    episodes = trial_episodes.TrialEpisodes(waiting)
    episodes.restart({1: Results(), 2: Results()}, ["heat"])
    return episodes


def totals(results):
    return [(own.returns.count, own.returns.count * own.returns.mean) for own in results.values()]


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_and_repeated_reports_give_each_episodes_sums(seed):
    rng, episodes, reports, sums = np.random.default_rng(seed), trial(), [], {1: [], 2: []}
    for number in range(40):
        version, rewards = 1 + number % 2, rng.normal(size=rng.integers(1, 6))
        sums[version].append(rewards.sum())
        for step, reward in enumerate(rewards):
            episodes.decided(f"{number}-{step}", f"e{number}", version, None if step else number, 0)
            reports += [(f"{number}-{step}", Outcome(reward, info={"heat": 2 * reward}))] * 2
        reports.append((f"{number}-{step}", Outcome(truncated=True)))
    for index in rng.permutation(len(reports)):
        episodes.reported(*reports[index], 0)
    for version, own in episodes.results.items():
        assert (own.returns.count, own.returns.mean) == (20, pytest.approx(np.mean(sums[version])))
        assert own.returns.variance == pytest.approx(np.var(sums[version], ddof=1))
        assert own.costs["heat"].mean == pytest.approx(2 * own.returns.mean)


def test_a_short_episode_waits_for_a_long_one_that_began_before_it():
    episodes = trial()
    episodes.decided("long", "a", 2, 0, now=0)
    episodes.decided("short", "b", 2, 1, now=1)
    episodes.reported("long", Outcome(-5.0), 2)
    episodes.reported("short", Outcome(1.0, terminated=True), 2)
    episodes.expire(99)
    assert (totals(episodes.results)[1], totals(episodes.early)[1]) == ((0, 0), (1, 1))
    episodes.expire(101)
    assert totals(episodes.results)[1] == (2, -4)


@pytest.mark.parametrize(
    ("meaning", "reward", "count"),
    [("zero", -1, 2), ("unknown", 1, 1), (None, 1, 2), (None, -1, 1)],
)
def test_a_reward_that_never_comes_means_what_it_does_in_the_log(meaning, reward, count):
    episodes = trial(meaning)
    for number in range(2):
        episodes.decided(str(number), None, 1, number, now=0)
    episodes.reported("1", Outcome(reward), 1)
    episodes.expire(11)
    assert (totals(episodes.results)[0], episodes.left_out) == ((count, reward), 2 - count)


def test_decisions_after_an_end_that_came_late_are_not_that_episodes():
    episodes = trial()
    for step in range(3):
        episodes.decided(str(step), "pump", 2, None if step else 0, now=0)
        episodes.reported(str(step), Outcome(10.0**step), 0)
    episodes.reported("1", Outcome(terminated=True), 0)
    assert totals(episodes.results)[1] == (1, 11)
    assert episodes.version_in_trial("pump") is None
    episodes.reported("2", Outcome(terminated=True), 0)
    assert not episodes.is_open("pump")


@pytest.mark.parametrize(("names", "joins"), [(1, True), (1000, True), (1000, False)])
def test_episodes_that_never_end_are_not_held_without_limit(monkeypatch, names, joins):
    monkeypatch.setattr(trial_episodes, "MAX_HELD", 20)
    episodes = trial()
    for step in range(200):
        name = str(step % names)
        number = step if joins and not episodes.is_open(name) else None
        episodes.decided(str(step), name, 1, number, now=0)
        episodes.expire(0)
        assert len(episodes._by_decision) <= 20
