"""One small log, saved in every format and in every untidy way, always reads the same."""

import bz2
import gzip
import io
import json
import lzma
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tfrl import UsageError, read_log
from tfrl.logs import limits

CLEAN = """episode,step,speed,plan,action,propensity,reward,terminated
7,0,0.5,café,left,0.5,1.5,false
7,1,-1.25,pro,right,0.25,0.0,true
10,0,3.0,pro,right,0.75,-2.5,true
"""
FRAME = pd.read_csv(io.StringIO(CLEAN))
LINES = FRAME.to_json(orient="records", lines=True)
HEADER, BODY = CLEAN.split("\n", 1)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def assert_is_the_clean_log(log):
    plans = log.schema.features[1].categories
    assert log.observation[:, 0].tolist() == [0.5, -1.25, 3.0]
    assert [plans[int(code)] for code in log.observation[:, 1]] == ["café", "pro", "pro"]
    assert [log.schema.action_names[index] for index in log.action] == ["left", "right", "right"]
    assert log.propensity.tolist() == [0.5, 0.25, 0.75]
    assert log.reward.tolist() == [1.5, 0.0, -2.5]
    assert log.terminated.tolist() == [False, True, True]


def zipped(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("log.csv", data)
    return buffer.getvalue()


SPELLINGS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "upper-case header": f"{HEADER.upper()}\n{BODY}",
    "upper-case flags": CLEAN.replace("true", "TRUE").replace("false", "No"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,,,\n  \n"),
    "title": f"Decisions, January\n\n{CLEAN}",
    "padded title": f"Decisions,,,,,,,\n{CLEAN}",
    "separator hint": f"sep=;\n{EUROPEAN}",
    "decimal commas": EUROPEAN,
    "repeated header": CLEAN.replace("10,0", f"{HEADER}\n10,0"),
    "repeated header and mark": "\ufeff" + CLEAN.replace("10,0", f"\ufeff{HEADER}\n10,0"),
    "numpy.savetxt": f"# {CLEAN}",
    "numpy.savetxt with spaces": f"# {CLEAN.replace(',', ' ')}",
    "appended gzip": gzip.compress(f"{HEADER}\n".encode()) + gzip.compress(BODY.encode()),
    "trailing separators": f"{HEADER}\n{BODY.replace(chr(10), ',' + chr(10))}",
    "total": f"{CLEAN},,,,Total,,-1.0,\n,,,,,,,\n",
    "total in a column of numbers": f"{EUROPEAN};Sum:;2,25;;;;-1;\n",
    "frame index": FRAME.to_csv(),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(LINES.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(LINES.encode(), "zstd", asbytes=True),
    "zip": zipped(CLEAN),
    "json lines": LINES,
    "json lines, untidy": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "json numbers as text": LINES.replace('"reward":1.5', '"reward":"1.5"'),
    "json array": FRAME.to_json(orient="records", indent=2),
    "parquet": FRAME.to_parquet(),
    "gzipped parquet": gzip.compress(FRAME.to_parquet()),
}


def saved(tmp_path, content, name="log"):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_reads_the_same(tmp_path, name):
    assert_is_the_clean_log(read_log(saved(tmp_path, SPELLINGS[name])))


@pytest.mark.parametrize(
    "source",
    [
        FRAME,
        FRAME.astype({"plan": "category", "action": object}),
        pa.table(FRAME),
        pa.table(FRAME.reindex(range(4)).astype({"plan": pd.ArrowDtype(pa.string_view())})),
        FRAME.to_dict("list"),
        FRAME.to_dict("records"),
    ],
    ids=["frame", "categories", "arrow", "views", "columns", "rows"],
)
def test_tables_in_memory_read_the_same(source):
    assert_is_the_clean_log(read_log(source))


def test_a_folder_joins_parts_of_any_format_and_skips_other_files(tmp_path):
    FRAME[2:].rename(columns=str.upper).to_parquet(tmp_path / "part-0.parquet")
    FRAME[:1].to_csv(tmp_path / "part-1.csv.gz", index=False)
    FRAME[1:2].to_json(tmp_path / "part-2.jsonl", orient="records", lines=True)
    saved(tmp_path, "", "_SUCCESS")
    saved(tmp_path, "About these files", "README.md")
    log = read_log(tmp_path)
    assert_is_the_clean_log(log)
    assert "Joined 3 files. Skipped README.md." in str(log)


def test_names_that_differ_in_case_are_one_unless_declared_categorical():
    columns = {"action": ["left", "Left", "left", "right"], "reward": [0, 0, 0, 0]}
    assert read_log(columns).schema.action_names == ("left", "right")
    assert "Read 'Left' as 'left'" in str(read_log(columns))
    assert read_log(columns, columns="categorical=action").num_actions == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("-2.5", "lots"), r"log, row 4, column 'reward': 'lots' is not a number"),
        (CLEAN.replace("-2.5", ""), r"row 4, column 'reward': an empty value is not a reward"),
        (CLEAN.replace("-1.25", "1.2.3"), r"row 3, column 'speed': '1.2.3' is not a number"),
        (CLEAN.replace("-1.25", "1e300"), r"row 3, column 'speed': .* too large"),
        (CLEAN.replace("0.25", "0"), r"row 3, column 'propensity': 0.0 is not a propensity in"),
        (CLEAN.replace("0.75", "1.5"), r"row 4, column 'propensity': 1.5 is not a propensity in"),
        (CLEAN.replace("false", "2"), r"row 2, column 'terminated': '2' is not true"),
        ("Title\n\n" + CLEAN.replace("\n10", "\n\n,,,,,,,\n10").replace("-2.5", "x"), "row 8, "),
        (CLEAN.replace("café", '"two\nlines"').replace("-2.5", "x"), "row 5, column 'reward'"),
        (CLEAN.replace("pro,right,0.25", "right,0.25"), "row 3 has 7 cells, but the header has 8"),
        (CLEAN.replace("0.5,café", '0.5,"café'), "row 2 opens a quote that is never closed"),
        (CLEAN.replace("speed", "plan"), "2 columns are named 'plan'"),
        (CLEAN.replace("1.5", '"1,500"'), "row 2, column 'reward': '1,500' is not a number"),
        (EUROPEAN.replace("3,0", "3.000"), "row 4, column 'speed': '3.000' is ambiguous"),
        (CLEAN.replace("reward", "gain"), "no reward column among .*gain.* columns reward=NAME"),
        (f"{CLEAN},,,,Total,,7,\n", "row 5 may be a row of totals, .* categorical=action"),
        ("action,x,reward\na,1,2\nb,1,4\na,1,9\nGesamt,,15\n", "row 5 may be a row of totals"),
        ('plan,action,reward\na,0,1\n"b,1,2\nc,0,3\nd",1,4\ne,0,5\n', "row 3 opens a quote that"),
        ('reward,action\r\n1,"a\r\n\r\n2,b"\r\n', "row 2 opens a quote .* 2 rows would become one"),
        (CLEAN.replace("pro,right,0.25", "p\0,right,0.25"), "row 3 holds a NUL"),
        (f"# exported\n{LINES}", "JSON below a comment .* '# exported'"),
        (f"```json\n{LINES}```\n", "JSON below a comment or a Markdown fence"),
        (HEADER, "has no rows of data"),
        ("", "is empty"),
        ("1,2\n3,4\n", "has no header"),
        (LINES.replace("-2.5", '"lots"'), "row 3, column 'reward': 'lots' is not a number"),
        ("\n" + LINES[:-20], "row 4 is not valid JSON"),
        (LINES.replace("-1.25", "[1]"), "row 2, column 'speed' holds a list, but earlier rows"),
        (gzip.compress(CLEAN.encode())[:-12], "damaged or incomplete"),
        (FRAME.to_parquet()[:-20], "damaged or incomplete"),
        (bytes(range(256)), "is not CSV, JSON Lines or Parquet"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_gets_a_message_that_names_the_cause(tmp_path, content, message):
    with pytest.raises(UsageError, match=message):
        read_log(saved(tmp_path, content))


def test_a_total_is_no_action_unless_it_is_declared_one(tmp_path):
    path = saved(tmp_path, "action,age,reward\na,30,5\nb,40,10\nTotal,,15\n")
    assert (read_log(path).schema.action_names, len(read_log(path))) == (("a", "b"), 2)
    assert read_log(path, columns="categorical=action").num_actions == 3
    assert read_log(pd.read_csv(path)).schema.action_names == ("a", "b")


@pytest.mark.parametrize("rest", ["Average,,7.5\n", "a,20,1\nTotal,,1\n", "a,20,1\n"])
def test_a_total_above_the_last_row_is_a_question(tmp_path, rest):
    path = saved(tmp_path, f"action,age,reward\na,30,5\nb,40,10\nTotal,,15\n{rest}")
    with pytest.raises(UsageError, match="row 4 may be a row of totals.*categorical=action"):
        read_log(path)
    assert "Total" in read_log(path, columns="categorical=action").schema.action_names


def test_an_action_called_sum_whose_rows_are_like_others_needs_no_argument(tmp_path):
    path = saved(tmp_path, "action,age,reward\nmax,,5\nsum,,1\nmin,40,2\nmax,20,1\n")
    assert read_log(path).schema.action_names == ("max", "min", "sum")


@pytest.mark.parametrize("text", ["Nice, cheap,\nfast", "a\nb, c, d", "[[1,2],\n[3,4]]"])
def test_a_cell_of_several_lines_is_no_stray_quote(tmp_path, text):
    log = read_log(saved(tmp_path, f'note,action,reward\n"{text}",0,1\n"{text}",1,2\n'))
    assert log.reward.tolist() == [1, 2]


def test_a_bad_value_in_a_folder_names_its_own_file(tmp_path):
    saved(tmp_path, CLEAN, "a.csv")
    saved(tmp_path, f"{HEADER}\n11,0,1,pro,left,0.5,oops,true\n", "b.csv")
    with pytest.raises(UsageError, match=r"b\.csv, row 2, column 'reward': 'oops'"):
        read_log(tmp_path)


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    saved(tmp_path, CLEAN, "clicks.csv")
    with pytest.raises(UsageError, match=r"Did you mean 'clicks\.csv'"):
        read_log(tmp_path / "click.csv")


def row_with(state):
    return f'{{"action": 0, "reward": 1, "state": {state}}}\n'


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "x" * (limits.MAX_LINE_BYTES + 1), "row 5 is longer than the limit"),
        (row_with(1) + row_with("[" * 100_000 + "]" * 100_000), "row 2 nests lists or maps"),
        ("".join(row_with(f'{{"f{i}": 1}}') for i in range(20_000)), "the limit is 10,000"),
        (row_with([0] * 10_001), "the limit is 10,000"),
        ('action,reward,state\n0,1,"' + "[" * 50_000 + '"\n', "row 2, column 'state' nests"),
    ],
    ids=["line", "nesting", "keys", "list", "nesting in a cell"],
)
def test_limits_are_refused_by_name(tmp_path, content, message):
    with pytest.raises(UsageError, match=message):
        read_log(saved(tmp_path, content))


