"""Late, repeated, corrected and missing outcomes, from journals with made-up times."""

import json

import numpy as np
import pytest
from gymnasium import spaces as gym

import tfrl
from tfrl.configs.online import OnlineConfig
from tfrl.logs.decision_files import DECISIONS_SUFFIX, REWARDS_SUFFIX, DecisionWriter
from tfrl.logs.outcomes import Outcome
from tfrl.online.backlog import Backlog
from tfrl.online.journal import FileJournal
from tfrl.online.ledger import Ledger
from tfrl.online.records import ALLOWED, Records
from tfrl.online.steps import Step

OFFERS = gym.Dict({"user": gym.Box(0, 1, (1,)), "candidates": gym.Box(0, 9, (3, 1))})
LISTS = tfrl.Spaces(OFFERS, gym.Discrete(3), masked=True)


class Book:
    """A ledger whose decisions are named by their observations."""

    def __init__(self, step_info=(), **settings):
        self.learned, self.left_out, self.episodes = [], [], []
        config = OnlineConfig(**{"reward_timeout": 10, "episode_timeout": 100} | settings)
        finish = lambda *episode: self.episodes.append(episode)  # noqa: E731
        self.ledger = Ledger(config, step_info, step_info, True, self.settle, finish)

    def settle(self, step, is_complete):
        if is_complete:
            self.learned.append((step.id, step.outcome.reward or 0, step.result["x"]))
        else:
            self.left_out.append(step.id)

    def ask(self, name, episode=None, time=0):
        self.ledger.decided(Step(name, {"x": name}, [0], 0.0, None, {}, {}), episode, time, None)

    def tell(self, name, reward=None, time=0, **outcome):
        self.ledger.reported(name, Outcome(reward, **outcome), time)


def test_an_outcome_may_come_in_parts_and_the_last_reward_holds():
    book = Book(["heat"])
    for name in "abc":
        book.ask(name, "pump")
    book.tell("c", terminated=True, next={"x": "end"})
    book.tell("b", 5, info={"heat": 1})
    book.tell("b", 2)
    book.tell("c", 3, info={"heat": 2})
    book.tell("a", 1)
    assert not book.learned
    book.tell("a", info={"heat": 4})
    assert book.learned == [("a", 1, "b"), ("b", 2, "c"), ("c", 3, "end")]
    assert book.episodes == [(6, 3, {"heat": 7})]


def test_an_end_that_is_told_late_splits_the_episodes_of_one_id():
    book = Book()
    for name in "abcd":
        book.ask(name, "pump")
    book.tell("b", 2, truncated=True)
    for name in "ac":
        book.tell(name, 1)
    # What came after b is another episode's first observation, and not its result.
    assert (book.learned, book.left_out) == ([("a", 1, "b"), ("c", 1, "d")], ["b"])
    assert book.episodes == [(3, 2, {})]


@pytest.mark.parametrize(
    ("meaning", "other_reward", "is_zero"),
    [("zero", -1, True), ("unknown", 1, False), (None, 1, True), (None, -1, False)],
)
def test_a_missing_reward_means_what_it_means_in_a_log(meaning, other_reward, is_zero, caplog):
    book = Book(missing_reward=meaning)
    book.ask("a", "pump", time=0)
    book.ask("b", "pump", time=50)
    book.tell("b", other_reward, time=59, terminated=True)
    assert not book.learned
    book.ask("c", time=60)
    assert book.learned == [*[("a", 0, "b")] * is_zero, ("b", other_reward, "b")]
    assert ("missing_reward=zero" in caplog.text) == (meaning is None and not is_zero)


def test_clicks_are_not_learned_ahead_of_the_decisions_that_got_none():
    book = Book(missing_reward="zero")
    for time, name in enumerate("abc"):
        book.ask(name, time=time)
    book.tell("b", 1, time=3)
    assert not book.learned
    book.ask("d", time=10.5)
    assert [step[:2] for step in book.learned] == [("a", 0), ("b", 1)]


def test_quiet_episodes_are_closed_and_forgotten(caplog):
    book = Book()
    for time in range(1000):
        book.ask(f"first {time}", f"visit {time}", time)
        book.ask(f"last {time}", f"visit {time}", time)
        book.tell(f"first {time}", 1, time)
        book.tell(f"last {time}", 1, time)
    assert len(book.ledger.open) == len(book.ledger) == 100
    assert (len(book.learned), len(book.left_out), len(book.episodes)) == (1000, 900, 900)
    assert caplog.text.count("episode_timeout") == 1


def test_an_episode_goes_quiet_also_where_nothing_else_is_asked():
    book = Book()
    book.ask("friday", "pump")
    book.tell("friday", 1)
    book.ask("monday", "pump", time=101)
    assert (book.learned, book.left_out, book.episodes) == ([], ["friday"], [(1, 1, {})])


def test_a_log_holds_an_overruling_action_that_the_mask_forbade(tmp_path):
    spaces = tfrl.Spaces(gym.Box(0, 1), gym.Discrete(3, start=-1), masked=True)
    manifest = {"id": "a", "action_names": None, "spaces": spaces.to_dict()}
    line = {"observation": [0], "action": -1, "propensity": 0.5, "action_mask": [True, True, False]}
    writer = DecisionWriter(tmp_path, "zero")
    ids = writer.write_decisions({"version": 1, "manifest": manifest}, [line] * 2)
    writer.write_rewards([{"id": ids[1], "reward": 1, "action": 1}])
    assert tfrl.read_log(tmp_path).action.tolist() == [0, 2]


