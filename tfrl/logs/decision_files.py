"""The folder that `tfrl serve --log` writes: JSON Lines of decisions, and of their rewards.

A file of decisions belongs to one process and one version of the policy, or to all versions of a
learning run. Its first line holds a manifest. A reward is written into the folder that holds its
decision, so each folder can be read alone. A line counts once it is whole. No pyarrow.
"""

import collections
import contextlib
import json
import os
import re
import secrets
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import orjson

from tfrl.errors import StorageError, UsageError, import_extra
from tfrl.logs.outcomes import read_report
from tfrl.logs.rows import log_schema
from tfrl.logs.schema import Feature
from tfrl.spaces.description import Spaces

FORMAT_KEY, FORMAT_VERSION = "tfrl_decisions", 3
DECISIONS_SUFFIX, REWARDS_SUFFIX = ".tfrl-decisions.jsonl", ".tfrl-rewards.jsonl"
_MAX_LINE_BYTES = 1 << 24
# A decision's id is its file's random token and its number in that file.
_ID = re.compile(r"([0-9a-f]{16})-(0|[1-9][0-9]{0,17})")
_WHOLE_LINE = re.compile(rb'\n\{"id":"[0-9a-f]{16}-(\d+)".*(?=\n)')
_TOKEN_IN_NAME = re.compile(rf"([0-9a-f]{{16}}){re.escape(DECISIONS_SUFFIX)}")
# Where Linux tells the present path of an open folder.
_OPEN_FILES = Path("/proc/self/fd")
_FOLLOWED_FOLDERS = 128
_APPEND = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)

Record = Mapping[str, Any]


def as_json(value: Any) -> bytes:
    """One line, without spaces."""
    try:
        return orjson.dumps(value)
    except TypeError:  # It stops at 64 bits, and a log may name its actions by longer numbers.
        return json.dumps(value, separators=(",", ":")).encode()


def named_features(spaces: Spaces) -> tuple[tuple[Feature, ...], tuple[Feature, ...]]:
    """The features of states and of candidates. Each is empty where the log holds vectors."""

    def if_named(features: tuple[Feature, ...]) -> tuple[Feature, ...]:
        is_vector = all(x.name == str(i) and x.categories is None for i, x in enumerate(features))
        return () if is_vector else features

    schema = log_schema(spaces)
    return if_named(schema.features), if_named(schema.action_features or ())


class DecisionWriter:
    """Appends decisions and rewards. Once a call returns, killing the process loses nothing.

    Args:
        folder: It is made again whenever it has been moved away.
        missing_reward: "zero" or "unknown", for the reader; see `tfrl.logs.outcomes`.
        has_one_run: The versions, which may be thousands, have the same spaces and share a file.
    """

    def __init__(
        self, folder: Path, missing_reward: str | None = None, *, has_one_run: bool = False
    ) -> None:
        self.folder, self._has_one_run = folder, has_one_run
        self._described = {FORMAT_KEY: FORMAT_VERSION, "missing_reward": missing_reward}
        # Decisions by their policy, and rewards by their folder.
        self._files: dict[Any, _File] = {}
        self._index, self._time = _Index(folder), 0.0
        self._index.make_folder()
        if not os.access(folder, os.W_OK | os.X_OK):
            raise StorageError(f"Could not write into {folder}: permission denied.")

    def write_decisions(self, header: Record, records: Sequence[Record]) -> list[str]:
        """Returns the records' new ids. `header` has the policy's `version` and `manifest`."""
        version = header["version"]
        policy = None if self._has_one_run else (version, header["manifest"]["id"])
        shared = as_json({"time": self._now(), "version": version})[1:-1]
        while True:
            if policy not in self._files:
                self._index.make_folder()
                self._files[policy] = _File(self.folder, f"v{version}-", DECISIONS_SUFFIX)
            file = self._files[policy]
            first = self._index.own_counts.get(file.token, 0)
            ids = [f"{file.token}-{number}" for number in range(first, first + len(records))]
            lines = [
                b'{"id":"%b",%b,%b' % (own.encode(), shared, as_json(record)[1:])
                for own, record in zip(ids, records, strict=True)
            ]
            if file.append(lines, None if first else {**self._described, **header}):
                self._index.own_counts[file.token] = first + len(records)
                self._index.paths[file.token] = file.path
                return ids
            del self._files[policy]

    def write_rewards(self, reports: Sequence[Any]) -> dict[int, str]:
        """Records each sound report beside its decision. Returns why others were not, by index."""
        refused: dict[int, str] = {}
        waiting = list(range(len(reports)))
        while waiting:
            folder_of, now = self._index.finder(), self._now()
            by_folder: dict[Path, dict[int, Record]] = collections.defaultdict(dict)
            for index in waiting:
                try:
                    decision, outcome = read_report(reports[index])
                    line = {"id": decision, "time": now, **outcome.given()}
                    by_folder[folder_of(decision)][index] = line
                except UsageError as error:
                    refused[index] = str(error)
            waiting = []
            for folder, lines in by_folder.items():
                if folder not in self._files:
                    self._files[folder] = _File(folder, "", REWARDS_SUFFIX)
                try:
                    if not self._files[folder].append([*map(as_json, lines.values())]):
                        del self._files[folder]
                        waiting += lines
                except StorageError:
                    if folder == self.folder:
                        raise
                    refused |= dict.fromkeys(lines, "Its decision's folder cannot be written.")
        return dict(sorted(refused.items()))

    def sync(self) -> None:
        """Forces what was written since the last call onto the disk. Any thread may call it."""
        for file in self._files.copy().values():
            file.sync()

    def _now(self) -> float:
        """Times give the order of lines, so they do not follow a clock that is set back."""
        self._time = max(self._time, time.time())
        return self._time