def test_keys_and_types_may_change_far_into_a_json_file(tmp_path):
    rows = [{"action": 0, "reward": 1, "state": {"a": 1}, "pad": "x" * 500}] * 3000
    rows.append({"action": 1, "reward": 0.5, "state": {"b": 2.5, "a": 0.5}})
    log = read_log(saved(tmp_path, "\n".join(map(json.dumps, rows))))
    np.testing.assert_array_equal(log.observation[[0, -1]], [[1, np.nan], [0.5, 2.5]])
    assert log.reward.sum() == 3000.5


def test_importing_needs_no_pyarrow_and_reading_names_the_extra():
    code = "import sys; sys.modules['pyarrow'] = None; import tfrl; tfrl.read_log('log.csv')"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[logs]"' in result.stderr.splitlines()[-1]


def test_a_gzip_file_that_is_padded_to_a_block_reads(tmp_path):
    path = tmp_path / "log.csv.gz"
    path.write_bytes(gzip.compress(b"x,action,reward\n1,0,0.5\n2,1,2\n").ljust(512, b"\0"))
    assert read_log(path).reward.tolist() == [0.5, 2]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_far_into_a_json_file(tmp_path, encoding):
    count = 2 * limits.MAX_LINE_BYTES // 40
    rows = [{"plan": "pro", "action": i % 2, "reward": i} for i in range(count)]
    rows[-2]["plan"] = "café"
    text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    (tmp_path / "log").write_bytes(text.encode(encoding))
    log, expected = read_log(tmp_path / "log"), read_log(rows)
    assert log.schema == expected.schema
    np.testing.assert_array_equal(log.reward, np.arange(count))
    np.testing.assert_array_equal(log.observation, expected.observation)


def test_a_list_of_files_is_told_to_be_a_pattern(tmp_path):
    with pytest.raises(UsageError, match="give a folder or pattern"):
        read_log([tmp_path / "a.csv", tmp_path / "b.csv"])
