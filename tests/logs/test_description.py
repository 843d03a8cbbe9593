"""What travels with a policy reads the next log, and a request, as the first log was read."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tfrl import UsageError, read_log
from tfrl.logs.read import arguments_like
from tfrl.logs.rows import RowEncoder
from tfrl.logs.spaces import spaces_for
from tfrl.logs.view import LogView
from tfrl.spaces.description import Spaces

VISITS = pd.DataFrame(
    {
        "user": [1, 1, 2, 2],
        "country": ["BR", "br", "BR", " de"],
        "zip": ["a1", "A1", "7", "7"],
        "age": [30, None, 41.5, 20],
        "member": ["yes", "no", "no", "yes"],
        "order_value": [5, 0, 0, 9],
        "offer": ["x", "y", "x", "y"],
        "reward": [1, 0, 0, 1],
    }
)
COLUMNS = "episode=user,action=offer,ignore=order_*,categorical=zip"


def stored(log, parametric=False):
    return Spaces.from_dict(
        json.loads(json.dumps(spaces_for(log, parametric=parametric).to_dict()))
    )


@pytest.fixture(scope="module")
def spaces():
    return stored(read_log(VISITS, columns=COLUMNS, time_limit=2))


def test_the_next_log_is_read_as_the_first_was(spaces, caplog):
    log = read_log(VISITS.iloc[:, ::-1].assign(new=1), **arguments_like(spaces.features["reading"]))
    assert [feature.name for feature in log.schema.features] == ["country", "zip", "age", "member"]
    assert (log.lengths.tolist(), log.truncated.sum()) == ([2, 2], 2)
    assert log.schema.features[1].categories == ("7", "A1", "a1")
    assert (
        read_log(
            VISITS.drop(columns="order_value"), **arguments_like(spaces.features["reading"])
        ).num_episodes
        == 2
    )
    assert not caplog.records


def test_given_arguments_win_and_another_structure_is_a_warning(spaces, caplog):
    arguments = arguments_like(
        spaces.features["reading"], columns="reward=order_value,ignore=age", time_limit=0
    )
    log = read_log(VISITS, **arguments)
    assert (log.returns.tolist(), log.terminated.sum(), log.states.shape[1]) == ([5, 9], 2, 3)
    assert (
        read_log(
            VISITS.drop(columns="user"), **arguments_like(spaces.features["reading"])
        ).num_episodes
        == 4
    )
    assert "lacks the column user, which held the episode" in caplog.text
    with pytest.raises(UsageError, match="no column 'gain'"):
        read_log(VISITS, **arguments_like(spaces.features["reading"], columns="reward=gain"))


def test_a_stored_time_limit_yields_to_longer_episodes(spaces, caplog):
    assert read_log(
        VISITS.assign(user=1), **arguments_like(spaces.features["reading"])
    ).lengths.tolist() == [4]
    assert "more than the time limit of 2 in the policy's own log" in caplog.text


def test_rows_become_the_inputs_that_training_had(spaces):
    log = read_log(VISITS, columns=COLUMNS)
    inputs = RowEncoder(spaces)(VISITS.to_dict("records"))["observation"]
    np.testing.assert_array_equal(
        inputs, LogView(log, spaces).state(log.observation)["observation"]
    )
    assert inputs[:, 0].tolist() == [0, 0, 0, 1]
    assert RowEncoder(spaces).schema.features[0].codes() == {"BR": 0, "br": 0, "de": 1}


def test_declared_categories_keep_their_case_in_requests_and_later_logs():
    spaces = stored(read_log(VISITS[1:], columns=COLUMNS))
    rows = [{"Country": "De", "zip": code, "member": True} for code in ("a1", "A1", 7, 7.0)]
    assert RowEncoder(spaces)(rows)["observation"][:, :2].tolist() == [
        [1, -1],
        [1, 1],
        [1, 0],
        [1, 0],
    ]
    later = read_log(VISITS, **arguments_like(spaces.features["reading"]))
    assert LogView(later, spaces).state(later.observation)["observation"][0, 1] == -1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"agee": 3}, "Row 1 has the unknown feature 'agee'. Did you mean 'age'"),
        ({"age": "old"}, "'age' must be a finite number, got 'old'"),
        ({"age": 1e39}, "'age' must be a finite number"),
        ({"age": 1, "AGE": 2}, "'age' twice"),
        ({"member": {}}, "'member' must be a finite number, got {}"),
        ({"age": [0] * 2_000_000}, "'age' must be a finite number, got a list of 2,000,000"),
    ],
)
def test_a_bad_row_is_refused_by_its_field(spaces, change, message):
    with pytest.raises(UsageError, match=message):
        RowEncoder(spaces)([{"country": "de", "zip": "7", "member": 1, **change}])


def test_maps_and_candidates_may_be_nested_as_in_the_log():
    states = [{"a": 1, "v": [2, 3]}, {"v": [4, 5]}]
    offers = [[{"price": 1}, {"price": 2, "new": 1}], [{"price": 3}]]
    log = read_log({"state": states, "action": [1, 0], "candidates": offers, "reward": [0, 1]})
    spaces = stored(log, parametric=True)
    observation, mask = LogView(log, spaces).inputs(log.observation, log.offered(log.state_index))
    for rows in (states, [{"state": {**state, "unseen": 1}} for state in states]):
        inputs = RowEncoder(spaces)(rows, offers)
        np.testing.assert_array_equal(inputs["observation_state"], observation["state"])
        np.testing.assert_array_equal(inputs["observation_candidates"], observation["candidates"])
        np.testing.assert_array_equal(inputs["action_mask"], mask)


def test_encoding_rows_needs_neither_tensorflow_nor_pyarrow():
    code = "import sys, tfrl.logs.rows; assert not {'tensorflow', 'pyarrow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
