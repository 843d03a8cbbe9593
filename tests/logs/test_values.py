"""Identifiers, dates, words and the order of features survive every format."""

import decimal
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from tfrl import UsageError, read_demonstrations, read_log

FORMATS = ["csv", "jsonl", "json", "rows", "parts"]


def source(tmp_path, kind, rows):
    if kind == "rows":
        return rows
    if kind == "parts":
        for index, row in enumerate(rows):
            (tmp_path / f"{index}.jsonl").write_text(json.dumps(row))
        return tmp_path
    texts = {
        "csv": lambda: pd.DataFrame(rows, dtype=object).to_csv(index=False),
        "jsonl": lambda: "\n".join(map(json.dumps, rows)),
        "json": lambda: json.dumps(rows),
    }
    (tmp_path / "log").write_text(texts[kind]())
    return tmp_path / "log"


def names(log):
    return [feature.name for feature in log.schema.features]


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("base", [2**53, 2**63, 10**25, 10**40])
def test_long_identifiers_are_never_rounded(tmp_path, kind, base):
    ids = [7, base, base + 1, base + 2]
    rows = [
        {"episode": i, "shop": i, "action": i, "possible_actions": ids, "reward": 1} for i in ids
    ]
    log = read_log(source(tmp_path, kind, rows), columns="categorical=shop")
    assert log.num_episodes == 4
    assert log.schema.features[0].categories == tuple(map(str, ids))
    assert [int(log.schema.action_names[index]) for index in log.action] == ids


@pytest.mark.parametrize("kind", [pa.uint64(), pa.decimal128(20, 0)])
def test_long_identifiers_join_a_catalogue_and_parts_of_other_types(tmp_path, kind):
    ids = pa.array([decimal.Decimal(2**63 + i) for i in range(2)]).cast(kind)
    (tmp_path / "log").mkdir()
    pyarrow.parquet.write_table(pa.table({"action": ids, "reward": [0, 1]}), tmp_path / "log/a.pq")
    (tmp_path / "log/b.csv").write_text("action,reward\n5,1\n")
    (tmp_path / "items.csv").write_text(f"id,price\n{2**63 + 1},2\n{2**63},1\n5,3\n")
    log = read_log(tmp_path / "log", action_features=tmp_path / "items.csv")
    assert log.schema.action_names == (5, 2**63, 2**63 + 1)
    assert log.action_table[log.action, 0].tolist() == [1, 2, 3]


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("clock", ["step", "timestamp"])
def test_nanoseconds_order_rows(tmp_path, kind, clock):
    start = 1_798_000_000 * 10**9
    rows = [{"episode": 0, clock: start + t, "x": t, "action": 0, "reward": 0} for t in (2, 0, 1)]
    log = read_log(source(tmp_path, kind, rows))
    assert (log.observation[:, 0].tolist(), log.time_gap.tolist()) == ([0, 1, 2], [1, 1, 1])


def test_identifiers_that_arrive_as_floats_are_a_warning(caplog):
    read_log(pd.DataFrame({"action": [2.0**63, 2.0**64], "reward": 0}))
    assert "'action' holds identifiers as floating-point numbers" in caplog.text


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_padded_numbers_stay_apart_only_where_they_would_merge(tmp_path, kind):
    for actions, expected in ((["007", "7"], ("7", "007")), (["007", "008"], (7, 8))):
        rows = [{"action": action, "reward": 0} for action in actions]
        assert read_log(source(tmp_path, kind, rows)).schema.action_names == expected


@pytest.mark.parametrize(
    "cells",
    [1_798_000_000 + np.arange(100), 1_798_000_000.5 + np.arange(100), 5e4 + np.arange(100) / 1e3],
)
def test_a_feature_that_float32_would_blur_stays_exact(cells, caplog):
    log = read_log({"seen": cells, "action": [0] * 100, "reward": [0] * 100})
    np.testing.assert_array_equal(log.observation[:, 0], cells)
    assert not caplog.messages


