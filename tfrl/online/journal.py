"""Where a learner's records come from: the files of a decision log, or a queue in memory."""

import bisect
import collections
import heapq
import logging
import os
import re
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, Self

import orjson

from tfrl.errors import UsageError
from tfrl.logs.decision_files import DECISIONS_SUFFIX, FORMAT_KEY, REWARDS_SUFFIX, Record
from tfrl.logs.outcomes import read_report

_NAME = re.compile(
    rf"[^.].*([0-9a-f]{{16}})({re.escape(DECISIONS_SUFFIX)}|{re.escape(REWARDS_SUFFIX)})"
)
_TIME = re.compile(rb'\{"id":"[0-9a-f]{16}-\d+","time":([0-9.]+)')
_CHUNK_BYTES = 1 << 16

# Whether it is a report, and not a decision; and the record.
Entry = tuple[bool, Record]
# A line's time, whether it is a report, its file's token, the offset of its end, and its record.
_Line = tuple[float, bool, str, int, Record | None]


class Journal(Protocol):
    """Decisions and reports in the order in which they were written.

    Attributes:
        position: How far it has been read, as plain data. Setting it goes on from there.
    """

    position: dict[str, int]

    def read(self) -> Entry | None:
        """The next entry, or `None` if there is none yet."""


class FileJournal:
    """Follows a folder that `DecisionWriter`s append to. Its position is an offset in each file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.position: dict[str, int] = {}
        self._entries: Iterator[Entry] = iter(())

    @classmethod
    def since(cls, folder: Path, start: float) -> Self:
        """One that passes over the lines from before the time `start`."""
        journal = cls(folder)
        files = journal._grown_files()
        journal.position = {token: _offset_at(path, size, start) for token, path, size in files}
        return journal

    def read(self) -> Entry | None:
        if (entry := next(self._entries, None)) is None:
            self._entries = self._new_entries()
            entry = next(self._entries, None)
        return entry

    def _new_entries(self) -> Iterator[Entry]:
        """Merges the files by time, until each is read as far as it reached at the first look.

        Files cannot all be looked at in one instant. Whatever was written before a line that the
        first look saw, the second look sees too, so no report comes before its decision.
        """
        wanted = {token: size for token, _, size in self._grown_files()}

        def lines(token: str, path: str) -> Iterator[_Line]:
            yield from self._lines(token, path)
            wanted.pop(token, None)  # It may end in a line that a killed writer left unfinished.

        files = [lines(token, path) for token, path, _ in self._grown_files()] if wanted else []
        for _, is_report, token, end, record in heapq.merge(*files):
            if not wanted:
                return
            self.position[token] = end
            if end >= wanted.get(token, end + 1):
                del wanted[token]
            if record is not None:
                yield is_report, record

    def _grown_files(self) -> list[tuple[str, str, int]]:
        """The token, path and size of each file with unread bytes, also in subfolders."""
        grown: dict[str, Any] = {}
        for folder, _, names in os.walk(self.folder):
            for match in filter(None, map(_NAME.fullmatch, names)):
                token, path = match[1], os.path.join(folder, match[0])
                try:
                    size = os.path.getsize(path)
                except FileNotFoundError:
                    continue  # It is being moved.
                if size > self.position.get(token, 0):
                    grown.setdefault(token, (token, path, size))
        return list(grown.values())

    def _lines(self, token: str, path: str) -> Iterator[_Line]:
        """A file's whole lines from its position on. It is open only while a chunk is read."""
        end, is_report, stamp = self.position.get(token, 0), path.endswith(REWARDS_SUFFIX), 0.0
        while True:
            try:
                with open(path, "rb") as file:
                    file.seek(end)
                    lines = file.readlines(_CHUNK_BYTES)
            except FileNotFoundError:
                return
            is_all = sum(map(len, lines)) < _CHUNK_BYTES
            for line in lines:
                if not line.endswith(b"\n"):
                    return
                end, record = end + len(line), _parsed(line, path)
                stamp = stamp if record is None else record["time"]
                yield stamp, is_report, token, end, record
            if is_all:
                return


class MemoryJournal:
    """Is written as a `DecisionWriter` is, and forgets each entry that it has handed out."""

    def __init__(self) -> None:
        self.position: dict[str, int] = {}
        self._entries: collections.deque[Entry] = collections.deque()
        self._token, self._count = secrets.token_hex(8), 0

    def read(self) -> Entry | None:
        return self._entries.popleft() if self._entries else None

    def write_decisions(self, header: Record, records: Sequence[Record]) -> list[str]:
        ids = []
        for record in records:
            ids.append(f"{self._token}-{self._count}")
            self._count += 1
            self._entries.append((False, {"id": ids[-1], "time": time.time(), **record}))
        return ids

    def write_rewards(self, reports: Sequence[Mapping[str, Any]]) -> dict[int, str]:
        refused = {}
        for index, report in enumerate(reports):
            try:
                decision, outcome = read_report(report)
                self._require_taken(decision)
            except UsageError as error:
                refused[index] = str(error)
            else:
                line = {"id": decision, "time": time.time(), **outcome.given()}
                self._entries.append((True, line))
        return refused

    def sync(self) -> None:
        """Nothing reaches a disk."""

    def clear(self) -> None:
        self._entries.clear()

    def _require_taken(self, decision: str) -> None:
        token, _, number = decision.partition("-")
        if not (token == self._token and number.isdecimal() and int(number) < self._count):
            raise UsageError(f"id must be that of a decision from ask, got {decision[:60]!r}.")


def _offset_at(path: str, size: int, since: float) -> int:
    """Where the lines from the time `since` on begin."""
    with open(path, "rb") as file:

        def next_line_start(offset: int) -> int:
            file.seek(max(offset - 1, 0))
            return offset and offset - 1 + len(file.readline())

        def is_late(offset: int) -> bool:
            next_line_start(offset)
            line = file.readline()
            return float(match[1]) >= since if (match := _TIME.match(line)) else line[-1:] != b"\n"

        return next_line_start(bisect.bisect(range(size), False, key=is_late))


def _parsed(line: bytes, path: str) -> Record | None:
    """`None` for the line that describes a file, and for a damaged one."""
    try:
        record: dict[str, Any] = orjson.loads(line)
        if FORMAT_KEY not in record:
            record["time"] = float(record["time"])
            return record
    except (ValueError, TypeError, KeyError):
        logging.getLogger("tfrl").warning("Skipped a damaged line of %s.", path)
    return None