def test_a_log_leaves_out_the_episode_of_an_action_beyond_its_list(tmp_path):
    manifest = {"id": "a", "action_names": None, "spaces": LISTS.to_dict()}
    line = {"observation": [0], "candidates": [[1], [2]], "action": 0, "propensity": 0.5}
    lines = [line | {"episode": name} for name in "aabb"]
    writer = DecisionWriter(tmp_path, "zero")
    ids = writer.write_decisions({"version": 1, "manifest": manifest}, lines)
    writer.write_rewards(
        [{"id": x, "reward": n + 1, "terminated": n % 2 == 1} for n, x in enumerate(ids)]
    )
    writer.write_rewards([{"id": ids[1], "action": 2}])
    log = tfrl.read_log(tmp_path)
    assert log.reward.tolist() == [3, 4] and "not among their decisions' candidates" in str(log)
    writer.write_rewards([{"id": ids[1], "action": 1}])
    assert tfrl.read_log(tmp_path).action.tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize(
    ("count", "chosen", "done", "slot"),
    [(2, 0, 1, [1]), (2, 0, 2, []), (5, 0, 2, [2]), (5, 0, 3, []), (5, 4, 2, []), (5, 4, 4, [2])],
)
def test_a_reward_goes_to_no_other_candidate_than_the_one_shown(count, chosen, done, slot):
    records, candidates = Records(LISTS), [[x] for x in range(count)]
    line = {"id": "a", "observation": [1], "candidates": candidates, "action": chosen}
    assert records.read_action(done, Step.of(line, records, 0).listed) == slot


def test_a_memory_goes_on_only_at_the_top_of_a_column():
    backlog = Backlog(4, 2, piece=4, max_reserve=8, clears_memory=True)
    for episode, first in ((1, 5), (2, 5), (3, 5), (4, 0)):
        for number in (first, first + 1):
            backlog.add(Step(f"{episode}.{number}", {}, [0], 0, [number], {}, {}, episode, number))
    columns = [[step.id for step in column] for column in backlog.take_columns()]
    assert columns == [["1.5", "1.6", "4.0", "4.1"], ["2.5", "2.6"]]


def test_a_journal_is_read_once_in_the_order_of_time(tmp_path, caplog):
    def append(name, *times, tail=""):
        with (tmp_path / name).open("a") as file:
            file.write("".join(json.dumps({"time": time}) + "\n" for time in times) + tail)

    def times():
        return [(is_report, x["time"]) for is_report, x in iter(journal.read, None)]

    old, new = (f"v-{digit * 16}{DECISIONS_SUFFIX}" for digit in "ab")
    rewards, journal = f"r-{'c' * 16}{REWARDS_SUFFIX}", FileJournal(tmp_path)
    append(old, 1, 4, tail='{"time": 9')
    append(new, 2, tail='nonsense\n{"time":')
    append(rewards, 2, 3)
    assert times() == [(False, 1), (False, 2), (True, 2), (True, 3), (False, 4)]
    assert caplog.text.count("damaged") == 1
    append(new, tail="5}\n")
    append(rewards, 6)
    (tmp_path / "monday").mkdir()
    (tmp_path / new).rename(tmp_path / "monday" / new)
    position, journal = journal.position, FileJournal(tmp_path)
    journal.position = position
    assert times() == [(False, 5), (True, 6)]


def test_nested_spaces_come_back_from_their_lines():
    observations = gym.Dict(
        {
            "time": gym.Box(0, 2e9, (1,), np.float64),
            "parts": gym.Tuple([gym.Discrete(3, start=5), gym.Box(0, 255, (5, 5), np.uint8)]),
        }
    )
    actions = gym.Dict(
        {"valve": gym.Box(10, 20, (2,)), "gear": gym.MultiDiscrete([2, 3], start=[1, 1])}
    )
    spaces = tfrl.Spaces(observations, actions, masked=True)
    records, mask = Records(spaces), [1, 0, 0, 1, 1]
    observation, action = observations.sample(), actions.sample()
    line = json.loads(json.dumps(records.observation(observation, mask)))
    read = records.read_observation(line)
    assert read[ALLOWED].tolist() == mask
    for name, part in spaces.observation_layout.by_name(observation).items():
        np.testing.assert_array_equal(read[name], part)
    leaves = records.action_leaves(np.array(records.read_action(records.action(action), line)))
    scaled = spaces.action_layout.flatten(tfrl.to_policy_scale(spaces, action))
    for own, expected in zip(leaves, scaled, strict=True):
        np.testing.assert_allclose(own, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("count", "chosen", "slots", "mask"), [(2, 1, [0, 1, 0], [1, 1, 0]), (5, 4, [0, 1, 4], [1] * 3)]
)
def test_a_served_list_of_any_length_keeps_its_chosen_candidate(count, chosen, slots, mask):
    records = Records(LISTS)
    line = {
        "id": "a",
        "observation": [1],
        "candidates": [[x] for x in range(count)],
        "action": chosen,
    }
    step = Step.of(line, records, 0)
    offered = step.observation["observation_candidates"].ravel().tolist()
    assert (offered, step.observation[ALLOWED].tolist()) == (slots, mask)
    assert offered[step.action[0]] == chosen