def test_features_that_float32_keeps_apart_give_no_warning(caplog):
    noise = np.random.default_rng(0).normal(size=20_000)
    states = {
        "x": noise,
        "cost": 1e9 * noise + 0.5,
        "flat": 0 * noise + 0.1,
        "none": noise * np.nan,
    }
    read_log({**states, "action": 0 * noise, "reward": noise})
    assert not caplog.records


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("word", ["none", "None", "-"])
def test_none_among_numbers_is_an_action(tmp_path, kind, word):
    rows = [{"action": action, "reward": 1} for action in (word, 10, 20, word)]
    log = read_log(source(tmp_path, kind, rows))
    assert [log.schema.action_names[index] for index in log.action] == [word, "10", "20", word]


def test_none_in_a_row_without_a_reward_still_marks_a_final_state():
    log = read_log({"episode": [0, 0], "x": [1, 2], "action": ["3", "None"], "reward": [1, None]})
    assert (log.schema.action_names, log.next_observation.tolist()) == ((3,), [[2]])


def test_a_reward_without_an_action_is_a_question(tmp_path):
    (tmp_path / "log.csv").write_text("action,reward\nNA,1\n10,0\n")
    with pytest.raises(UsageError, match="row 2, column 'reward': 1 is a reward in a row without"):
        read_log(tmp_path / "log.csv")
    assert len(read_log(tmp_path / "log.csv", columns="categorical=action")) == 2


@pytest.mark.parametrize("kind", FORMATS[:-1])
@pytest.mark.parametrize("row", [0, 30])
@pytest.mark.parametrize("state", [{"z": None, "m": 2, "a": 3}, {"m": 2, "a": 3}])
def test_one_missing_value_leaves_the_order_of_features(tmp_path, kind, row, state):
    rows = [{"state": {"z": 1, "m": 2, "a": 3}, "action": 0, "reward": 0} for _ in range(50)]
    rows[row]["state"] = state
    assert names(read_log(source(tmp_path, kind, rows))) == ["z", "m", "a"]
    flat = [{**row.pop("state"), **row} for row in rows]
    if kind != "csv":
        assert names(read_log(source(tmp_path, kind, flat))) == ["z", "m", "a"]


@pytest.mark.parametrize(
    "times",
    [
        ["2025/02/28", "2025/03/04", "2025/3/10"],
        ["28 Feb 2025", "4 Mar 2025", "10 March 2025"],
        ["Feb 28, 2025", "Tuesday, March 4th, 2025", "10-Mar-25"],
        ["28.02.2025", "04.03.2025", "10.03.2025"],
        ["2/28/2025 11:00 PM", "3/4/2025 12:30 AM", "3/4/2025 1:05 PM"],
        ["2025/03/04 10:00:00.25", "2025/03/04 10:00:00.5", "Tue Mar  4 10:00:01 2025"],
        ["Mar 4 2025 12:00:00 GMT+0300", "Mar 4 2025 10:00:00 GMT", "Mar 4 2025 8:00 UTC-3"],
        ["13/02/2025 10:59:59", "2025-03-02 00:00:00", "01/04/2025 00:00:01"],
        ["28. 2. 2025", "4. 3. 2025", "1. 4. 2025"],
        ["2025年3月4日 23:00", "2025_03_04 24:00", "2025 03 05 00:30"],
        ["4 Mar 2025 12:00 +0530", "4 Mar 2025 07:00 GMT", "4 Mar 2025 03:00 -05:00"],
    ],
)
def test_dates_order_rows_and_are_no_features(times):
    columns = {"x": [2, 0, 1], "action": [0] * 3, "reward": [0] * 3}
    shuffled = [times[x] for x in columns["x"]]
    log = read_log({"episode": [0] * 3, "time": shuffled, "signed_up": times, **columns})
    assert log.observation.tolist() == [[0], [1], [2]]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["03/04/2025", "04/03/2025"], "row 1, .* may have the day or the month first"),
        (["13/04/2025", "04/13/2025"], "may have the day or the month first"),
        (["4 Mar 2025", "31 Feb 2025"], "row 2, .* is not a number, or a time like"),
        (["2025-03-04 10:00Z", "2025-03-04 11:00"], "row 2, .* has no time zone"),
    ],
)
def test_unclear_dates_are_refused(times, message):
    with pytest.raises(UsageError, match=message):
        read_log({"episode": [0, 0], "time": times, "action": [0, 0], "reward": [0, 0]})


