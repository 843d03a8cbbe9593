"""The server's log without a server: no acknowledged reward is lost, and none is made up."""

import gzip
import json
import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces as gym

import tfrl
from tfrl.logs.decision_files import DecisionWriter
from tfrl.logs.demonstrations import learnable_steps
from tfrl.logs.read import arguments_like
from tfrl.spaces.description import Spaces

STATE = gym.Box(-np.inf, np.inf, (1,))


def decide(log, states, episodes=None, spaces=None, **fields):
    spaces = spaces or Spaces(STATE, gym.Discrete(2))
    header = {
        "version": 1,
        "manifest": {"id": "", "action_names": None, "spaces": spaces.to_dict()},
    }
    records = [
        {"observation": [state], "action": 1, "propensity": 0.5, "episode": episode, **fields}
        for state, episode in zip(states, episodes or [None] * len(states), strict=True)
    ]
    return log.write_decisions(header, records)


def reward(log, ids, rewards):
    assert not log.write_rewards(
        [{"id": x, "reward": r} for x, r in zip(ids, rewards, strict=True)]
    )


@pytest.mark.parametrize("seed", range(8))
def test_each_folder_has_every_acknowledged_outcome_of_its_decisions(tmp_path, seed):
    rng, live = np.random.default_rng(seed), tmp_path / "live"
    servers = [DecisionWriter(live, "zero") for _ in range(2)]
    ids, rewards, ends, moved_out = [], {}, set(), set()
    for turn in range(120):
        server = servers[which := rng.integers(2)]
        event = rng.choice(
            ["decide", "report", "restart", "move", "file away", "compress"],
            p=[0.3, 0.54, 0.04, 0.04, 0.04, 0.04],
        )
        files = sorted(live.glob("*.jsonl"))
        if event == "decide" or not ids:
            ids += decide(server, [len(ids)], [f"e{len(ids)}"])
        elif event == "restart":
            servers[which] = DecisionWriter(live, "zero")
        elif event == "move" and files:
            live.rename(tmp_path / f"day{turn}")
            moved_out = set(ids)
        elif event == "file away" and files:
            (live / str(turn)).mkdir()
            for file in live.glob("*.jsonl*"):
                file.rename(live / str(turn) / file.name)
        elif event == "compress":
            for file in files:
                file.with_name(f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes()))
                file.unlink()
        elif event == "report":
            kinds = [
                {"reward": turn - 60},
                {"terminated": True},
                {"reward": 5, "terminated": False},
            ]
            reports = [
                {"id": str(rng.choice(ids)), **kinds[kind]} for kind in rng.integers(3, size=3)
            ]
            never_issued = {"id": f"{rng.choice(ids)}999".replace("-0", "-"), "reward": 1}
            refused = server.write_rewards([*reports, never_issued])
            assert 3 in refused
            for index, report in enumerate(reports):
                if index in refused:
                    assert report["id"] in moved_out
                    continue
                rewards[report["id"]] = report.get("reward", rewards.get(report["id"], 0))
                ends |= {report["id"]} if report.get("terminated") else set()
    read = {}
    for folder in tmp_path.iterdir():
        if any(folder.rglob("*decisions*")):
            log = tfrl.read_log(folder)
            outcomes = zip(log.reward.tolist(), log.terminated.tolist(), strict=True)
            read |= zip((ids[int(x)] for x in log.observation[:, 0]), outcomes, strict=True)
    assert read == {own: (rewards.get(own, 0), own in ends) for own in ids}


