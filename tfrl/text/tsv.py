"""Reads a tab-separated file of source and target text. No TensorFlow."""

import collections
import re
from pathlib import Path
from typing import NamedTuple

from tfrl.decoding import decode
from tfrl.errors import UsageError
from tfrl.files import PathLike

_SOURCE_NAMES = ("source", "src", "input")
_TARGET_NAMES = ("target", "tgt", "output")
_LINE_END = re.compile(r"\r\n|\r|\n")
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


class TextRows(NamedTuple):
    """The pairs of a file, and how many lines of each kind were left out or changed."""

    sources: list[str]
    targets: list[str]
    counts: collections.Counter[str]


def read_tsv(path: PathLike, *, encoding: str | None = None) -> TextRows:
    """Reads `source<TAB>target` lines.

    Empty lines, rows with an empty side and a header that names the columns are counted and left
    out. Quotes are text, unless every one of them is placed as a spreadsheet would place it.
    """
    counts: collections.Counter[str] = collections.Counter()
    lines = read_lines(Path(path), encoding)
    if not lines[-1]:
        lines.pop()
    table = [[field.strip() for field in line.split("\t")] for line in lines]
    with_quotes = [field for fields in table for field in fields if '"' in field]
    if with_quotes and all(_QUOTED.fullmatch(field) for field in with_quotes):
        counts["fields_unquoted"] = len(with_quotes)
        table = [[_unquote(field) for field in fields] for fields in table]

    rows = []
    for number, fields in enumerate(table, 1):
        if not any(fields):
            counts["empty_lines"] += 1
        elif len(fields) < 2 or any(fields[2:]):
            found = "no tab" if len(fields) < 2 else f"{len(fields)} columns"
            raise UsageError(
                f"{path}, line {number}: expected source, one tab, then target; found {found} in "
                f"{lines[number - 1][:60]!r}. Save the file as two tab-separated columns."
            )
        elif not all(fields[:2]):
            counts["rows_with_an_empty_side"] += 1
        else:
            rows.append((fields[0], fields[1]))

    first, second = (name.lower() for name in rows[0]) if rows else ("", "")
    swapped = first in _TARGET_NAMES and second in _SOURCE_NAMES
    if swapped or (first in _SOURCE_NAMES and second in _TARGET_NAMES):
        kept = [row for row in rows if row != rows[0]]
        counts["header_rows"] = len(rows) - len(kept)
        rows = kept
    if not rows:
        raise UsageError(f"{path} holds no line with both a source and a target.")
    left, right = (list(column) for column in zip(*rows, strict=True))
    return TextRows(right, left, counts) if swapped else TextRows(left, right, counts)


def _unquote(field: str) -> str:
    return field[1:-1].replace('""', '"').strip() if field.startswith('"') else field


def read_lines(path: Path, encoding: str | None) -> list[str]:
    """The lines of a text file, however it was saved."""
    try:
        data = path.expanduser().read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    text = decode(data, str(path), encoding)
    if "\0" in text:
        raise UsageError(f"{path} is not text. Save it as UTF-8, or name its --encoding.")
    # Files joined end to end have a byte-order mark at each join; DOS tools end with Ctrl-Z.
    return _LINE_END.split(text.replace("\ufeff", "").removesuffix("\x1a"))
