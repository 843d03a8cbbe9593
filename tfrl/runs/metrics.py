"""A run's logs: CSV tables, and TensorBoard as a view of them."""

import contextlib
import csv
import io
import itertools
import logging
import math
import os
import socket
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorboard.compat.proto import event_pb2

from tfrl.errors import StorageError, UsageError
from tfrl.files import write_text
from tfrl.runs.tables import FORMULA_STARTS, read_sheet

Columns = Mapping[str, Sequence[Any]]
_FIRST_COLUMNS = {
    "episodes": ["step", "return", "length", "seconds"],
    "evaluations": ["step", "mean_return", "std_return", "mean_length", "episodes", "seconds"],
    "metrics": ["step", "updates", "episodes", "seconds"],
}
_SECTIONS = {"episodes": "info", "evaluations": "evaluation", "metrics": "train"}
# Training and evaluation returns share a section, so TensorBoard shows them side by side.
_TAGS = {
    ("episodes", "return"): "return/episode",
    ("episodes", "length"): "length/episode",
    ("metrics", "train_return"): "return/training",
    ("evaluations", "mean_return"): "return/evaluation",
    ("evaluations", "mean_length"): "length/evaluation",
}


class CsvFile:
    """A CSV file of numbers whose columns grow as new names appear."""

    def __init__(self, path: Path, columns: list[str]) -> None:
        self._path, self._columns = path, list(columns)
        self._pending: list[Columns] = []
        self._has_warned = False

    def add(self, columns: Columns) -> None:
        """Some rows, by their columns. `None` is an empty cell."""
        self._pending.append(columns)

    def rows(self, last_step: float = math.inf) -> list[dict[str, str]]:
        """The rows up to `last_step`, without their empty cells."""
        try:
            sheet = read_sheet(self._path)
        except UsageError as error:
            raise StorageError(f"{error} Repair or remove it.") from None
        steps = sheet.numbers.get("step", ())
        if sheet.rows and (not len(steps) or any(map(math.isnan, steps))):
            raise StorageError(f"A row of {self._path} has no step. Repair or remove it.")
        return [
            {
                name: cell.strip()
                for name, cell in zip(sheet.names, row, strict=False)
                if name and cell.strip()
            }
            for row, step in zip(sheet.rows, steps, strict=True)
            if step <= last_step
        ]

    def rewrite(self, rows: list[Any]) -> None:
        self._columns = list(dict.fromkeys([*self._columns, *(k for row in rows for k in row)]))
        header = {k: f"'{k}" if k.startswith(FORMULA_STARTS) else k for k in self._columns}
        cells = ([row.get(name) for name in self._columns] for row in (header, *rows))
        write_text(self._path, _csv_text(cells))

    def flush(self, durable: bool) -> None:
        """Rows wait while the file is locked, as it is on Windows while a spreadsheet shows it."""
        try:
            with self._path.open("a", encoding="utf-8"):
                pass
        except PermissionError:
            if self._pending and not self._has_warned:
                self._has_warned = True
                message = "%s cannot be written. Its rows wait until other programs close it."
                logging.getLogger("tfrl").warning(message, self._path)
            return
        blocks, self._pending = self._pending, []
        if new := [name for block in blocks for name in block if name not in self._columns]:
            rows = self.rows()
            self._columns += dict.fromkeys(new)
            self.rewrite(rows)
        if blocks or durable:
            empty = itertools.repeat(None)
            with self._path.open("a", encoding="utf-8", newline="") as file:
                for block in blocks:
                    columns = (block.get(name, empty) for name in self._columns)
                    file.write(_csv_text(zip(*columns, strict=False)))
                if durable:
                    file.flush()
                    os.fsync(file.fileno())

    def close(self) -> None:
        """Rows that still wait go into a file beside this one."""
        if self._pending:
            rest = CsvFile(self._path.with_stem(f"{self._path.stem}-rest"), self._columns)
            rest._pending, self._pending = self._pending, []
            rest.rewrite(rest.rows())
            rest.flush(durable=True)
            logging.getLogger("tfrl").warning("The rows that still waited are in %s.", rest._path)


