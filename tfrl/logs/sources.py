"""Loads a file, a folder of parts or a data frame as one table. Files are told by their content."""

import dataclasses
import functools
import glob
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from pyarrow import fs

from tfrl.errors import UsageError, suggest
from tfrl.logs import json_table, layouts, limits
from tfrl.logs.columns import Roles, natural_key
from tfrl.logs.csv_table import read_csv, without_total
from tfrl.logs.decision_table import is_decision_log, read_decisions
from tfrl.logs.layouts import arrays, minari
from tfrl.logs.log import listed
from tfrl.logs.native import with_own_episodes
from tfrl.logs.schema import plain_name
from tfrl.logs.streams import opened, read_text
from tfrl.logs.table import Table, is_blank, join_tables

_PART = re.compile(r"^part|(?i:\.(csv|tsv|(nd|ds)?json|jsonl|parquet|pq|arrows?|feather))(\.|$)")
_JSON_BELOW_A_COMMENT = re.compile(rb'(?:(?:#|//|/\*|```).*\n\s*+)++(?:\[\s*)?\{\s*"')
_ARROW_STARTS = (b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")


def load_table(
    source: Any, spec: Roles, encoding: str | None = None, missing_reward: str | None = None
) -> Table:
    """Loads `source` without its blank rows. `spec` holds the roles that the user named."""
    source = os.path.expanduser(source) if isinstance(source, str | os.PathLike) else source
    if minari.is_minari(source):
        table = minari.read_minari(source)
    elif is_decision_log(source):
        table = read_decisions(source, missing_reward, spec.get("step_info", ()))
    elif isinstance(source, str):
        read = _read_file if os.path.isfile(source) else _read_parts
        table = read(Path(source), spec, encoding)
    elif isinstance(source, list | tuple):
        if source and isinstance(source[0], str | os.PathLike):
            raise UsageError("A list must hold rows. For several files, give a folder or pattern.")
        table = json_table.from_rows("the list of rows", source)
    else:
        table = arrays.from_memory(source)
    rows = table.rows.rename_columns([name.strip() for name in table.rows.column_names])
    table = _without_blank_rows(dataclasses.replace(table, rows=arrays.without_views(rows)))
    if not len(table):
        raise UsageError(f"{table.source} has no rows of data.")
    # A data frame keeps the totals of the sheet that it was loaded from.
    is_frame = hasattr(source, "columns")
    return layouts.one_step_a_row(without_total(table, spec) if is_frame else table)


def _read_parts(path: Path, spec: Roles, encoding: str | None) -> Table:
    files = {file: partition for file, partition in _files(path) if file.stat().st_size}
    parts = [file for file in files if _PART.search(file.name)] or list(files)
    if not parts:
        raise UsageError(f"{path} holds no CSV, JSON Lines or Parquet files.")
    tables: list[Table] = []
    for file in parts:
        table = _read_file(file, spec, encoding)
        table = _spelled_like(tables[0], table) if tables else table
        added = {key: value for key, value in files.pop(file) if key not in table.rows.column_names}
        tables.append(table.changed({key: pa.repeat(added[key], len(table)) for key in added}))
    skipped = f" Skipped {listed([file.name for file in files])}." if files else ""
    joined = join_tables(str(path), with_own_episodes(tables))
    return joined.changed({}, f"Joined {len(parts):,} files.{skipped}")


def _files(path: Path) -> Iterator[tuple[Path, list[tuple[str, Any]]]]:
    """The files of a folder or pattern, each with the `key=value` folders that it lies in."""
    import pyarrow.dataset as ds  # Slow to import.

    base, found = str(path), fs.FileSelector(str(path), recursive=True)
    if not path.is_dir():
        base, found = os.path.dirname(re.split(r"[*?\[]", base)[0]), glob.glob(base)
    if not found:
        near = os.listdir(path.parent) if path.parent.is_dir() else []
        raise UsageError(f"There is no file or folder {path}.{suggest(path.name, near)}")
    options = ds.FileSystemFactoryOptions(base, ds.HivePartitioning.discover())
    factory = ds.FileSystemDatasetFactory(fs.LocalFileSystem(), found, ds.IpcFileFormat(), options)
    schema = factory.inspect(fragments=0)
    for file in sorted(factory.finish(schema).get_fragments(), key=lambda f: natural_key(f.path)):
        keys = ds.get_partition_keys(file.partition_expression)
        yield Path(file.path), [(name, keys.get(name)) for name in schema.names]


def _spelled_like(first: Table, table: Table) -> Table:
    own, known = table.rows.column_names, first.rows.column_names
    spellings = {plain_name(name): name for name in known}
    names = [name if name in known else spellings.get(plain_name(name), name) for name in own]
    if len(set(names) & set(known)) * 2 < min(len(names), len(known)):
        raise UsageError(
            f"{table.source} has other columns ({listed(own)}) than {first.source}. "
            "A folder must hold parts of one log only."
        )
    return dataclasses.replace(table, rows=table.rows.rename_columns(names))


def _read_file(path: Path, spec: Roles, encoding: str | None) -> Table:
    if arrays.is_array_file(path):
        return arrays.read_arrays(path)
    with opened(path) as stream:
        start = stream.read(1 << 16)
        if start.startswith(_ARROW_STARTS):
            return _read_arrow(str(path), stream, start)
    # Enough to tell the formats apart in any encoding, without a byte-order mark and zero bytes.
    text = start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xfe\xff \t\r\n")
    if not text:
        raise UsageError(f"{path} is empty.")
    read = functools.partial(read_text, path, encoding)
    if re.match(rb"\[\s*[{\[\]]", text):
        return json_table.read_json_array(str(path), read(sys.maxsize))
    if _JSON_BELOW_A_COMMENT.match(text):
        line = text.splitlines()[0][:60].decode(errors="replace")
        raise UsageError(
            f"{path} is JSON below a comment or a Markdown fence, which JSON does not allow. "
            f"Remove the line {line!r}, and any like it."
        )
    if not text.startswith(b"{"):
        return without_total(_without_blank_rows(read_csv(str(path), read, spec)), spec)
    reader = layouts.json_lines_reader(text, spec)
    read = functools.partial(read, sys.maxsize if reader else limits.MAX_LINE_BYTES)
    locate = functools.partial(json_table.locate_line, str(path), read)
    if reader:
        return reader(str(path), read(), locate)
    return json_table.parse_lines(str(path), read(), locate)


def _read_arrow(source: str, stream: Any, start: bytes) -> Table:
    file = stream if isinstance(stream, pa.OSFile) else pa.BufferReader(start + stream.read())
    file.seek(0)
    if not start.startswith(b"PAR1"):
        open_ipc = pa.ipc.open_file if start.startswith(b"ARROW1") else pa.ipc.open_stream
        return Table.numbered(source, open_ipc(file).read_all())
    reader = pyarrow.parquet.ParquetFile(file, pre_buffer=False)
    limits.check_schema(source, reader.schema_arrow, reader.metadata.num_rows)
    return Table.numbered(source, reader.read())


def _without_blank_rows(table: Table) -> Table:
    blank = np.ones(len(table), bool)
    for cells in table.rows.columns:
        if blank.any():
            blank &= is_blank(cells)
    return table.without(blank, "blank rows")
