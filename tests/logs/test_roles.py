"""A column gets a role from the user or a convention. Two plausible readings are a question."""

import json
import re

import numpy as np
import pytest

from tfrl import UsageError, read_log
from tfrl.formats.logs import upgrade_datasets
from tfrl.logs.read import arguments_like
from tfrl.logs.rows import RowEncoder
from tfrl.logs.spaces import spaces_for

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


def steps_with_info(key="info", written=dict, state="obs"):
    """Three steps whose masks allow every logged action under both readings."""
    masks = [[1, 1, 0], [1, 0, 1], [1, 0, 0]]
    infos = [written({"prob": 1.0, "action_mask": mask}) for mask in masks]
    return [
        {"episode": 0, state: [i], "action": 0, "reward": 1, "truncated": i == 2, key: info}
        for i, info in enumerate(infos)
    ]


def printed(info):
    return str(info | {"action_mask": np.array(info["action_mask"], np.int8)})


@pytest.mark.parametrize("layout", ["map", "no state", "json", "printed", "flat", "rllib"])
def test_a_mask_in_the_info_is_a_question(layout, tmp_path):
    source = {
        "no state": steps_with_info(state="x"),
        "json": steps_with_info("infos", json.dumps),
        "printed": steps_with_info(written=printed),
        "flat": steps_with_info("info.action_mask", lambda info: info["action_mask"]),
    }.get(layout, steps_with_info())
    if layout == "rllib":
        keys = {"eps_id": "episode", "obs": "obs", "actions": "action", "rewards": "reward"}
        keys |= {"truncateds": "truncated", "infos": "info"}
        batch = {name: [row[key] for row in source] for name, key in keys.items()}
        source = tmp_path / "output.json"
        source.write_text(json.dumps({"type": "SampleBatch", **batch}))
    with pytest.raises(UsageError, match="own state, or of the next") as question:
        read_log(source)
    own, following, neither = re.findall(r"\w*action_mask=\S*", str(question.value))
    for columns, expected in [
        (own, [[0, 1, -1], [0, -1, 2]]),
        (following, [[0, -1, -1], [0, 1, -1]]),
    ]:
        log = read_log(source, columns=columns)
        for one in (log, read_log(source, **arguments_like(log.reading))):
            assert one.offered(one.state_index)[:2].tolist() == expected
            assert len(names(one)) == 1
    assert read_log(source, columns=neither).possible is None


def test_a_mask_in_the_info_is_no_question_where_it_is_settled():
    rows = steps_with_info()
    assert read_log(rows, columns="ignore=info").possible is None
    assert read_log(rows, **arguments_like({"columns": {"state": ["obs"]}})).possible is None
    in_state = [row | {"obs": {"x": 1, "action_mask": [1, 0, 1]}} for row in rows]
    assert read_log(in_state).possible[0].tolist() == [0, -1, 2]


def test_propensities_give_no_verdict_without_the_first_steps_masks():
    rows = [row | {"propensity": 0.5} for row in steps_with_info()]
    assert read_log(rows, columns="action_mask=info.action_mask").no_verdict is None
    assert "first steps" in read_log(rows, columns="next_action_mask=info.action_mask").no_verdict


def test_a_request_may_hold_its_mask_in_the_info_as_the_log_did():
    rows = steps_with_info()
    log = read_log(rows, columns="action_mask=info.action_mask")
    encoder = RowEncoder(spaces_for(log, parametric=False))
    requests = encoder.split(rows)
    assert np.array_equal(requests.masks, [row["info"]["action_mask"] for row in rows])
    assert len(next(iter(encoder(requests.rows).values()))) == 3
