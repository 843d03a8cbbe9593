"""No row that a policy learned from counts towards its verdict, whatever file it arrives in."""

import functools

import numpy as np
import pandas as pd
import pytest

import tfrl
from tfrl.configs.ope import OpeConfig
from tfrl.estimators.estimate import estimate
from tfrl.estimators.learned_rows import LearnedRows
from tfrl.estimators.policies import ColumnPolicy
from tfrl.estimators.unseen import LearnedLog, judge_unseen
from tfrl.logs.spaces import spaces_for


def decisions(rng, rows, numbers=0, segments=1, gain=0.0):
    """Action b pays `gain` more than action a."""
    action = rng.integers(2, size=rows)
    table = {f"x{i}": rng.normal(10.0 ** (i % 3), 1 + i % 4, rows) for i in range(numbers)}
    table["segment"] = [f"s{number}" for number in rng.integers(segments, size=rows)]
    table |= {"action": np.array(["a", "b"])[action], "propensity": 0.5}
    return pd.DataFrame(table | {"reward": gain * action + rng.normal(size=rows)})


def learned(table):
    log = tfrl.read_log(table)
    spaces = spaces_for(log, parametric=False)
    return LearnedRows.of(log, spaces), spaces


def copies(old, new):
    rows, spaces = learned(old)
    return rows.copies(LearnedRows.of(tfrl.read_log(new), spaces, rows))


