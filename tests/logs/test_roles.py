"""A column gets a role from the user or a convention. Two plausible readings are a question."""

import re

import numpy as np
import pytest

from tfrl import UsageError, read_log
from tfrl.formats.logs import upgrade_datasets
from tfrl.logs.read import arguments_like

LOOKALIKES = ["T", "t", "state", "State", "state_tax", "state_2023", "obs_count", "context", "obs"]
ORDINARY = ["age", "income", "humidity", "status", "observer", "total", "reward_points", "steps"]


def names(log):
    return [feature.name for feature in log.schema.features]


@pytest.mark.parametrize("seed", range(40))
def test_every_column_of_decisions_is_a_feature_unless_the_reader_asks(seed):
    rng = np.random.default_rng(seed)
    lookalike = [str(rng.choice(LOOKALIKES))] * int(seed % 4 > 0)
    features = rng.permutation([*rng.choice(ORDINARY, 2, replace=False), *lookalike]).tolist()
    columns = {name: rng.integers(rng.choice([2, 30]), size=20) for name in features}
    table = columns | {"action": rng.integers(3, size=20), "reward": rng.normal(size=20)}
    try:
        log = read_log(table)
    except UsageError as question:
        assert lookalike
        log = read_log(table, columns=re.findall(r"(?:state|step)=\S*", str(question))[-1])
    assert (sorted(names(log)), log.num_episodes) == (sorted(features), 20)
    assert log.observation.T.tolist() == [columns[name].tolist() for name in names(log)]
    assert names(read_log(table, **arguments_like(log.reading))) == names(log)


def test_a_temperature_is_not_taken_for_the_step():
    table = {"humidity": [1, 2, 3], "T": [20, 25, 18], "action": [0] * 3, "reward": [0] * 3}
    for more in ({}, {"episode": [0, 0, 0]}):
        with pytest.raises(UsageError, match="Add step=T to columns"):
            read_log(table | more)
    assert read_log(table, columns="step=T").lengths.tolist() == [2, 1]


@pytest.mark.parametrize(
    "order",
    [
        {"t": [0, 1, 0, 1]},
        {"T": [1, 2, 1, 2]},
        {"episode": [0, 1, 1, 0], "t": [1, 0, 1, 0]},
        {"episode": [0, 0, 1, 1], "t": [7, 8, 3, 4]},
        {"eps_id": [0, 0, 1, 1], "t": [8, 7, 3, 4]},
    ],
)
def test_a_column_t_that_counts_steps_needs_no_argument(order):
    assert read_log(order | {"action": [0] * 4, "reward": [0] * 4}).lengths.tolist() == [2, 2]


def test_columns_that_only_begin_with_state_are_a_question():
    table = {name: [1, 2] for name in ("age", "income", "state_tax", "state_population")}
    with pytest.raises(UsageError, match="state=state_tax,state_population,age,income for the sec"):
        read_log(table | {"action": [0, 1], "reward": [0, 1]})


@pytest.mark.parametrize("other", ["context", "item_id"])
def test_a_known_name_that_got_no_role_may_be_a_feature_beside_state(other):
    with pytest.raises(UsageError, match=f"state=state,{other} for the second"):
        read_log({"state": ["CA"], other: ["web"], "action": [0], "reward": [0]})


@pytest.mark.parametrize(
    "state",
    [
        {"state_0": 1, "state_1": 2},
        {"obs": [1, 2]},
        {"obs.x": 1, "obs.y": 2},
        {"obs[1]": 1, "obs[2]": 2},
    ],
)
def test_a_list_or_its_elements_are_the_whole_state(state):
    log = read_log([state | {"worker": 7, "action": 0, "reward": 0}])
    assert log.observation.tolist() == [[1, 2]]


def test_copies_are_dropped_where_times_order_rows_and_other_ties_stay():
    def row(minute, x, event):
        time = f"2025-03-04 10:0{minute}"
        return {"episode": 0, "time": time, "obs": [x], "action": 0, "reward": 1, "id": event}

    log = read_log([row(1, 5, 1), row(0, 4, 0), row(1, 6, 2), row(1, 5, 1), row(1, 5, 3)])
    assert log.observation[:, 0].tolist() == [4, 5, 6, 5]
    assert "Dropped 1 rows that repeat another" in str(log)


@pytest.mark.parametrize("stored", [{}, {"reading": {"columns": {"state": ["obs"]}}}])
def test_a_stored_run_that_took_a_mask_for_features_keeps_them(stored):
    features = ["x", "action_mask.0", "action_mask.1"]
    fitted = {"schema": {"features": [{"name": name} for name in features]}, **stored}
    run = upgrade_datasets({"log": {"reading": {"columns": None}}, "spaces": {"features": fitted}})
    reading = run["spaces"]["features"].get("reading") or run["log"]["reading"]
    rows = [{"obs": {"x": 1, "action_mask": [1, 0]}, "action": 0, "reward": 0}]
    log = read_log(rows, **arguments_like(reading))
    assert names(log) == names(read_log(rows, **arguments_like(log.reading))) == features