class _Index:
    """Which decisions were taken, and where their files are now.

    Attributes:
        paths: Where each file was last seen, by its token.
        own_counts: The number of decisions in each file that this process wrote.
    """

    def __init__(self, folder: Path) -> None:
        self.paths: dict[str, Path] = {}
        self.own_counts: dict[str, int] = {}
        self._folder = folder
        # Of the files of other processes: the number of decisions, and the size at that time.
        self._seen: dict[str, tuple[int, int]] = {}
        # Descriptors of the folders that have been the log, which follow them when they move.
        self._held: list[int] = []
        weakref.finalize(self, lambda held: [*map(os.close, held)], self._held)

    def make_folder(self) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            if _OPEN_FILES.is_dir() and not self._holds(self._folder.stat()):
                self._held.append(os.open(self._folder, os.O_RDONLY))
        except OSError as error:
            message = f"Could not make the folder {self._folder}: {error.strerror}."
            raise StorageError(message) from error
        if len(self._held) > _FOLLOWED_FOLDERS:
            os.close(self._held.pop(0))

    def finder(self) -> Callable[[str], Path]:
        """A function from a decision's id to its folder, which searches the disk at most once."""
        has_searched = False

        def folder_of(decision: str) -> Path:
            nonlocal has_searched
            if match := _ID.fullmatch(decision):
                token, number = match[1], int(match[2])
                if not (has_searched or os.path.exists(self.paths.get(token, ""))):
                    self.paths, has_searched = self._search(), True
                if token in self.paths and self._was_taken(token, number):
                    return self.paths[token].parent
            raise UsageError(f"id must be that of a decision in this log, got {decision[:60]!r}.")

        return folder_of

    def _holds(self, folder: os.stat_result) -> bool:
        return any(os.path.samestat(folder, os.fstat(held)) for held in self._held)

    def _search(self) -> dict[str, Path]:
        """Of a file and its copies, the one with the shortest path counts."""
        moved = [(_OPEN_FILES / str(held)).resolve() for held in self._held]
        found = [
            (match[1], Path(folder, name))
            for root in (*moved, self._folder)
            for folder, _, names in os.walk(root)
            for name in names
            if name[0] != "." and (match := _TOKEN_IN_NAME.search(name))
        ]
        return dict(sorted(found, key=lambda pair: -len(str(pair[1]))))

    def _was_taken(self, token: str, number: int) -> bool:
        if token in self.own_counts:
            return number < self.own_counts[token]
        count, size = self._seen.get(token, (0, 0))
        with contextlib.suppress(OSError, UsageError):
            if number >= count and (grown := self.paths[token].stat().st_size) != size:
                self._seen[token] = (count := _count_decisions(self.paths[token])), grown
        return number < count


def _count_decisions(path: Path) -> int:
    """From the id on the last whole line, so that a plain file is read only at its end."""
    if path.name.endswith(DECISIONS_SUFFIX):
        with path.open("rb") as file:
            for length in (1 << 16, 3 * _MAX_LINE_BYTES):
                file.seek(max(path.stat().st_size - length, 0))
                if numbers := _WHOLE_LINE.findall(file.read()):
                    break
    else:
        import_extra("pyarrow", "logs")
        from tfrl.logs.streams import opened

        with opened(path) as stream:
            chunks = iter(lambda: stream.read(2 * _MAX_LINE_BYTES), b"")
            numbers = _WHOLE_LINE.findall(b"".join(collections.deque(chunks, 2)))
    return int(numbers[-1]) + 1 if numbers else 0


class _File:
    """Opened for each write, so that a server holds no descriptors of its old versions."""

    def __init__(self, folder: Path, label: str, suffix: str) -> None:
        self.token = secrets.token_hex(8)
        started = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        self.path = folder / f"{started}-{label}{self.token}{suffix}"
        self._name, self._size, self._synced_size = bytes(self.path), 0, 0

    def append(self, lines: list[bytes], first_line: Record | None = None) -> bool:
        """Writes all `lines` or none. Returns False if the file or its folder has gone."""
        if max(map(len, lines)) > _MAX_LINE_BYTES:
            raise UsageError(f"A decision takes over {_MAX_LINE_BYTES:,} bytes, too many to log.")
        if first_line and not self._size:
            lines.insert(0, as_json(first_line))
        content = b"\n".join(lines) + b"\n"
        try:
            # `open` would take as long as the policy's network.
            descriptor = os.open(self._name, _APPEND if self._size else _APPEND | os.O_CREAT, 0o666)
            try:
                written = 0
                while written < len(content):
                    written += os.write(descriptor, content[written:])
            finally:
                os.close(descriptor)
        except FileNotFoundError:
            return False
        except OSError as error:
            # A full disk may have taken a part of it.
            with contextlib.suppress(OSError):
                os.truncate(self.path, self._size)
            raise StorageError(f"Could not write {self.path}: {error.strerror}.") from error
        self._size += len(content)
        return True

    def sync(self) -> None:
        if (size := self._size) != self._synced_size:
            with contextlib.suppress(FileNotFoundError), open(self.path, "r+b") as file:
                os.fsync(file.fileno())
            self._synced_size = size