def test_a_reward_follows_its_decision_out_of_the_log_until_a_restart(tmp_path):
    log = DecisionWriter(tmp_path / "live")
    ids = decide(log, [0, 1])
    (tmp_path / "live").rename(tmp_path / "monday")
    ids += decide(log, [2])
    reward(log, ids[:1], [5])
    reports = [{"id": own, "reward": 7} for own in ids[1:]]
    assert list(DecisionWriter(tmp_path / "live").write_rewards(reports)) == [0]
    assert [tfrl.read_log(tmp_path / x).reward.tolist() for x in ("monday", "live")] == [
        [5, 0],
        [7],
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_an_end_and_a_reward_both_hold_in_either_order(tmp_path, order):
    log = DecisionWriter(tmp_path)
    (own,) = decide(log, [0], ["a"])
    for report in [{"terminated": True}, {"reward": 5}][::order]:
        assert not log.write_rewards([{"id": own, **report}])
    read = tfrl.read_log(tmp_path)
    assert (read.reward.tolist(), read.terminated.tolist()) == ([5], [True])


def half_rewarded(folder, told, rewards=(-17.0, -19.0)):
    log = DecisionWriter(folder, told)
    reward(log, decide(log, range(4))[::2], rewards)
    return folder


@pytest.mark.parametrize(("meaning", "mean"), [("zero", -9), ("unknown", -18)])
def test_the_server_or_the_reader_is_told_what_no_reward_means(tmp_path, meaning, mean):
    told = tfrl.read_log(half_rewarded(tmp_path / "told", meaning))
    given = tfrl.read_log(half_rewarded(tmp_path / "not", None), missing_reward=meaning)
    assert [(log.returns.mean(), log.no_verdict) for log in (told, given)] == [(mean, None)] * 2


@pytest.mark.parametrize("told", [None, "zero", "unknown"])
@pytest.mark.parametrize(("meaning", "mean"), [("zero", -9), ("unknown", -18)])
def test_a_policy_in_a_column_is_read_with_the_same_missing_reward(tmp_path, told, meaning, mean):
    log = DecisionWriter(tmp_path, told)
    ids = [decide(log, [x], propensity=(x + 1) / 4)[0] for x in range(4)]
    reward(log, ids[::2], (-17, -19))
    result = tfrl.ope(tmp_path, "column:propensity", missing_reward=meaning, resamples=20)
    assert result.estimates["ips"].value == pytest.approx(mean)


def test_where_nobody_was_told_only_gains_are_read(tmp_path):
    for name, rewards in (("costs", (-17, 3)), ("zeros", (0, 1))):
        with pytest.raises(tfrl.UsageError, match="missing_reward=zero .* missing_reward=unknown"):
            tfrl.read_log(half_rewarded(tmp_path / name, None, rewards))
    clicks = tfrl.read_log(half_rewarded(tmp_path / "clicks", None, (1, 1)))
    assert (clicks.reward.tolist(), clicks.no_verdict) == ([1, 0, 1, 0], None)


def test_a_log_of_format_1_reads_with_zeros_and_gives_no_verdict(tmp_path):
    (file,) = half_rewarded(tmp_path, None).glob("*decisions*")
    header, rest = file.read_text().split("\n", 1)
    header = {key: value for key, value in json.loads(header).items() if key != "missing_reward"}
    file.write_text(f"{json.dumps(header | {'tfrl_decisions': 1})}\n{rest}")
    log = tfrl.read_log(tmp_path)
    assert log.reward.tolist() == [-17, 0, -19, 0]
    assert "2 decisions have no reward" in log.no_verdict
    assert tfrl.read_log(tmp_path, missing_reward="zero").no_verdict is None


def test_an_episode_counts_once_all_its_rewards_have_come(tmp_path):
    log = DecisionWriter(tmp_path, "unknown")
    ids = decide(log, range(6), [*"aababb"])
    with pytest.raises(tfrl.UsageError, match="No episode .* has all its rewards"):
        tfrl.read_log(tmp_path)
    reward(log, [ids[index] for index in (0, 1, 2, 5)], [-1, -2, -3, -6])
    # The id "a" is used again after its first episode.
    log.write_rewards([{"id": ids[1], "terminated": True}])
    read = tfrl.read_log(tmp_path)
    assert read.returns.tolist() == [-3]
    assert "favours short ones" in read.no_verdict


@pytest.mark.parametrize("count", [10_000, 30_000])
def test_one_long_list_of_candidates_does_not_fill_the_memory(tmp_path, count):
    observation = gym.Dict(state=STATE, candidates=gym.Box(-np.inf, np.inf, (2, 1)))
    spaces, log = Spaces(observation, gym.Discrete(2), masked=True), DecisionWriter(tmp_path)
    for rows, slots in ((2500, 2), (1, count), (2500, 2)):
        offer = {"candidates": [[slots + x] for x in range(slots)], "action_mask": [True] * slots}
        decide(log, range(rows), spaces=spaces, **offer)
    tracemalloc.start()
    read = tfrl.read_log(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(read) == 5001 and peak < 50e6
    assert read.action_table[read.action[2499:2502], 0].tolist() == [3, count + 1, 3]
    assert read.propensity[2499:2502].tolist() == [0.5, 1, 0.5]
    assert (read.offered(read.state_index[2499:2502]) >= 0).sum(axis=1).tolist() == [2, 1, 2]


def test_served_actions_stay_in_units_for_a_policy_whose_own_log_was_normalized(tmp_path):
    spaces, stored = Spaces(STATE, gym.Box(-2, 2, (1,))), {"action_scale": "normalized"}
    decide(DecisionWriter(tmp_path), [0.0], spaces=spaces, action=[1.0])
    rows = [{"x": 0.0, "action": [0.5], "reward": 0}]
    for source in (tmp_path, rows):
        log = tfrl.read_log(source, **arguments_like(stored))
        # A torque of 1, in the policy's scale.
        assert learnable_steps(log, spaces).action.tolist() == [[0.5]]
