"""Reads JSON Lines, a JSON array of rows, and lists or maps that are written inside cells."""

import ast
import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.json

from tfrl.errors import UsageError
from tfrl.logs import limits
from tfrl.logs.identifiers import exact_schema
from tfrl.logs.table import Locator, Table, concat, fullest_first, join_tables, to_table

_KEY = re.compile(rb"""["']([^"'\n]*)["']\s*:""")
_FIRST_BLOCK, _MAX_BLOCK = 1 << 16, 1 << 24


def locate_line(source: str, read: Callable[[], bytes], index: int) -> str:
    """Finds a row's line, past blank ones. The text is read again, so only messages use this."""
    numbers = (number for number, line in enumerate(read().split(b"\n"), 1) if line.strip())
    return f"{source}, row {next(itertools.islice(numbers, index, None), index + 1)}"


def read_json_array(source: str, text: bytes) -> Table:
    """Reads a file that is one JSON array of objects."""
    limits.check_json(text, lambda _: source)
    try:
        rows = json.loads(text)
    except ValueError as error:
        raise UsageError(f"{source} is not valid JSON: {error}.") from None
    return from_rows(source, rows)


def from_rows(source: str, rows: Sequence[Any]) -> Table:
    """Makes a table of Python mappings, one a row."""
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise UsageError(f"{source}, row {number} is not an object of names and values.")
    return Table.numbered(source, to_table(rows, lambda i: f"{source}, row {i + 1}"))


def parse_lines(name: str, text: bytes, locate: Locator, load: Any = json.loads) -> Table:
    """Parses one JSON object a line, with `load` for the lines that Arrow rejects.

    Arrow makes a column of every key that it meets, so a block that brings new keys is checked
    against the limits first. One that fits the columns so far needs no check.
    """
    parts: list[Table] = []
    keys: set[bytes] = set()
    schema, count = pa.schema([]), 0
    for view in _blocks(text):

        def locate_here(index: int, start: int = count) -> str:
            return locate(start + index)

        if (rows := _parse(view, schema)) is None:
            block = bytes(view)
            keys.update(_KEY.findall(block))
            limits.check_size(name, features=len(keys), rows=count + block.count(b"\n"))
            limits.check_json(block, locate_here)
            first = fullest_first(block.split(b"\n", 200), lambda s: len({*_KEY.findall(s)}))[0]
            head, rows = _parse(first, None), _parse(block, None)
            rows = concat([head[:0], rows]) if head and rows else rows
        if rows is not None and (exact := exact_schema(rows)) != rows.schema:
            rows = _parse(view, exact)
        if rows is None:
            rows = to_table(list(load_lines(bytes(view), locate_here, load)), locate_here)
        with contextlib.suppress(pa.ArrowException):
            schema = pa.unify_schemas([schema, rows.schema], promote_options="permissive")
        count += len(rows)
        limits.check_schema(name, schema, count)
        parts.append(Table(name, rows, locate_here))
    return join_tables(name, parts)


def load_lines(text: bytes, locate: Locator, load: Any = json.loads) -> Iterator[dict[str, Any]]:
    """The object on each line that is not blank."""
    for index, line in enumerate(filter(bytes.strip, text.splitlines())):
        try:
            row = load(line)
        except (ValueError, SyntaxError, TypeError, RecursionError) as error:
            cause = getattr(error, "msg", "it is no list or map").removesuffix(" at")
            raise UsageError(f"{locate(index)} is not valid JSON: {cause}.") from None
        if not isinstance(row, dict):
            raise UsageError(f"{locate(index)} cannot be read: each line must be one JSON object.")
        yield row


def load_cell(line: bytes) -> Any:
    """Loads `{"cell":...}`, where the cell may be as Python or NumPy print it."""
    with contextlib.suppress(ValueError):
        return json.loads(line)
    text = line.decode()
    if not re.search("[\"',]", text.removeprefix('{"cell"')):
        text = re.sub(r"(?<=[\w.\]])\s+(?=[-+\w.\[])", ",", text)
    return ast.literal_eval(re.sub(r"(?<=[\[,\s:])(nan|NULL)\b", "None", text))


def _blocks(text: bytes) -> Iterator[memoryview]:
    """Whole lines: few at first, since new keys are checked slowly; then many, for threads."""
    start, size = 0, _FIRST_BLOCK
    while end := text.find(b"\n{", start + size) + 1:
        yield memoryview(text)[start:end]
        start, size = end, min(4 * size, _MAX_BLOCK)
    yield memoryview(text)[start:]


def _parse(text: bytes | memoryview, schema: pa.Schema | None) -> pa.Table | None:
    options = pyarrow.json.ParseOptions(
        explicit_schema=schema, unexpected_field_behavior="infer" if schema is None else "error"
    )
    block = pyarrow.json.ReadOptions(block_size=limits.MAX_LINE_BYTES + 2)
    with contextlib.suppress(pa.ArrowException):
        return pyarrow.json.read_json(pa.BufferReader(text), block, options)
    return None
