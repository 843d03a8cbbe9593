"""Arrow tables and columns that remember which file and row each cell came from."""

import bisect
import collections
import dataclasses
import functools
import heapq
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrl.errors import UsageError
from tfrl.logs import limits

Locator = Callable[[int], str]
concat = functools.partial(pa.concat_tables, promote_options="permissive")


@dataclasses.dataclass(frozen=True)
class Column:
    """Cells, with a function from a cell's index to "FILE, row R, column 'C'"."""

    cells: pa.ChunkedArray
    locate: Locator
    name: str = "A column"
    is_literal: bool = False  # Its text is only text, even where it spells a list or a map.

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def type(self) -> pa.DataType:
        return self.cells.type

    def holding(self, cells: Any, *, key: str = "") -> "Column":
        """A column made from this one, cell for cell, at `key`."""
        suffix = f", key {key!r}" if key else ""
        return dataclasses.replace(
            self, cells=pa.chunked_array(cells), locate=lambda i: self.locate(i) + suffix
        )

    def refuse(self, bad: np.ndarray, problem: str) -> None:
        """Raises `UsageError` for the first cell that `bad` marks, quoting it before `problem`."""
        if bad.any():
            index = int(np.argmax(bad))
            value = self.cells[index].as_py()
            shown = "an empty value" if value in (None, "") else repr(value)[:80]
            others = f" ({bad.sum():,} values are affected.)" if bad.sum() > 1 else ""
            raise UsageError(f"{self.locate(index)}: {shown} {problem}.{others}")


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows, with a function from a row's index to "FILE, row R"."""

    source: str
    rows: pa.Table
    locate: Locator
    notes: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()  # The features that the format itself declares so.
    textual: tuple[str, ...] = ()  # Features that hold categories, in any letter case.
    # For the log of `tfrl serve`, the `Log.reading` after which its clients name their fields.
    served: dict[str, Any] | None = None
    no_verdict: str | None = None  # As `Log.no_verdict`.
    layout: str | None = None  # "dsjson", whose rows requests must be turned into too.

    def __post_init__(self) -> None:
        for name, count in collections.Counter(self.rows.column_names).most_common(1):
            if count > 1:
                raise UsageError(f"In {self.source}, {count} columns are named {name!r}.")

    @classmethod
    def numbered(cls, source: str, rows: pa.Table) -> Self:
        """A table whose rows count from 1."""
        limits.check_schema(source, rows.schema, len(rows))
        return cls(source, rows, lambda index: f"{source}, row {index + 1}")

    def __len__(self) -> int:
        return len(self.rows)

    def column(self, name: str) -> Column:
        cells, label, is_literal = self.rows[name], f"column {name!r}", self.served is not None
        return Column(cells, lambda i: f"{self.locate(i)}, {label}", f"The {label}", is_literal)

    def changed(self, columns: dict[str, Any], *notes: str) -> "Table":
        """The table with these columns replaced or added, and with further notes."""
        kept = dict(zip(self.rows.column_names, self.rows.columns, strict=True))
        return dataclasses.replace(self, rows=pa.table(kept | columns), notes=self.notes + notes)

    def without(self, dropped: np.ndarray, what: str) -> "Table":
        """The table less the marked rows, with a note that says so."""
        if not dropped.any():
            return self
        kept, notes = np.flatnonzero(~dropped), (*self.notes, f"Dropped {dropped.sum():,} {what}.")
        located = dataclasses.replace(self, locate=lambda index: self.locate(int(kept[index])))
        return dataclasses.replace(located, rows=self.rows.take(kept), notes=notes)


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def is_list(kind: pa.DataType) -> bool:
    return type(kind) in (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def to_mask(cells: Any, *, null: bool = False) -> np.ndarray:
    """Arrow booleans as NumPy ones."""
    return np.asarray(pc.fill_null(cells, null))


def is_blank(cells: pa.ChunkedArray) -> np.ndarray:
    if is_text(cells.type):
        return to_mask(pc.equal(pc.utf8_trim_whitespace(cells), ""), null=True)
    return to_mask(pc.is_null(cells, nan_is_null=True))


def join_columns(columns: Sequence[Column]) -> Column:
    """One column after another, in a type that holds them all. Values that clash become text."""
    locate, parts = _joined_locator(columns), [column.cells for column in columns]
    try:
        cells = concat([pa.table({"cells": part}) for part in parts])["cells"]
    except pa.ArrowException:
        if any(pa.types.is_nested(part.type) for part in parts):
            values = (part.to_pylist(maps_as_pydicts="lossy") for part in parts)
            cells = to_arrow([*itertools.chain(*values)], locate)
        else:
            cells = [chunk for part in parts for chunk in part.cast(pa.string()).chunks]
    return dataclasses.replace(columns[0], cells=pa.chunked_array(cells), locate=locate)


def join_tables(source: str, tables: Sequence[Table]) -> Table:
    """One table after another. A column that a table lacks is empty in its rows."""
    names = dict.fromkeys(name for table in tables for name in table.rows.column_names)
    limits.check_size(source, features=len(names) // 2, rows=sum(map(len, tables)))
    lacking = [(table, names.keys() - table.rows.column_names) for table in tables]
    full = [table.changed(dict.fromkeys(gaps, pa.nulls(len(table)))) for table, gaps in lacking]
    rows = pa.table({name: join_columns([t.column(name) for t in full]).cells for name in names})
    notes = tuple(dict.fromkeys(note for table in tables for note in table.notes))
    categorical = tuple(dict.fromkeys(name for table in tables for name in table.categorical))
    no_verdict = next((table.no_verdict for table in tables if table.no_verdict), None)
    joined = Table(source, rows, _joined_locator(tables), notes, categorical)
    return dataclasses.replace(joined, layout=tables[0].layout, no_verdict=no_verdict)


def to_arrow(values: Sequence[Any], locate: Locator) -> pa.Array:
    """Python values as an Arrow array. If numbers and text are mixed, all become text."""
    keys: set[Any] = set()

    def plain(value: Any, as_text: bool, index: int, depth: int = 1) -> Any:
        if depth > limits.MAX_NESTING:
            limits.check_nesting(locate(index), depth)
        value = value.tolist() if isinstance(value, np.ndarray) else value
        if isinstance(value, dict):
            keys.update(value)
            return {str(key): plain(item, as_text, index, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [plain(item, as_text, index, depth + 1) for item in value]
        if value is None or (isinstance(value, float | str) and (value == "" or value != value)):
            return None
        return str(value).encode(errors="replace").decode() if as_text else value

    for as_text in (False, True):
        cells = [plain(value, as_text, index) for index, value in enumerate(values)]
        limits.check_size("A column of maps", features=len(keys), rows=len(cells))
        if (array := _converted(fullest_first(cells, _count_keys))) is not None:
            return array[len(array) - len(cells) :]
    bad = bisect.bisect(range(len(cells)), False, key=lambda i: _converted(cells[: i + 1]) is None)
    kind = {"dict": "a map", "list": "a list"}.get(type(cells[bad]).__name__, "a single value")
    raise UsageError(f"{locate(bad)} holds {kind}, but earlier rows have another shape.")


def to_table(rows: Sequence[dict], locate: Locator) -> pa.Table:
    """Python maps, one a row, as columns."""
    names = dict.fromkeys(itertools.chain(*fullest_first(rows, len)))
    limits.check_size("The table", features=len(names), rows=len(rows))

    def column(name: Any) -> pa.Array:
        return to_arrow([row.get(name) for row in rows], lambda i: f"{locate(i)}, column {name!r}")

    return pa.table({str(name): column(name) for name in names})


def fullest_first(rows: Sequence[Any], count_keys: Callable[[Any], int]) -> list[Any]:
    """Keys are ordered as they are met, so a copy of an early row that has most goes first."""
    return [*heapq.nlargest(1, rows[:200], count_keys), *rows]


def _count_keys(value: Any) -> int:
    return len(value) + sum(map(_count_keys, value.values())) if isinstance(value, dict) else 0


def _converted(cells: list[Any]) -> pa.Array | None:
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError):
        return None


def _joined_locator(parts: Sequence[Column] | Sequence[Table]) -> Locator:
    starts = [0, *itertools.accumulate(len(part) for part in parts)]
    locators = [part.locate for part in parts]

    def locate(index: int) -> str:
        part = bisect.bisect(starts, index) - 1
        return locators[part](index - starts[part])

    return locate
