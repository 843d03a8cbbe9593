"""Rows become the right transitions, whatever their layout."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfrl import UsageError, read_log

NAN = np.nan


def rows(names, *values):
    return [dict(zip(names.split(), row, strict=True)) for row in values]


def moves(log):
    """(state, next state or None, how it ends) for a log whose state is one number."""
    ends = np.where(log.terminated, "terminated", np.where(log.truncated, "truncated", ""))
    following = np.where(log.has_next, log.next_observation[:, 0], None)
    return list(zip(log.observation[:, 0].tolist(), following.tolist(), ends.tolist(), strict=True))


@given(
    st.lists(st.integers(1, 5), min_size=1, max_size=6), st.randoms(), st.sampled_from([1, 99, 0.5])
)
def test_rows_in_any_order_join_within_their_episodes(lengths, random, unit):
    table = [
        {"episode": f"e{e}", "step": t * unit, "x": 10 * e + t, "action": 0, "reward": t}
        for e, length in enumerate(lengths)
        for t in range(length)
    ]
    expected = [
        (10 * e + t, None, "terminated") if t == length - 1 else (10 * e + t, 10 * e + t + 1, "")
        for e, length in enumerate(lengths)
        for t in range(length)
    ]
    random.shuffle(table)
    log = read_log(table)
    assert moves(log) == expected
    assert log.lengths.tolist() == lengths
    assert (log.time_gap[log.has_next] == unit).all()


def test_a_log_of_one_truncated_step_loads_and_bootstraps():
    table = rows("state action reward next_state truncated", (1, 0, 1, 2, True))
    assert moves(read_log(table)) == [(1, 2, "truncated")]


FINAL_STATES = rows(
    "episode step x action reward",
    *[(e, t, 10 * e + t, 0, -1) for e, length in enumerate([2, 1, 2]) for t in range(length)],
    *[(e, None, 10 * e + 9, None, None) for e in range(3)],
)


@pytest.mark.parametrize(
    ("time_limit", "longest"),
    [(None, "truncated"), (2, "truncated"), (0, "terminated"), (5, "terminated")],
)
def test_rows_without_an_action_are_final_states_and_a_time_limit_truncates(time_limit, longest):
    log = read_log(FINAL_STATES, time_limit=time_limit)
    assert moves(log) == [
        (0, 1, ""),
        (1, 9, longest),
        (10, 19, "terminated"),
        (20, 21, ""),
        (21, 29, longest),
    ]
    assert ("Inferred a time limit of 2 steps" in str(log)) == (time_limit is None)


def test_an_episode_longer_than_the_declared_limit_is_refused():
    with pytest.raises(UsageError, match="2 steps, more than the time limit of 1"):
        read_log(FINAL_STATES, time_limit=1)


def test_done_is_terminal_unless_a_timeout_or_a_declared_limit_says_otherwise():
    table = rows("x action reward done", (0, 0, 0, 0), (1, 0, 0, 1), (2, 0, 0, 1))
    assert read_log(table).terminated.tolist() == [False, True, True]
    limited = read_log(table, time_limit=2)
    assert moves(limited) == [(0, 1, ""), (1, None, "truncated"), (2, None, "terminated")]
    assert "no value is bootstrapped" in str(limited)
    timeouts = [{**row, "timeout": row["x"] == 2} for row in table]
    assert read_log(timeouts).truncated.tolist() == [False, False, True]


def test_loose_transitions_are_never_taken_for_terminal():
    log = read_log(rows("x next_x action reward", (1, 2, 0, 0), (2, 3, 0, 0), (7, 8, 0, 0)))
    assert moves(log) == [(1, 2, ""), (2, 3, "truncated"), (7, 8, "truncated")]


def test_a_gap_in_time_is_kept_and_missing_rows_cut_the_episode():
    names = "episode step x next_x action reward terminated"
    log = read_log(rows(names, (0, 0, 0, 1, 0, 0, 0), (0, 3, 1, 2, 0, 0, 0), (0, 9, 5, 6, 0, 0, 1)))
    assert moves(log) == [(0, 1, ""), (1, 2, "truncated"), (5, 6, "terminated")]
    assert log.time_gap.tolist() == [3, 1, 1]
    assert log.breaks == 1


def test_times_order_rows_without_discounting_and_ambiguous_dates_are_refused():
    table = rows(
        "episode timestamp x action reward",
        (0, "2024-02-01T10:00:00+02:00", 1, 0, 0),
        (0, "2024-02-01T09:00:00Z", 2, 0, 0),
        (0, "2024-01-31T23:00:00Z", 0, 0, 0),
    )
    log = read_log(table)
    assert log.observation[:, 0].tolist() == [0, 1, 2]
    assert log.time_gap.tolist() == [1, 1, 1]
    table[1]["timestamp"] = "01/02/2024"
    with pytest.raises(UsageError, match="row 2, column 'timestamp': '01/02/2024' is not a number"):
        read_log(table)


def test_copies_of_a_row_are_dropped_and_rivals_are_refused():
    table = rows("episode step x action reward", (0, 0, 1, 0, 1), (0, 1, 2, 0, 1), (0, 0, 1, 0, 1))
    assert "Dropped 1 rows that repeat another" in str(read_log(table))
    assert read_log(table).returns.tolist() == [2]
    table[2]["x"] = 5
    with pytest.raises(UsageError, match=r"row 3, column 'step'.* other values, in .*row 1"):
        read_log(table)


def test_an_action_may_not_be_missing_inside_an_episode():
    table = rows("episode step action reward", (0, 0, None, 0), (0, 1, 0, 1))
    with pytest.raises(UsageError, match="row 1, column 'action': an empty value is no action"):
        read_log(table)


def test_identifiers_stay_text(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("episode,zip,action,reward\n007,01234,0,1\n7,1234,0,2\n")
    log = read_log(path, columns="categorical=zip")
    assert log.num_episodes == 2
    assert log.schema.features[0].categories == ("1234", "01234")


def test_columns_names_any_layout_and_reports_what_it_left_out():
    frame = pd.DataFrame({"Ad": ["b", "a"], "Paid": [1, 0], "u_2": [5, 6], "u_1": [3, 4], "z": 0})
    log = read_log(frame, columns="action=ad,reward=paid,state=u_*")
    assert log.observation.tolist() == [[3, 5], [4, 6]]
    assert (log.action.tolist(), log.reward.tolist()) == ([1, 0], [1, 0])
    assert "Columns not used: z." in str(log)
    assert "one-step (bandit)" in str(log)
    with pytest.raises(UsageError, match="no column 'Pad' for the reward. Did you mean 'Paid'"):
        read_log(frame, columns={"action": "Ad", "reward": "Pad"})
    with pytest.raises(UsageError, match="unknown role 'rewrd'. Did you mean 'reward'"):
        read_log(frame, columns="rewrd=Paid")


SPARSE = [{"10": 1.0, "2": 2.0}, {"7": 3.0}]


@pytest.mark.parametrize(
    "cells",
    [
        SPARSE,
        ['{"10": 1, "2": 2}', "{'7': 3.0}"],
        pa.array([list(row.items()) for row in SPARSE], pa.map_(pa.string(), pa.float64())),
    ],
    ids=["structs", "text", "maps"],
)
def test_sparse_maps_get_a_column_for_each_key(cells):
    log = read_log({"state": cells, "action": [0, 1], "reward": [0, 0]})
    assert [feature.name for feature in log.schema.features] == ["2", "7", "10"]
    np.testing.assert_array_equal(log.observation, [[2, NAN, 1], [NAN, 3, NAN]])


def test_lists_must_keep_their_length():
    columns = {"state": ["[1. 2.]", "[3, 4]", "[5]"], "action": [0, 0, 0], "reward": [0, 0, 0]}
    with pytest.raises(UsageError, match="row 3, column 'state': .* does not have 2 items"):
        read_log(columns)


def test_states_and_next_states_share_their_categories():
    table = rows("city next_city action reward", ("Oslo", "Bern", 0, 0), (None, "Oslo", 0, 0))
    log = read_log(table)
    assert log.schema.features[0].categories == ("Bern", "Oslo")
    np.testing.assert_array_equal(log.observation, [[1], [NAN]])
    np.testing.assert_array_equal(log.next_observation, [[0], [1]])


@pytest.mark.parametrize(
    "offers", [[["a", "c"], ["c", "b"]], ["a|c", "c|b"], ["['a', 'c']", '["c","b"]']]
)
def test_named_actions_keep_their_possible_sets(offers):
    columns = {
        "episode": [0, 0],
        "action": ["c", "c"],
        "possible_actions": offers,
        "reward": [0, 0],
    }
    log = read_log({**columns, "action_probabilities": [[0.9, 0.1], [0.3, 0.7]]})
    assert log.schema.action_names == ("a", "b", "c")
    assert log.offered(log.state_index).tolist() == [[0, 2], [2, 1]]
    assert log.offered(log.next_state_index)[0].tolist() == [2, 1]
    assert log.propensity.tolist() == [0.1, 0.3]
    with pytest.raises(UsageError, match="row 2, column 'action': 'a' is not among the row's"):
        read_log({**columns, "action": ["a", "a"]})


def test_a_mask_numbers_the_actions_even_those_never_taken():
    columns = {"action": [0, 2], "action_mask": [[1, 1, 0, 0], [0, 0, 1, 1]], "reward": [0, 0]}
    log = read_log(columns)
    assert log.offered(log.state_index).tolist() == [[0, 1, -1, -1], [-1, -1, 2, 3]]
    with pytest.raises(UsageError, match="row 2, column 'action': 4 is outside the possible"):
        read_log({**columns, "action": [0, 4]})


@pytest.mark.parametrize("actions", [[1, 0], [{"price": 2}, {"price": 3, "new": 1}]])
def test_candidates_are_chosen_by_position_or_by_their_features(actions):
    candidates = [[{"price": 1}, {"price": 2, "new": 0}], [{"price": 3, "new": 1}]]
    log = read_log({"action": actions, "candidates": candidates, "reward": [0, 0]})
    assert [feature.name for feature in log.schema.action_features] == ["new", "price"]
    assert log.action_table[log.action].tolist() == [[0, 2], [1, 3]]
    assert log.action_slot.tolist() == [1, 0]
    assert (log.offered(log.state_index) >= 0).sum(axis=1).tolist() == [2, 1]


def test_a_catalogue_gives_features_to_actions():
    catalogue = {"item_id": [30, 10, 20], "price": [3.5, 1.5, 2.5]}
    log = read_log({"item_id": [20, 30], "click": [0, 1]}, action_features=catalogue)
    assert log.schema.action_names == (10, 20, 30)
    assert log.action_table[log.action, 0].tolist() == [2.5, 3.5]
    with pytest.raises(UsageError, match="row 1, column 'item_id': 40 is not among the actions"):
        read_log({"item_id": [40], "click": [0]}, action_features=catalogue)


@pytest.mark.parametrize(
    "action", [{"action": np.array([[0.5, 1], [2, 3]])}, {"action_1": [1, 3], "action_0": [0.5, 2]}]
)
def test_continuous_actions_may_have_densities_above_one(action):
    log = read_log({**action, "reward": [0, 0], "log_prob": np.log([4, 0.5])})
    assert log.continuous
    assert log.action.tolist() == [[0.5, 1], [2, 3]]
    np.testing.assert_allclose(log.propensity, [4, 0.5])


def test_a_split_keeps_episodes_whole_and_apart():
    table = [
        {"episode": e, "x": e, "action": 0, "reward": 1} for e in range(10) for _ in range(e + 1)
    ]
    training, held_out = read_log(table).split(0.3, seed=1)
    assert held_out.num_episodes == 3
    assert sorted([*training.returns, *held_out.returns]) == list(range(1, 11))
    assert (held_out.observation[:, 0] + 1 == held_out.returns[held_out.episode]).all()