def _csv_text(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _plotted_episodes(first: int, end: int) -> Iterator[int]:
    """The numbers of those that TensorBoard gets: all of the first 10,000, then ever fewer."""
    number = first
    while number < end:
        stride = 10 ** max(0, len(str(number)) - 4)
        if number % stride == 0:
            yield number
        number += stride - number % stride


class RunLog:
    """Writes `episodes.csv`, `evaluations.csv`, `metrics.csv` and `tensorboard/` in `folder`.

    Rows after `resume_step` are dropped, because a resumed run will make them again. The event
    file is rebuilt from the tables, so neither shows a step twice.

    Args:
        expected_rows: How many rows each table had at that step. A loss is reported.
        seconds: How long the run had trained by then.

    Attributes:
        rows: How many rows each table has.
    """

    def __init__(
        self,
        folder: Path,
        resume_step: int = 0,
        expected_rows: Mapping[str, int] | None = None,
        seconds: float = 0.0,
    ) -> None:
        self._folder, self._start_time = folder, time.time() - seconds
        self._tables = {
            name: CsvFile(folder / f"{name}.csv", columns)
            for name, columns in _FIRST_COLUMNS.items()
        }
        board = folder / "tensorboard"
        with self._writing():
            kept = {
                name: self._kept_rows(name, resume_step, (expected_rows or {}).get(name))
                for name in self._tables
            }
            self.rows = {name: len(rows) for name, rows in kept.items()}
            board.mkdir(parents=True, exist_ok=True)
            for old in board.glob("events.out.tfevents.*.tfrl"):
                old.unlink()
            name = f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}.tfrl"
            self._events = tf.io.TFRecordWriter(str(board / name))
            self._write(event_pb2.Event(file_version="brain.Event:2"), 0.0)
            for name, table in self._tables.items():
                table.rewrite(kept[name])
                count = len(kept[name])
                for number in _plotted_episodes(0, count) if name == "episodes" else range(count):
                    self._plot(name, kept[name][number])

    def add(self, table: str, row: Mapping[str, Any]) -> None:
        """`row` holds `step` and numbers; `table` is episodes, evaluations or metrics."""
        self._tables[table].add({name: [cell] for name, cell in row.items()})
        self.rows[table] += 1
        with self._writing():
            self._plot(table, row)

    def add_episodes(self, columns: Columns) -> None:
        """Many rows at once, as `Episodes.columns` gives them."""
        first, count = self.rows["episodes"], len(columns["step"])
        self._tables["episodes"].add(columns)
        self.rows["episodes"] += count
        with self._writing():
            for number in _plotted_episodes(first, first + count):
                cells = ((name, column[number - first]) for name, column in columns.items())
                self._plot("episodes", {name: cell for name, cell in cells if cell is not None})

    def flush(self, *, durable: bool = False) -> None:
        with self._writing():
            for table in self._tables.values():
                table.flush(durable)
            self._events.flush()

    def close(self) -> None:
        self.flush()
        with self._writing():
            for table in self._tables.values():
                table.close()
        self._events.close()

    def _kept_rows(self, table: str, last_step: int, expected: int | None) -> list[dict[str, str]]:
        rows = self._tables[table].rows(last_step)
        if expected is None:
            return rows
        # Of several rows at the last step, a killed run may have written some after its checkpoint.
        rows = rows[:expected] if table == "episodes" or not expected else rows
        whole = [row for row in rows if set(_FIRST_COLUMNS[table]) <= set(row)]
        if len(whole) >= expected:
            return rows
        # The checkpoint holds every episode, so their table is written anew.
        remedy = "They are restored from the checkpoint." if table == "episodes" else ""
        message = "%s has lost %d of its %d rows. %s"
        path, lost = self._folder / f"{table}.csv", expected - len(whole)
        logging.getLogger("tfrl").warning(message, path, lost, expected, remedy)
        return [] if table == "episodes" else rows

    def _plot(self, table: str, row: Mapping[str, Any]) -> None:
        event = event_pb2.Event(step=int(row["step"]))
        for name, value in row.items():
            default = None if name in _FIRST_COLUMNS[table] else f"{_SECTIONS[table]}/{name}"
            if tag := _TAGS.get((table, name), default):
                with contextlib.suppress(ValueError):  # A person's notes are not plotted.
                    event.summary.value.add(tag=tag, simple_value=float(value))
        self._write(event, float(row.get("seconds", 0.0)))

    def _write(self, event: Any, seconds: float) -> None:
        # By the run's own clock, so that rows that are written again keep their distances.
        event.wall_time = self._start_time + seconds
        self._events.write(event.SerializeToString())

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except StorageError:
            raise
        except (OSError, tf.errors.OpError) as error:
            raise StorageError(f"Could not write the logs in {self._folder}: {error}.") from None