@pytest.mark.parametrize(
    "notation",
    [
        "(%s, %s)",
        "{%s,%s}",
        "array([%s, %s], dtype=float32)",
        "[np.float32(%s), np.float64(%s)]",
        "tensor([%s, %s], device='cuda:0')",
        "tf.Tensor([%s %s], shape=(2,), dtype=float32)",
    ],
)
def test_printed_vectors_are_numbers_in_their_order(tmp_path, notation):
    vectors = [[2.5, -1], [0, -0.5], [3, 3]]
    rows = [{"obs": notation % (*v,), "action": notation % (*v,), "reward": 0} for v in vectors]
    log = read_log(source(tmp_path, "csv", rows))
    assert log.observation.tolist() == log.action.tolist() == vectors


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_actions_that_only_trailing_zeros_tell_apart_are_names(tmp_path, kind):
    rows = [{"action": action, "reward": 0} for action in ("1.1", "1.10", "1.2")]
    assert read_log(source(tmp_path, kind, rows)).schema.action_names == ("1.1", "1.2", "1.10")
    rows[1]["action"] = "1.30"
    np.testing.assert_allclose(read_log(source(tmp_path, kind, rows)).action.T, [[1.1, 1.3, 1.2]])


@pytest.mark.parametrize(
    "texts",
    [
        ["[promo] spring", "[promo] fall", "plain"],
        ["[2024] sale", "{name} says", "[other]"],
        ["[promo, new] spring", "[men's] shoes", "plain"],
        ["May", "Sat", "March 2025"],
        ["1.2.3", "10.11.12", "2.0.1"],
    ],
)
def test_text_that_resembles_lists_or_dates_is_a_category(texts):
    log = read_log({"x": texts, "action": [0] * 3, "reward": [0] * 3}, columns="categorical=x")
    assert sorted(log.schema.features[0].categories) == sorted(texts)


@pytest.mark.parametrize("text", ["1;2;3", "1/2/3"])
def test_a_few_short_numbers_are_not_left_out_as_a_date(text):
    log = read_log({"x": [text], "day": ["3/4/25"], "action": [0], "reward": [0]})
    assert [feature.name for feature in log.schema.features] == ["x"]


def test_a_vector_that_printing_shortened_is_refused():
    with pytest.raises(UsageError, match=r"row 1, column 'obs': .* Save arrays with tolist"):
        read_log([{"obs": str(np.arange(2000)), "action": 0, "reward": 0}])


@pytest.mark.parametrize("read", [read_log, read_demonstrations])
def test_a_file_has_one_encoding_which_can_be_given(tmp_path, read, caplog):
    path = tmp_path / "log.csv"
    path.write_bytes("city,action,reward\nМосква,0,1\n".encode("cp1251"))  # noqa: RUF001
    assert read(path, encoding="cp1251").schema.features[0].categories == ("Москва",)
    assert not caplog.records
    path.write_bytes(("city,action,reward\n" + "Zürich,0,1\n" * 60_000).encode() + b"\xe9,0,1\n")
    assert len(read(path).schema.features[0].categories) == 2
    assert "read as cp1252" in caplog.text
    with pytest.raises(UsageError, match="line 60002: not utf-8"):
        read(path, encoding="utf-8")
