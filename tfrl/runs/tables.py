"""Reads a run's CSV files, while they are being written or after a spreadsheet has saved them."""

import csv
import io
import itertools
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfrl.decoding import decode
from tfrl.delimited import SAMPLE_LINES, find_header
from tfrl.errors import StorageError, UsageError

Columns = dict[str, np.ndarray]
# A spreadsheet must not run a metric's name as a formula, so such a name is written after a '.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


class Sheet(NamedTuple):
    """A file's `rows` of text under `names`, and its `numbers` by column, as float64 `[rows]`.

    An empty cell is NaN. A column of a person's notes is only in the rows.
    """

    names: list[str]
    rows: list[list[str]]
    numbers: Columns


def read_sheet(path: Path) -> Sheet:
    """A missing file has no columns.

    A last line without its ending may have been cut anywhere, so its last cell counts as empty.
    """
    text = _read_text(path)
    is_cut = not text.endswith(("\n", "\r"))
    sample = list(itertools.islice(io.StringIO(text, None), SAMPLE_LINES))
    found = find_header(sample, lambda names: "step" in names)
    start, delimiter = (found.line, found.separator) if found else (0, ",")
    if not sample or not sample[start].endswith("\n"):
        return Sheet([], [], {})
    reader = csv.reader(io.StringIO(text, None), delimiter=delimiter, skipinitialspace=True)
    try:
        lines = [(reader.line_num, row) for row in reader if any(map(str.strip, row))]
    except csv.Error as error:
        raise UsageError(f"{path}, line {reader.line_num}: {error}.") from None
    if not lines:
        return Sheet([], [], {})
    (number, header), *body = (line for line in lines if line[0] > start)
    names = [name.strip().removeprefix("'") for name in header]
    named = [name for name in names if name]
    if "step" not in names or len(set(named)) < len(named):
        raise UsageError(
            f"{path}, line {number}: expected distinct column names with 'step' among them, "
            f"got {delimiter.join(header)[:80]!r}."
        )
    if is_cut and body and body[-1][0] == reader.line_num:
        number, row = body.pop()
        if any(map(str.strip, row[:-1])):
            body.append((number, row[:-1] + [""] * max(len(names) - len(row) + 1, 1)))
    numeric = [name if not _is_notes(body, index) else "" for index, name in enumerate(names)]
    values = np.empty((len(body), len(names)))
    for index, (number, row) in enumerate(body):
        values[index] = _numbers(row, numeric, path, number)
    kept = ~np.isnan(values).all(axis=1)
    rows = [row for (_, row), is_kept in zip(body, np.ravel(kept), strict=True) if is_kept]
    return Sheet(names, rows, {name: values[kept, i] for i, name in enumerate(numeric) if name})


def _read_text(path: Path) -> str:
    try:
        text = decode(path.read_bytes(), str(path))
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise StorageError(f"Could not read {path}: {error.strerror}.") from error
    # A power cut can leave zeros in the place of lines, whose remains would read as other numbers.
    first, *pieces = text.split("\0")
    if not any(pieces):
        return first
    lines = io.StringIO(text, None)
    return "".join(line for line in lines if "\0" not in line)


def _is_notes(body: list[tuple[int, list[str]]], column: int) -> bool:
    """Whether a column holds words and no number, as one that a person added does."""
    has_words = False
    for _, row in body:
        cell = "".join(row[column : column + 1]).strip()
        if cell.lower() in ("nan", "inf") or (cell and not cell[0].isalpha()):
            return False
        has_words |= bool(cell)
    return has_words


def _numbers(row: list[str], names: list[str], path: Path, line: int) -> list[float]:
    if len(row) < len(names) or any(map(str.strip, row[len(names) :])):
        raise UsageError(f"{path}, line {line}: expected {len(names)} cells, got {len(row)}.")
    numbers = []
    for name, cell in zip(names, row, strict=False):
        try:
            numbers.append(float(cell) if name and cell.strip() else math.nan)
        except ValueError:
            raise UsageError(
                f"{path}, line {line}: {name} is {cell[:40]!r}. Expected a plain number, such as "
                "-1234.5."
            ) from None
    return numbers
