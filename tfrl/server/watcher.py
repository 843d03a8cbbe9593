"""Keeps the newest version of an export loaded."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfrl.errors import StorageError, TfrlError
from tfrl.server.servable import Servable
from tfrl.serving.loading import find_exports
from tfrl.serving.names import DEFAULT

_logger = logging.getLogger("tfrl")


class Watcher:
    """The versions that are served. `refresh` may run in another thread than the requests.

    Args:
        load: Loads the export at a path.
        is_atomic: Whether versions only ever appear whole, so that none needs to settle first.

    Attributes:
        loaded: The newest version that loads, then the one that it replaced, for requests that
            name it. The tuple is replaced in one step, and a request keeps the version it took.
    """

    def __init__(
        self, path: Path, load: Callable[[Path], Servable], *, is_atomic: bool = False
    ) -> None:
        self._path, self._load_export, self._is_atomic = path, load, is_atomic
        self.loaded: tuple[Servable, ...] = ()
        self._current: Any = None
        self._failed: dict[Any, TfrlError] = {}
        self._last_problem = ""
        self._last_seen: Any = None
        self._load_newest()
        if not self.loaded:
            raise next(iter(self._failed.values()))

    def refresh(self) -> None:
        """Takes up a new version, if there is one. A failure leaves the current one in place."""
        try:
            self._load_newest()
            self._last_problem = ""
        except TfrlError as error:
            if str(error) != self._last_problem:
                _logger.warning("Still serving version %d. %s", self.loaded[0].version, error)
            self._last_problem = str(error)

    def _load_newest(self) -> None:
        for path in find_exports(self._path):
            stamp = _stamp(path)
            if stamp == self._current:
                return
            if stamp in self._failed:
                continue
            # A copy that is under way is not worth loading, nor a warning.
            is_settled, self._last_seen = stamp == self._last_seen, stamp
            if self.loaded and not (is_settled or self._is_atomic):
                return
            try:
                servable = self._load(path)
            except TfrlError as error:
                self._failed[stamp] = error
                if self.loaded or len(find_exports(self._path)) > 1:
                    _logger.warning("Skipping %s. %s", path, error)
                continue
            self._announce(servable)
            older = [other for other in self.loaded if other.version < servable.version]
            self.loaded, self._current = (servable, *older[:1]), stamp
            return

    def _load(self, path: Path) -> Servable:
        servable = self._load_export(path)
        # A LiteRT file that is cut just before its manifest is a sound model.
        if self.loaded and self.loaded[0].manifest and not servable.manifest:
            raise StorageError("It has no manifest, so it may be a copy that is not finished.")
        return servable

    def _announce(self, new: Servable) -> None:
        if not self.loaded:
            return
        _logger.info("Loaded version %d.", new.version)
        before, after = _meaning(self.loaded[0]), _meaning(new)
        if changed := [name for name in after if after[name] != before[name]]:
            _logger.warning("Its %s differ from the last version's.", " and ".join(changed))


def _stamp(path: Path) -> Any:
    """Changes whenever the export does, so that one that was being copied is tried again."""
    try:
        files = sorted(path.rglob("*")) if path.is_dir() else [path]
        return path, *((s.st_ino, s.st_size, s.st_mtime_ns) for s in map(Path.stat, files))
    except OSError as error:
        raise StorageError(f"Could not read {path}: {error.strerror}.") from error


def _meaning(servable: Servable) -> dict[str, Any]:
    """What a client relies on when it sends positions and reads numbers."""
    manifest = servable.manifest or {}
    return {
        "inputs": {name: x.shape for name, x in servable.signatures[DEFAULT].inputs.items()},
        "feature order": [
            feature["name"]
            for feature in (*manifest.get("features", ()), *manifest.get("action_features", ()))
            if not feature["name"].isdecimal()
        ],
        "action names": manifest.get("action_names"),
    }
