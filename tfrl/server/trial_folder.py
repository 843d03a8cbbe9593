"""What lets trials go on after a restart: their state, and a copy of each version that plays."""

import json
import secrets
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

import filelock

from tfrl.errors import StorageError, UsageError
from tfrl.files import atomic_path, write_text

_FORMAT_KEY, _FORMAT_VERSION = "tfrl_trials", 1


class TrialFolder:
    """The folder beside an `export`. The next export replaces a file, so that alone will not do."""

    def __init__(self, export: Path) -> None:
        self.path = export.with_name(f"{export.name}.trials")
        self._state_file, self._copies = self.path / "state.json", self.path / "copies"
        self._written: dict[str, Any] | None = None

    def lock(self) -> None:
        """Holds the folder until this process ends."""
        try:
            self._copies.mkdir(parents=True, exist_ok=True)
            self._lock = filelock.FileLock(self.path / "lock", blocking=False)
            self._lock.acquire()
        except filelock.Timeout:
            raise UsageError(
                f"Another server runs the trials in {self.path}. One must see all their episodes."
            ) from None
        except OSError as error:
            raise StorageError(f"Could not write into {self.path}: {error.strerror}.") from error

    def keep(self, export: Path) -> Path:
        """Copies one version in, and returns the copy."""
        folder = self._copies / secrets.token_hex(8)
        with atomic_path(folder) as scratch:
            scratch.mkdir()
            (shutil.copytree if export.is_dir() else shutil.copyfile)(export, scratch / export.name)
        return folder / export.name

    def read(self) -> dict[str, Any] | None:
        try:
            state: dict[str, Any] = json.loads(self._state_file.read_bytes())
            is_newer = state[_FORMAT_KEY] > _FORMAT_VERSION
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, TypeError):
            raise StorageError(
                f"Could not read {self._state_file}. Delete its folder to serve the newest version."
            ) from None
        if is_newer:
            raise UsageError(f"{self._state_file} is from a later release. Upgrade tfrl.")
        return state

    def write(self, state: dict[str, Any], in_use: Collection[Path]) -> None:
        """Stores `state`, and deletes the copies that are not `in_use`."""
        if state != self._written:
            write_text(self._state_file, json.dumps({_FORMAT_KEY: _FORMAT_VERSION, **state}))
            self._written = state
        for folder in {*self._copies.iterdir()} - {copy.parent for copy in in_use}:
            shutil.rmtree(folder, ignore_errors=True)
