import numpy as np
import pytest

from tfrl.errors import UsageError
from tfrl.runs.tables import read_sheet

TEXT = "step,return,seconds\n10,-1.5,0.25\n200,,12.75\n3000,4e2,100.5\n"
ROWS = np.array([[10, -1.5, 0.25], [200, np.nan, 12.75], [3000, 400, 100.5]])


def read(tmp_path, data):
    (tmp_path / "a.csv").write_bytes(data)
    return read_sheet(tmp_path / "a.csv").numbers


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace(",", "\t").encode("utf-16"),
        TEXT.replace(",", ";").replace("\n", "\r\n").encode(),
        TEXT.replace(",", " , ").replace("\n", "\r").encode(),
        ("\n" + TEXT.replace("\n", ",\n,,,\n")).encode(),
        TEXT.replace("\n", ",see run 2\n").encode(),
        f"My results\n{TEXT}".encode(),
        TEXT.encode() + b"\0\0\0",
    ],
)
def test_spellings_of_one_table_read_alike(tmp_path, data):
    table = read(tmp_path, data)
    assert list(table) == ["step", "return", "seconds"]
    np.testing.assert_array_equal(np.column_stack(list(table.values())), ROWS)


def test_a_file_cut_at_any_byte_gives_no_wrong_number_and_loses_no_whole_line(tmp_path):
    for size in range(len(TEXT) + 1):
        table = read(tmp_path, TEXT[:size].encode())
        got = np.column_stack(list(table.values())) if table else np.empty((0, 3))
        whole = max(TEXT[:size].count("\n") - 1, 0)
        np.testing.assert_array_equal(got[:whole], ROWS[:whole])
        assert np.all(np.isnan(got) | (got == ROWS[: len(got)]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("step;return\n1;2\n3;4,5\n", "line 3: return is '4,5'"),
        ("step,return\n1,2,5\n3,4\n", "line 2: expected 2 cells, got 3"),
        ("step,return\n1\n3,4\n", "line 2: expected 2 cells, got 1"),
        ("time,return\n1,2\n", "line 1: expected distinct column names"),
        ("step,return,return\n1,2,3\n", "line 1: expected distinct column names"),
    ],
)
def test_a_damaged_table_is_refused_by_line(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, text.encode())