CHANGES = {
    "none": lambda table: table,
    "columns reversed": lambda table: table[table.columns[::-1]],
    "a column added": lambda table: table.assign(extra=np.arange(len(table)) % 7),
    "a column altered": lambda table: table.assign(x0=0.0),
    "late rewards": lambda table: table.assign(reward=table.reward + 1),
    "float32": lambda table: table.astype({"x0": np.float32, "x1": np.float32}),
    "rounded": lambda table: table.round(3),
    "respelled": lambda table: table.assign(segment=table.segment.str.upper()),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("seed", range(3))
def test_exactly_the_learned_rows_are_found_in_any_shuffled_part(seed, change):
    rng = np.random.default_rng(seed)
    draw = functools.partial(decisions, rng, numbers=int(rng.choice([8, 20, 40])), segments=3)
    old = draw(int(rng.integers(200, 1000)))
    part = old.sample(frac=rng.uniform(0.2, 1), random_state=seed)
    mixed = pd.concat([part, draw(int(rng.integers(1, 1000)))], ignore_index=True)
    mixed = mixed.sample(frac=1, random_state=seed)
    found = copies(old, CHANGES[change](mixed))
    assert found.tolist() == (mixed.index < len(part)).tolist()


@pytest.mark.parametrize("segments", [1, 3, 300])
def test_rows_of_few_values_are_found_by_their_order_and_new_ones_are_not(segments):
    rng = np.random.default_rng(segments)
    old, new = (decisions(rng, 1000, segments=segments) for _ in range(2))
    found = copies(old, pd.concat([new[:500], old[300:], new[500:]]))
    # At a cut, the next row or two may repeat the old log's by chance.
    assert found[500:1200].all() and not found[:490].any() and not found[1200:].any()
    assert not copies(old, new).any()


def test_users_who_come_back_are_not_taken_for_their_old_rows():
    rng = np.random.default_rng(0)
    january = decisions(rng, 500, numbers=4)
    february = january.assign(**decisions(rng, 500)[["action", "reward"]])
    assert copies(january, pd.concat([january, february])).tolist() == [True] * 500 + [False] * 500


def verdict(old, new, **options):
    """Of the policy that takes the action with the highest mean reward in each segment of `old`."""
    best = old.groupby(["segment", "action"]).reward.mean().unstack().idxmax(axis=1)
    log, (rows, spaces) = tfrl.read_log(new), learned(old)
    (segment,) = (feature for feature in log.schema.features if feature.name == "segment")
    chosen = (best.reindex(segment.categories) == "b").to_numpy()[
        log.observation[:, -1].astype(int)
    ]
    by_state = np.zeros(len(log.states))
    by_state[log.state_index] = chosen == log.action
    config = OpeConfig(resamples=100)
    judge = functools.partial(estimate, policy=ColumnPolicy(by_state), config=config)
    return judge_unseen(judge, log, [(LearnedLog(rows), spaces)], **options)


@pytest.mark.parametrize("segments", [3, 30, 300])
def test_shuffled_copies_that_look_like_chance_earn_no_verdict_and_real_gains_do(segments):
    rng, flattered = np.random.default_rng(segments), []
    for kept, added in [(1, 0), (1, 1), (1, 2000), (0.5, 0), (0.5, 1000), (0.1, 0)] * 4:
        old, new = decisions(rng, 2000, segments=segments), decisions(rng, 2000, segments=segments)
        mixed = pd.concat([old.sample(frac=kept, random_state=0), new[:added]])
        flattered.append(verdict(old, mixed.sample(frac=1, random_state=0)).verdict)
    assert flattered.count("better") <= 0.05 * len(flattered)
    old, new = (decisions(rng, 2000, segments=segments, gain=0.7) for _ in range(2))
    result = verdict(old, new)
    assert (result.verdict, result.episodes, result.warnings[1:]) == ("better", 2000, ())
    shuffled = verdict(old, old.sample(frac=1, random_state=0))
    assert shuffled.verdict == "unknown" and "fresh=True" in shuffled.warnings[-1]


def test_fresh_settles_what_chance_leaves_open_but_no_proven_copy_counts():
    rng = np.random.default_rng(0)
    old = decisions(rng, 20_000, segments=300, gain=0.5)
    new = decisions(rng, 400, segments=300, gain=0.3)
    assert "may be among these" in verdict(old, new).reason
    assert verdict(old, new, fresh=True).verdict == "better"
    assert verdict(old, pd.concat([old, new]), fresh=True).episodes == 400


def test_an_episode_with_one_learned_row_is_left_out_whole():
    table = decisions(np.random.default_rng(0), 900, numbers=3).assign(episode=np.arange(900) // 3)
    result = verdict(table[:301], table)
    assert result.episodes == 300 - 101 and "learned from 101 episodes" in result.warnings[0]


def held_out_repeats(table):
    """The `id` of each held-out row that is taken for a copy, and of each that truly is one."""
    log = tfrl.read_log(table, columns="step_info=id")
    is_learned = np.isin(log.state_index, log.split(0.2)[0].state_index)
    found = LearnedRows.of(log, spaces_for(log, parametric=False)).repeats(log.episode, is_learned)
    ids = pd.Series(log.info["id"])
    copied = ids.isin(ids[is_learned]) | ids.duplicated()
    return list(ids[found & ~is_learned]), list(ids[copied & ~is_learned])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("length", [1, 7])
@pytest.mark.parametrize("numbers, segments", [(3, 1), (0, 5), (0, 900)])
def test_copies_within_a_log_are_found_and_nothing_else(seed, length, numbers, segments):
    rng = np.random.default_rng(seed)
    table = decisions(rng, 2100, numbers, segments).assign(id=range(2100))
    table = table.assign(reward=1.0 * (table.reward > 1), terminated=(table.id + 1) % length == 0)
    assert held_out_repeats(table) == ([], [])
    for dumps in ([table, table], [table[:1400], table[700:], table[1050:]]):
        joined = pd.concat(dumps)
        joined = joined.sample(frac=1, random_state=0) if numbers and length == 1 else joined
        found, expected = held_out_repeats(joined)
        # A stretch may go on by chance for a row or two.
        assert expected and set(expected) <= set(found) and len(found) <= len(expected) + 2


def test_episodes_that_share_a_start_or_an_end_are_no_copies():
    table = decisions(np.random.default_rng(0), 800, 2).assign(id=range(800))
    step = table.id % 100
    table.loc[(step < 2) | (step > 30), ["x0", "x1", "action", "reward"]] = [0.0, 0.0, "a", 0.0]
    table.loc[step > 30, "x0"] = step
    assert held_out_repeats(table.assign(terminated=step == 99)) == ([], [])
